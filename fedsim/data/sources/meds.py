"""MEDS, the Medical Event Data Standard: a label file's predictions, each from the hours that precede it."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from fedsim.core.errors import FedsimError
from fedsim.core.schema import Schema
from fedsim.core.settings import find_spelling
from fedsim.data.reading.cells import NAME_THE_ZONE, as_code, complaint, first_reason, quoted
from fedsim.data.reading.conventions import conventions
from fedsim.data.reading.declared import DECIMALS, MAX_FEATURES, DeclaredFeature, Words, category_index
from fedsim.data.reading.groupings import CALENDAR, require_calendar_time
from fedsim.data.reading.header import Layout, read_layout
from fedsim.data.reading.tables import Columns, file_literal, first_row, require_keys, scan
from fedsim.data.source import RANDOM, Extract, Grouping, Origin, Source
from fedsim.data.sources.mimic_items import AGE, SEX

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SPLITS = {"train": "train", "tuning": "validation", "held_out": "test"}
_EVENT_COLUMNS, _VALUE_COLUMNS = ("subject_id", "time", "code"), ("numeric_value", "text_value")
_LABEL_KEY = "subject_id", "prediction_time"
_SAMPLE_ROWS = 2_000
_BIRTH, _DEATH = ((code, f"{code}//*") for code in ("MEDS_BIRTH", "MEDS_DEATH"))


class CodedFeature(DeclaredFeature):
    codes: Words = Field(min_length=1)  # one that ends in * stands for all that begin so
    count: bool = False  # how often the codes occur, in place of their values


class Meds(Source):
    labels: Path | None = None  # a file, or a folder of Parquet files; by default `labels` in the data folder
    use_splits: bool = True  # otherwise the subjects are split by hash
    features: dict[str, CodedFeature] = Field(min_length=1, max_length=MAX_FEATURES)
    hours: int = Field(default=48, ge=1, le=1_000)
    female: Words = ("GENDER//F",)
    male: Words = ("GENDER//M",)
    origin: Origin = "real"

    @property
    def _labels_path(self) -> Path:
        return self.labels or self.folder / "labels"

    def _shards(self) -> list[Path]:
        return _find(self.folder / "data", "Give the folder that holds a MEDS data set's data and metadata")

    def _label_files(self) -> list[Path]:
        return _find(
            self._labels_path, "Set data.labels to a table of subject_id, prediction_time, boolean_value"
        )

    def _split_files(self) -> list[Path]:
        path = self.folder / "metadata" / "subject_splits.parquet"
        return _find(path, "Add it, or set data.use_splits to false") if self.use_splits else []

    def chosen_columns(self) -> list[str]:
        codes = [code for feature in self.features.values() for code in feature.codes]
        return list(dict.fromkeys([*codes, *self.female, *self.male]))

    def files(self) -> list[Path]:
        return [*self._shards(), *self._label_files(), *self._split_files()]

    def read(self, database: "DuckDBPyConnection", labelled: bool) -> Extract:
        self._view_events(database)
        groups = self._read_labels(database, labelled)
        self._require_times_of_day(database)
        own_splits = labelled and self.use_splits
        self._read_splits(database, self._split_files() if own_splits else [])
        rules = {"no event in the data files": "NOT coalesce(recorded, false)"}
        rules["dead by the time of the prediction"] = "died <= prediction_time"
        rules |= {"no label": "label IS NULL"} if labelled else {}
        rules |= {f"in none of the splits {', '.join(_SPLITS)}": "own_split IS NULL"} if own_splits else {}
        database.execute(f"""
            CREATE TABLE stays AS
            WITH subjects AS (
                SELECT subject_id, true AS recorded, min(time) FILTER ({_matches(_BIRTH)}) AS born,
                    min(time) FILTER ({_matches(_DEATH)}) AS died,
                    bool_or({_matches(self.female)}) AS female, bool_or({_matches(self.male)}) AS male
                FROM events GROUP BY subject_id)
            SELECT labels.*, subject_id::VARCHAR AS patient, own_split, 'hospital' AS hospital,
                (epoch(prediction_time) - epoch(born)) / (365.25 * 86400) AS static_0,
                CASE WHEN female <> male THEN male::INTEGER END AS static_1, {first_reason(rules)} AS excluded
            FROM labels LEFT JOIN subjects USING (subject_id) LEFT JOIN splits USING (subject_id)""")
        series = tuple(
            feature.feature(name).model_copy(update={"combine": "sum"} if feature.count else {})
            for name, feature in self.features.items()
        )
        return Extract(
            schema=Schema(series=series, static=(AGE, SEX), max_length=self.hours),
            events=self._events(),
            exclusions=tuple(rules),
            groupings={
                "the whole data set": Grouping("one hospital", self.origin, column="hospital"),
                **groups,
            },
            origin=self.origin,
            note="a MEDS data set",
            hours=self.hours,
            own_splits=own_splits,
            decimals=DECIMALS,
        )

    def _view_events(self, database: "DuckDBPyConnection") -> None:
        """The shards are too large to pass through text, as other tables do."""
        shards = [read_layout(shard, _EVENT_COLUMNS) for shard in self._shards()]
        zoned = {
            self._has_offsets(read_layout(path, _LABEL_KEY), _LABEL_KEY[1]): path
            for path in self._label_files()
        }
        alike: dict[tuple[str, str], list[str]] = {}
        for shard in shards:
            shard.require(_EVENT_COLUMNS)
            offsets, stored = self._has_offsets(shard, "time"), str(shard.types[shard.position("time")])
            if offsets is not None and not re.search("timestamp|date|string", stored):
                raise FedsimError(
                    f"{shard.path}: time holds numbers of no known unit. Store it as timestamps."
                )
            time = "time::TIMESTAMPTZ::TIMESTAMP"
            if offsets is False and self.spelling.time_zone:
                time = f"timezone({quoted(self.spelling.time_zone)}, time::TIMESTAMP)::TIMESTAMP"
            zoned.setdefault(offsets, shard.path)
            # By way of text, 0.21 in single precision stays 0.21, and within a range that begins there.
            number, text = (f"{name}::VARCHAR" if shard.has(name) else "NULL" for name in _VALUE_COLUMNS)
            columns = f"{time} AS time, {number}::DOUBLE AS number, {text}::VARCHAR AS text"
            alike.setdefault((columns, str(shard.types)), []).append(file_literal(shard.path))
        if {True, False} <= set(zoned) and self.spelling.time_zone is None:
            raise FedsimError(
                f"{zoned[True]} has times with a zone, and {zoned[False]} without. {NAME_THE_ZONE}."
            )
        parts = [
            f"""SELECT subject_id::BIGINT AS subject_id, code::VARCHAR AS code, {columns}
                FROM read_parquet([{", ".join(files)}], union_by_name = true, hive_partitioning = false)"""
            for (columns, _), files in alike.items()
        ]
        database.execute(f"CREATE VIEW events AS {' UNION ALL '.join(parts)}")

    def _has_offsets(self, layout: Layout, column: str) -> bool | None:
        """None if the file's first rows have no time that would show it."""
        layout.require([column])
        position = layout.position(column)
        if layout.types and str(stored := layout.types[position]).startswith("timestamp"):
            return stored.tz is not None
        if not layout.sample([position], _SAMPLE_ROWS)[position] - {""}:
            return None
        return conventions(layout, [(column, "time")], self.spelling, _SAMPLE_ROWS)[0].offsets

    def _require_times_of_day(self, database: "DuckDBPyConnection") -> None:
        """A prediction within a day would see all of that day's events."""
        event, prediction = (f"{self.spelling.local(name)}::TIME" for name in ("time", "prediction_time"))
        if first_row(database, f"FROM labels WHERE {prediction} > '00:00' AND {prediction} < '23:59'") and (
            not database.execute(f"FROM events WHERE {event} <> '00:00' LIMIT 1").fetchone()
        ):
            raise FedsimError(
                f"{self.folder / 'data'}: the events have no time of day, so a prediction would see later "
                "ones of its own day. Export them with their times, or predict at 23:59."
            )

    def _read_labels(self, database: "DuckDBPyConnection", labelled: bool) -> dict[str, Grouping]:
        """Makes `labels`, with a column for each grouping that the scenario names."""
        columns: Columns = {"subject_id": "integer", "prediction_time": "time", "boolean_value": "text"}
        paths, groupings, selected = self._label_files(), {}, []
        names = [name for name in self.named_groupings if labelled and not find_spelling(name, [RANDOM])]
        dated, local_time = False, self.spelling.local("prediction_time")
        for index, name in enumerate(names):
            alias, part = f"group_{index}", find_spelling(name, CALENDAR)
            if part and not read_layout(paths[0], columns).has(name):
                selected.append(f", {CALENDAR[part].format(local_time)} AS {alias}")
                groupings[name] = Grouping(
                    f"the {part} of the prediction", as_periods=self.origin, column=alias
                )
                dated = True
            else:
                columns = {**columns, alias: (name, "text")}
                selected.append(f", {as_code(alias)} AS {alias}")
                groupings[name] = Grouping(f"the label file's {name}", self.origin, self.origin, column=alias)
        label = category_index("boolean_value", {"no": (), "yes": ()})
        optional = [] if labelled else ["boolean_value"]
        parts = [
            f"""SELECT subject_id, prediction_time {"".join(selected)},
                subject_id || '/' || prediction_time AS stay,
                CASE WHEN boolean_value NOT NULL THEN coalesce({label},
                    {complaint(path, "boolean_value", "boolean_value", "is not true or false. Correct it")})
                END AS label
            FROM {scan(database, path, columns, self.spelling, optional=optional)}"""
            for path in paths
        ]
        database.execute(f"CREATE TABLE labels AS {' UNION ALL '.join(parts)}")
        place = self._labels_path
        if first_row(database, "FROM labels WHERE stay IS NULL"):
            raise FedsimError(
                f"{place}: a row has no subject_id or prediction_time. Fill it in or remove it."
            )
        require_keys(database, "labels", place, "stay")
        if dated:
            require_calendar_time(database, place, "SELECT prediction_time FROM labels")
        return groupings

    def _read_splits(self, database: "DuckDBPyConnection", paths: list[Path]) -> None:
        database.execute("CREATE TABLE splits (subject_id BIGINT, own_split VARCHAR)")
        ours = first_reason({split: f"lower(split) = {quoted(theirs)}" for theirs, split in _SPLITS.items()})
        for path in paths:
            rows = scan(database, path, {"subject_id": "integer", "split": "text"}, self.spelling)
            database.execute(f"INSERT INTO splits SELECT subject_id, {ours} FROM {rows}")
            require_keys(database, "splits", path, "subject_id")

    def _events(self) -> str:
        features = list(self.features.values())
        memberships = ", ".join(
            f"CASE WHEN {_matches(feature.codes)} THEN {index} END" for index, feature in enumerate(features)
        )
        values = " ".join(f"WHEN {index} THEN {_value(feature)}" for index, feature in enumerate(features))
        any_code = _matches(tuple(code for feature in features for code in feature.codes))
        return f"""
            WITH coded AS (SELECT *, unnest([{memberships}]) AS feature FROM events WHERE {any_code})
            -- A static event has no time. It stands at the window's start, so that a newer value follows it.
            SELECT stay, feature,
                coalesce({self.hours} - (epoch_us(prediction_time) - epoch_us(time)) / 3.6e9, 0) AS hour,
                (CASE feature {values} END)::DOUBLE AS value,
                CASE WHEN stay IS NULL THEN 'not in the {self.hours} hours before a prediction' END AS problem
            FROM (FROM coded WHERE feature NOT NULL) AS coded
            LEFT JOIN labels ON coded.subject_id = labels.subject_id
                AND coalesce(time, '-infinity') <= prediction_time
                AND coalesce(time, 'infinity') >= prediction_time - INTERVAL {self.hours} HOUR"""


def _find(place: Path, fix: str) -> list[Path]:
    """The file, or the Parquet files below the folder that are not hidden."""
    if place.is_file():
        return [place]
    shards = sorted(
        path for path in place.rglob("*.parquet") if "/." not in f"/{path.relative_to(place).as_posix()}"
    )
    if not shards:
        raise FedsimError(f"{place} does not exist, or holds no Parquet file. {fix}.")
    return shards


def _matches(codes: tuple[str, ...]) -> str:
    tests = [
        f"starts_with(code, {quoted(code[:-1])})" if code.endswith("*") else f"code = {quoted(code)}"
        for code in codes
    ]
    return f"({' OR '.join(tests) or 'false'})"


def _value(feature: CodedFeature) -> str:
    if feature.count:
        return "1"
    return category_index("text", feature.categories) if feature.categories else "nullif(number, 'NaN')"
