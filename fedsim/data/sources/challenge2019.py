"""PhysioNet/CinC Challenge 2019: whether sepsis follows an ICU stay's first hours."""

from collections import Counter
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from fedsim.core.errors import FedsimError
from fedsim.core.schema import Feature, Schema
from fedsim.data.reading.cells import MISSING_SPELLINGS, listed
from fedsim.data.reading.header import read_layout
from fedsim.data.reading.integrity import whole_rows
from fedsim.data.reading.tables import find_records, first_row
from fedsim.data.source import Extract, Grouping, Source

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def _sign(name: str, unit: str, lowest: float, highest: float) -> Feature:
    return Feature(name=name, unit=unit, possible=(lowest, highest))


def _lab(name: str, unit: str, highest: float) -> Feature:
    return Feature(name=name, unit=unit, possible=(0, highest), skewed=True)


SERIES = (
    _sign("HR", "/min", 1, 350),
    _sign("O2Sat", "%", 1, 100),
    Feature(name="Temp", unit="°C", possible=(14.2, 47), valid=(26, 45)),
    _sign("SBP", "mmHg", 1, 375),
    _sign("MAP", "mmHg", 1, 330),
    _sign("DBP", "mmHg", 1, 300),
    _sign("Resp", "/min", 1, 150),
    _sign("EtCO2", "mmHg", 1, 150),
    _sign("BaseExcess", "mmol/L", -50, 50),
    _sign("HCO3", "mmol/L", 1, 70),
    _sign("FiO2", "fraction", 0.2, 1),
    _sign("pH", "", 6.3, 8.4),
    _sign("PaCO2", "mmHg", 5, 200),
    _sign("SaO2", "%", 1, 100),
    _lab("AST", "IU/L", 50_000),
    _lab("BUN", "mg/dL", 300),
    _lab("Alkalinephos", "IU/L", 10_000),
    _sign("Calcium", "mg/dL", 0.5, 30),
    _sign("Chloride", "mmol/L", 50, 170),
    _lab("Creatinine", "mg/dL", 50),
    _lab("Bilirubin_direct", "mg/dL", 100),
    _lab("Glucose", "mg/dL", 2_200),
    _lab("Lactate", "mmol/L", 40),
    _lab("Magnesium", "mg/dL", 25),
    _lab("Phosphate", "mg/dL", 40),
    _sign("Potassium", "mmol/L", 1, 15),
    _lab("Bilirubin_total", "mg/dL", 100),
    _lab("TroponinI", "ng/mL", 600),
    _sign("Hct", "%", 5, 80),
    _sign("Hgb", "g/dL", 1, 30),
    _lab("PTT", "s", 300),
    _lab("WBC", "/nL", 1_000),
    _lab("Fibrinogen", "mg/dL", 2_000),
    _lab("Platelets", "/nL", 3_000),
)
# Each with its column. One hospital writes 100 for every age over 89.
STATIC = {
    "Age": Feature(name="age", unit="years", possible=(0, 120), valid=(0, 90)),
    "Gender": Feature(name="sex", categories=("female", "male"), possible=(0, 1)),
    "Unit1": Feature(name="ICU type", categories=("surgical", "medical"), possible=(0, 1)),
    "HospAdmTime": Feature(
        name="hospital admission", unit="hours from ICU entry", valid=(-720, 24), skewed=True
    ),
}
_LABEL = "SepsisLabel"
_COLUMNS = [feature.name for feature in SERIES]
_COLUMNS += ["Age", "Gender", "Unit1", "Unit2", "HospAdmTime", "ICULOS", _LABEL]
_HEADER = "|".join(_COLUMNS)
_READ = [*(feature.name for feature in SERIES), *STATIC]
_SET_PREFIX = "training_set"


class Challenge2019(Source):
    hours: int = Field(default=12, ge=1, le=336)

    def _records(self, labelled: bool) -> list[tuple[str, Path]]:
        """Each stay's hospital and file. The publisher keeps the sets in a folder named training."""
        parents = [folder for folder in (self.folder, self.folder / "training") if folder.is_dir()]
        sets = [path for parent in parents for path in find_records(parent, f"{_SET_PREFIX}\\w+")]
        records = [
            (
                folder.name[len(_SET_PREFIX) :].upper()
                if folder.name.lower().startswith(_SET_PREFIX)
                else "",
                path,
            )
            for folder in (self.folder, *sets)
            for path in find_records(folder, r"[^.].*\.psv")
        ]
        if not records or (labelled and not all(hospital for hospital, _ in records)):
            raise FedsimError(
                f"{self.folder} should hold training_setA and training_setB, with every .psv file inside "
                "them. Give the folder that does, unpacked."
            )
        return records

    def files(self) -> list[Path]:
        return [path for _, path in self._records(labelled=True)]

    def read(self, database: "DuckDBPyConnection", labelled: bool) -> Extract:
        import pyarrow as pa  # not needed to check a scenario

        records = self._records(labelled)
        paths = [path for _, path in records]
        name, count = Counter(path.stem for path in paths).most_common(1)[0]
        if count > 1:
            raise FedsimError(f"{self.folder} has {count} files for stay {name}. Keep one.")
        too_short = f"no row after the first {self.hours}" if labelled else f"fewer than {self.hours} rows"
        too_early = f"already positive in the first {self.hours} rows"
        stays = []
        for number, (hospital, path) in enumerate(records):
            rows = _rows(path, labelled)
            _require_hourly(path, rows[: self.hours])
            labels = [row.endswith("1") for row in rows] if labelled else []
            excluded = too_early if any(labels[: self.hours]) else None
            stays.append(
                {
                    "record": number,
                    "stay": path.stem,
                    "hospital": hospital,
                    "label": int(any(labels)),
                    "excluded": too_short if len(rows) < self.hours + labelled else excluded,
                    "window": "\n".join(rows[: self.hours]),
                }
            )
        database.register("records", pa.Table.from_pylist(stays))
        _split_rows(database, paths)
        static = ", ".join(
            f"arg_min(value, hour) FILTER (position = {_COLUMNS.index(column)}) AS static_{index}"
            for index, column in enumerate(STATIC)
        )
        database.execute(f"""CREATE TABLE stays AS
            SELECT * EXCLUDE ("window", excluded), stay AS patient, excluded::VARCHAR AS excluded FROM records
            LEFT JOIN (SELECT record, {static} FROM cells GROUP BY ALL) USING (record)""")
        return Extract(
            schema=Schema(series=SERIES, static=tuple(STATIC.values()), max_length=self.hours),
            events=f"""SELECT stay, position AS feature, hour, value, NULL::VARCHAR AS problem
                FROM cells JOIN stays USING (record) WHERE position < {len(SERIES)}""",
            exclusions=(too_short, too_early) if labelled else (too_short,),
            groupings={"hospital": Grouping("two hospital systems", as_sites="real")},
            origin="real",
            note="PhysioNet/CinC Challenge 2019",
            hours=self.hours,
        )


def _rows(path: Path, labelled: bool) -> list[str]:
    """A file's rows as the publisher writes them. Most already are so, which makes 40,000 files quick."""
    header, *rows = path.read_text(encoding="utf-8-sig", errors="replace").splitlines() or [""]
    if header == _HEADER and all(
        row.endswith(("|0", "|1")) and row.count("|") == len(_COLUMNS) - 1 for row in rows
    ):
        return rows
    layout = read_layout(path, _COLUMNS)
    layout.require([*_READ, _LABEL] if labelled else _READ)
    positions = [layout.position(name) if layout.has(name) else None for name in _COLUMNS]
    rows = []
    for place, cells in whole_rows(layout):
        *values, label = ("" if at is None else cells[at].strip().replace("\n", " ") for at in positions)
        if labelled and label not in ("0", "1", "0.0", "1.0"):
            raise FedsimError(f"{path}, {place}: {_LABEL} is {label!r:.40}. It must be 0 or 1.")
        rows.append("|".join([*values, label[:1]]))
    return rows


def _require_hourly(path: Path, rows: list[str]) -> None:
    """Rows that were sorted or thinned out would bring later hours into the window."""
    texts = [row.rsplit("|", 2)[1].replace(",", ".") for row in rows]
    with suppress(ValueError):  # a file without ICULOS is taken as it is
        for before, hour in pairwise(map(float, texts)):
            if abs(hour - before - 1) > 0:  # not so for NaN
                raise FedsimError(
                    f"{path}: ICULOS goes from {before:g} to {hour:g}. Give a row for each hour, in order."
                )


def _split_rows(database: "DuckDBPyConnection", paths: list[Path]) -> None:
    """Makes the table `cells`, of those that hold something."""
    database.execute(f"""
        CREATE TABLE cells AS
        WITH lines AS (SELECT record, string_split("window", chr(10)) AS lines FROM records),
        rows AS (
            SELECT record, unnest(range(len(lines))) AS hour, string_split(unnest(lines), '|') AS texts
            FROM lines),
        split AS (
            SELECT record, hour, unnest(range(len(texts))) AS position, unnest(texts) AS text FROM rows),
        filled AS (FROM split WHERE text <> 'NaN' AND position IN {[_COLUMNS.index(name) for name in _READ]})
        SELECT record, hour, position, try_cast(replace(text, ',', '.') AS DOUBLE) AS value,
            CASE WHEN value IS NULL THEN text END AS junk
        FROM filled WHERE lower(text) NOT IN {listed(MISSING_SPELLINGS)}""")
    if junk := first_row(database, "SELECT record, hour, position, junk FROM cells WHERE value IS NULL"):
        record, hour, position, text = junk
        raise FedsimError(
            f"{paths[record]}, row {hour + 1} below the header, column {_COLUMNS[position]}: "
            f"{text!r:.60} is not a number. Correct it."
        )
