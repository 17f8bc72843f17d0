"""Reads the tables that the settings describe.

A user's column names never enter a query: each column is read under an alias of ours.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from fedsim.core.errors import FedsimError
from fedsim.core.schema import Schema
from fedsim.core.settings import find_spelling
from fedsim.data.reading.cells import CellType, as_code, complaint, first_reason, is_missing, listed, quoted
from fedsim.data.reading.declared import DECIMALS, category_index, category_spellings
from fedsim.data.reading.groupings import CALENDAR, require_calendar_time
from fedsim.data.reading.header import read_layout
from fedsim.data.reading.tables import first_row, scan
from fedsim.data.source import RANDOM, Extract, Grouping
from fedsim.data.sources.own_tables.settings import Measurements, TableSettings

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Aliases = dict[str, tuple[str, CellType]]
_ONE_SITE = "hospital"


class Reader:
    def __init__(self, source: TableSettings, database: "DuckDBPyConnection", labelled: bool) -> None:
        self.source, self.database, self.labelled = source, database, labelled
        self.path, self.long = source.visits_path(), source.measurements
        self.layout = read_layout(self.path, [source.patient, *map(source.column_of, source.features)])
        self.series = [name for name, feature in source.features.items() if not feature.static]
        self.static = [name for name, feature in source.features.items() if feature.static]
        # The names to group by: columns, or parts of the date. New patients need neither.
        self.calendar = {
            name: part
            for name in source.named_groupings
            if source.date and not self.layout.has(name) and (part := find_spelling(name, CALENDAR))
        }
        self.groups = {
            name: f"group_{index}"
            for index, name in enumerate(dict.fromkeys(source.named_groupings))
            if not find_spelling(name, [RANDOM]) and (labelled or self.layout.has(name))
        }
        self.keep = {name: kept for name, kept in source.keep.items() if labelled or self.layout.has(name)}
        self.unwanted = {
            f"{name} is not {' or '.join(kept)}": f"{category_index(f'keep_{index}', {'kept': kept})} IS NULL"
            for index, (name, kept) in enumerate(self.keep.items())
        }
        self.rules = self.unwanted | ({"no label": f"{self._label()} IS NULL"} if labelled else {})
        self.key = self._key()

    def extract(self) -> Extract:
        source = self.source
        columns = self._visit_columns()
        self._read_visits(columns)
        self.database.execute(f"""CREATE OR REPLACE TABLE visits AS
            SELECT *, {first_reason(self.unwanted)} IS NULL AS wanted FROM visits""")
        self._make_stays()
        events, dropped = self._long_events(self.long) if self.long else (self._wide_events(), {})
        several = source.visit or len(self.key) > 1
        schema = Schema(
            series=tuple(source.features[name].feature(name) for name in self.series),
            static=tuple(source.features[name].feature(name) for name in self.static),
            step="visit" if source.hours is None else "hour",
            max_length=source.hours or (source.max_visits if several else 1),
        )
        known = [name for name, _ in columns.values()] + [source.label.column]
        known += [name for _, name in self.long or () if name]
        return Extract(
            schema=schema,
            events=events,
            exclusions=tuple(self.rules),
            groupings=self._groupings(),
            origin=source.origin,
            note=self.path.name,
            hours=source.hours,
            decimals=DECIMALS,
            unread_columns=tuple(name for name in self.layout.names if not find_spelling(name, ["", *known])),
            dropped=dropped | self._unreadable_static(),
        )

    def _key(self) -> Aliases:
        """The columns that tell visits apart."""
        source = self.source
        if source.visit:
            return {"visit": (source.visit, "text")}
        patient: Aliases = {"patient": (source.patient, "text")}
        if source.date or source.time:
            return patient | self._clock()
        if source.periods.by in self.groups and source.max_visits > 1:
            return patient | {self.groups[source.periods.by]: (source.periods.by, "text")}
        return patient

    def _clock(self) -> Aliases:
        source = self.source
        if source.date:
            return {"date": (source.date, "time")}
        return {"time": (source.time, "number")} if source.time else {}

    def _stay(self) -> str:
        """SQL for a row's visit; NULL if a part of its key is."""
        date = "replace(strftime(date, '%Y-%m-%d %H:%M:%S'), ' 00:00:00', '')"
        parts = [date if alias == "date" else as_code(f"{alias}::VARCHAR") for alias in self.key]
        return " || '/' || ".join(parts)

    def _visit_columns(self) -> Aliases:
        source = self.source
        columns: Aliases = {"patient": (source.patient, "text"), **self.key, **self._clock()}
        if self.labelled or source.earlier_diagnoses:
            columns["label"] = source.label.column, "verbatim"
        columns |= {alias: (name, "text") for name, alias in self.groups.items() if name not in self.calendar}
        columns |= {f"keep_{index}": (name, "verbatim") for index, name in enumerate(self.keep)}
        for name in self.static if self.long else source.features:
            text, number = self._aliases(name)
            columns[text] = source.column_of(name), "verbatim"
            if not source.features[name].categories:
                columns[number] = source.column_of(name), "reading"
        return columns

    def _aliases(self, feature: str) -> tuple[str, str]:
        """A feature's cell as text and as a number."""
        index = list(self.source.features).index(feature)
        return f"text_{index}", f"number_{index}"

    def _read_visits(self, columns: Aliases) -> None:
        database = self.database
        rows = scan(database, self.path, columns, self.source.spelling)
        repeats = self.long is not None and self.source.measurements_path() == self.path
        distinct = "DISTINCT" if repeats else ""
        database.execute(f"CREATE TABLE visits AS SELECT {distinct} *, {self._stay()} AS stay FROM {rows}")
        for alias in dict.fromkeys(["patient", *self.key, *self._clock()]):
            if empty := first_row(database, f"SELECT patient FROM visits WHERE {alias} IS NULL"):
                row = "a row" if empty[0] is None else f"a row of patient {empty[0]}"
                raise FedsimError(f"{self.path}: {row} has no {columns[alias][0]}. Fill it in or remove it.")
        for alias in ("patient", "visit") if self.source.visit else ("patient",):
            self._require_whole_ids(f"SELECT {alias} FROM visits", self.path)
        if repeats:
            self._merge_rows_of_a_visit(columns)
        elif twice := first_row(database, "SELECT stay FROM visits GROUP BY ALL HAVING count(*) > 1"):
            raise FedsimError(
                f"{self.path}: {'/'.join(name for name, _ in self.key.values())} {twice[0]} has more than "
                "one row. Keep one, or name what tells visits apart in data.visit, data.date or data.time."
            )

    def _merge_rows_of_a_visit(self, columns: Aliases) -> None:
        """In a long table, a visit's own values may stand on any of its rows. It begins at the first."""
        filled = {
            alias: f"CASE WHEN NOT {self._missing(alias)} THEN {alias} END" if kind == "verbatim" else alias
            for alias, (_, kind) in columns.items()
        }
        for alias in (alias for alias in columns if alias not in self._clock()):
            cell = as_code(f"lower(({filled[alias]})::VARCHAR)")
            query = f"SELECT stay, min({cell}) AS low, max({cell}) AS high FROM visits GROUP BY ALL"
            if differing := first_row(self.database, f"FROM ({query}) WHERE low <> high"):
                raise FedsimError(
                    f"{self.path}: the rows of visit {differing[0]} disagree on {columns[alias][0]} "
                    f"({differing[1]!r:.40}, {differing[2]!r:.40}). Give each visit one value."
                )
        merged = ", ".join(f"min({cell}) AS {alias}" for alias, cell in filled.items())
        self.database.execute(
            f"CREATE OR REPLACE TABLE visits AS SELECT stay, {merged} FROM visits GROUP BY 1"
        )

    def _require_whole_ids(self, ids: str, place: object) -> None:
        """Refuses ids that a spreadsheet has rounded, or has stripped of their zeros in some rows."""
        distinct = f"(SELECT DISTINCT {as_code('id')} AS id FROM ({ids}) AS ids(id))"
        if rounded := first_row(self.database, rf"FROM {distinct} WHERE id ~ '\d[.,]\d+[eE]\+\d+'"):
            raise FedsimError(f"{place}: the id {rounded[0]} is rounded. Export the ids again, as text.")
        pairs = f"SELECT min(id), max(id) FROM {distinct} GROUP BY ltrim(id, '0') HAVING count(*) > 1"
        if pair := first_row(self.database, pairs):
            raise FedsimError(
                f"{place}: the ids {pair[0]} and {pair[1]} differ only in leading zeros. "
                "Write each id one way, or add a letter if they are different."
            )

    def _missing(self, text: str) -> str:
        return f"({is_missing(text)} OR {self._stated_missing(text)})"

    def _stated_missing(self, text: str) -> str:
        stated = [spelling.lower() for spelling in self.source.missing]
        return f"lower({as_code(text)}) IN {listed(stated)}" if stated else "false"

    def _value(self, feature: str, text: str, number: str, path: Path, column: str) -> str:
        """SQL for a feature's value, which is NULL if it is missing or dropped."""
        categories = self.source.features[feature].categories
        value = f"CASE WHEN NOT {self._stated_missing(text)} THEN {number} END"
        kind, fix = "a number", "Correct it"
        if categories:
            value = category_index(text, categories)
            kind, fix = f"a category of {feature} ({', '.join(categories):.200})", "Add it to them"
        if self.source.drop_unreadable:
            return f"({value})::DOUBLE"
        fault = f"is not {kind}. {fix}, list it in data.missing, or set data.drop_unreadable to true"
        return f"{self._or_complain(value, text, complaint(path, column, text, fault))}::DOUBLE"

    def _or_complain(self, value: str, text: str, refusal: str) -> str:
        """Junk in a visit that `keep` leaves out does no harm."""
        return f"coalesce({value}, CASE WHEN wanted AND NOT {self._missing(text)} THEN {refusal} END)"

    def _own_value(self, feature: str) -> str:
        return self._value(feature, *self._aliases(feature), self.path, self.source.column_of(feature))

    def _label(self) -> str:
        label = self.source.label
        if not (self.labelled or self.source.earlier_diagnoses):
            return "NULL"
        known = ", ".join(category_spellings(label.categories))
        fault = f"is not a label ({known}). List it in data.label.positive, label.negative or data.missing"
        refusal = complaint(self.path, label.column, "label", fault)
        return self._or_complain(category_index("label", label.categories), "label", refusal)

    def _make_stays(self) -> None:
        columns = {
            "patient": as_code("patient"),
            "label": f"({self._label()})::INTEGER",
            "time": {"date": "epoch(date) / 86400", "time": "time"}.get(
                next(iter(self._clock()), ""), "NULL"
            ),
            "excluded": first_reason(self.rules),
            _ONE_SITE: quoted(_ONE_SITE),
            **{
                alias: CALENDAR[self.calendar[name]].format("date")
                if name in self.calendar
                else as_code(alias)
                for name, alias in self.groups.items()
            },
            **{f"static_{index}": self._own_value(name) for index, name in enumerate(self.static)},
        }
        selected = ", ".join(f"{value} AS {name}" for name, value in columns.items())
        self.database.execute(f"CREATE TABLE stays AS SELECT stay, {selected} FROM visits")
        if self.calendar and self.labelled:
            require_calendar_time(self.database, self.path, "SELECT date FROM visits")

    def _groupings(self) -> dict[str, Grouping]:
        origin = self.source.origin
        one_site = {"the whole table": Grouping("one hospital", as_sites=origin, column=_ONE_SITE)}
        return one_site | {
            name: Grouping(f"the {name} of {self.source.date}", as_periods=origin, column=alias)
            if name in self.calendar
            else Grouping(f"the column {name}", as_sites=origin, as_periods=origin, column=alias)
            for name, alias in self.groups.items()
        }

    def _unreadable_static(self) -> dict[str, int]:
        return {
            f"unreadable {name}": self.database.execute(f"""
                SELECT count(*) FROM visits JOIN (SELECT stay, static_{index} FROM stays) USING (stay)
                WHERE static_{index} IS NULL AND NOT {self._missing(self._aliases(name)[0])}""").fetchall()[
                0
            ][0]
            for index, name in enumerate(self.static)
        }

    def _wide_events(self) -> str:
        return " UNION ALL ".join(
            f"""SELECT stay, {index} AS feature, 0 AS hour, {self._own_value(name)} AS value,
                NULL::VARCHAR AS problem
            FROM visits
            WHERE {self._own_value(name)} NOT NULL OR NOT {self._missing(self._aliases(name)[0])}"""
            for index, name in enumerate(self.series)
        )

    def _long_events(self, long: Measurements) -> tuple[str, dict[str, int]]:
        source, path = self.source, self.source.measurements_path()
        columns: Aliases = {**self.key, "name": (long.name, "verbatim"), "text": (long.value, "verbatim")}
        columns["number"] = long.value, "reading"
        hour = "0"
        if long.date:
            columns["taken"], hour = (long.date, "time"), "(epoch(taken) - epoch(began)) / 3600"
        elif long.hour:
            columns["taken"], hour = (long.hour, "number"), "taken"
        names = {name: (source.column_of(name),) for name in self.series}
        rows = f"""(SELECT * EXCLUDE ({", ".join(self.key)}), {self._stay()} AS stay,
            {category_index("name", names)} AS feature
            FROM {scan(self.database, path, columns, source.spelling)})"""
        self.database.execute(f"""CREATE TABLE seen AS
            SELECT stay, feature IS NULL AS undeclared, count(*) AS events FROM {rows} GROUP BY ALL""")
        self._require_whole_ids(
            "SELECT stay FROM seen UNION SELECT stay FROM visits", f"{self.path} and {path}"
        )
        undeclared = self.database.execute("SELECT sum(events) FROM seen WHERE undeclared").fetchall()[0][0]
        values = " ".join(
            f"WHEN {index} THEN {self._value(name, 'text', 'number', path, long.value)}"
            for index, name in enumerate(self.series)
        )
        began = "date" if source.date else "NULL"
        events = f"""SELECT stay, feature, {hour} AS hour, CASE feature {values} END AS value,
            NULL::VARCHAR AS problem
            FROM {rows} LEFT JOIN (SELECT stay, wanted, {began} AS began FROM visits) USING (stay)"""
        return events, {f"a {long.name} that data.features does not list": undeclared or 0}
