"""PhysioNet/CinC Challenge 2012: in-hospital mortality from an ICU stay's first 48 hours."""

from pathlib import Path
from typing import TYPE_CHECKING

from fedsim.core.errors import FedsimError
from fedsim.core.schema import Feature, Schema
from fedsim.data.reading.cells import MISSING_SPELLINGS, Spelling, listed
from fedsim.data.reading.tables import find_records, find_table, first_row, require_keys, scan
from fedsim.data.source import Extract, Grouping, Source

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

ICU_TYPES = ("coronary", "cardiac-surgery", "medical", "surgical")


def _lab(name: str, unit: str, highest: float) -> Feature:
    return Feature(name=name, unit=unit, possible=(0, highest), skewed=True)


SERIES = (
    Feature(name="Albumin", unit="g/dL", possible=(0.5, 10)),
    _lab("ALP", "IU/L", 10_000),
    _lab("ALT", "IU/L", 50_000),
    _lab("AST", "IU/L", 50_000),
    _lab("Bilirubin", "mg/dL", 100),
    _lab("BUN", "mg/dL", 300),
    Feature(name="Cholesterol", unit="mg/dL", possible=(10, 1_000)),
    _lab("Creatinine", "mg/dL", 50),
    Feature(name="DiasABP", unit="mmHg", possible=(1, 300)),
    Feature(name="FiO2", unit="fraction", possible=(0.2, 1)),
    Feature(name="GCS", possible=(3, 15)),
    _lab("Glucose", "mg/dL", 2_200),
    Feature(name="HCO3", unit="mmol/L", possible=(1, 70)),
    Feature(name="HCT", unit="%", possible=(5, 80)),
    Feature(name="HR", unit="/min", possible=(1, 350)),
    Feature(name="K", unit="mEq/L", possible=(1, 15)),
    _lab("Lactate", "mmol/L", 40),
    _lab("Mg", "mmol/L", 25),
    Feature(name="MAP", unit="mmHg", possible=(1, 330)),
    Feature(name="MechVent", possible=(0, 1)),
    Feature(name="Na", unit="mEq/L", possible=(80, 200)),
    Feature(name="NIDiasABP", unit="mmHg", possible=(1, 300)),
    Feature(name="NIMAP", unit="mmHg", possible=(1, 330)),
    Feature(name="NISysABP", unit="mmHg", possible=(1, 375)),
    Feature(name="PaCO2", unit="mmHg", possible=(5, 200)),
    Feature(name="PaO2", unit="mmHg", possible=(10, 700), skewed=True),
    Feature(name="pH", possible=(6.3, 8.4)),
    _lab("Platelets", "/nL", 3_000),
    Feature(name="RespRate", unit="/min", possible=(1, 150)),
    Feature(name="SaO2", unit="%", possible=(1, 100)),
    Feature(name="SysABP", unit="mmHg", possible=(1, 375)),
    Feature(name="Temp", unit="°C", possible=(14.2, 47), valid=(26, 45)),
    _lab("TroponinI", "µg/L", 600),
    _lab("TroponinT", "µg/L", 100),
    Feature(name="Urine", unit="mL", possible=(0, 15_000), skewed=True, combine="sum"),
    _lab("WBC", "/nL", 1_000),
    Feature(name="Weight", unit="kg", possible=(15, 500)),
)
STATIC = (
    Feature(name="age", unit="years", possible=(0, 120)),
    Feature(name="sex", categories=("female", "male"), possible=(0, 1)),
    Feature(name="height", unit="cm", possible=(100, 250)),
    Feature(name="ICU type", categories=ICU_TYPES),
)
_DESCRIPTORS = ["recordid", "age", "gender", "height", "icutype"]
_RECORD_NAME = r"\d+\.txt"


class Challenge2012(Source):
    test_set: str | None = "b"  # None splits the patients of all sets by hash
    sets: tuple[str, ...] = ()  # by default, every set in the folder

    def _set_folders(self) -> dict[str, Path]:
        return {path.name[4:].lower(): path for path in find_records(self.folder, "set-.*") if path.is_dir()}

    def _sets(self) -> dict[str, tuple[Path, list[Path]]]:
        """Each set's outcomes file and record files."""
        folders = self._set_folders()
        wanted = {name.lower() for name in self.sets} or set(folders)
        if not wanted:
            raise FedsimError(
                f"{self.folder} has no set-a or set-b. Give the folder that holds them, unpacked."
            )
        if self.test_set is not None:
            if not wanted - {self.test_set.lower()}:
                raise FedsimError(
                    f"{self.folder} has no set to train on. Add one, or --set data.test_set=null."
                )
            wanted.add(self.test_set.lower())
        sets = {}
        for name in sorted(wanted):
            if name not in folders:
                raise FedsimError(
                    f"{self.folder} has no set-{name}. Add it, or change data.test_set or data.sets."
                )
            outcomes = find_table(self.folder, f"Outcomes-{name}", (".txt", ".csv"))
            if outcomes is None:
                raise FedsimError(f"{self.folder} lacks Outcomes-{name}.txt. Put it beside set-{name}.")
            sets[name] = outcomes, find_records(folders[name], _RECORD_NAME)
        return sets

    def files(self) -> list[Path]:
        return [path for outcomes, records in self._sets().values() for path in (outcomes, *records)]

    def read(self, database: "DuckDBPyConnection", labelled: bool) -> Extract:
        database.execute("CREATE TABLE labels (record BIGINT, label INTEGER, own_split VARCHAR)")
        records: list[Path] = []
        if labelled:
            for name, (outcomes, in_set) in self._sets().items():
                _check_outcomes(database, outcomes, in_set, self.spelling)
                split = "test" if name == (self.test_set or "").lower() else None
                database.execute("INSERT INTO labels SELECT *, ? FROM outcomes", [split])
                records += in_set
        else:
            for folder in (self.folder, *self._set_folders().values()):
                records += find_records(folder, _RECORD_NAME)
            if not records:
                raise FedsimError(f"{self.folder} has no record such as 132539.txt. Give the folder of them.")
            database.execute("INSERT INTO labels (record) SELECT unnest(?)", [[int(r.stem) for r in records]])
        require_keys(database, "labels", self.folder, "record")
        paths = {int(path.stem): path for path in records}
        _read_records(database, paths)
        database.execute(f"""
            CREATE TABLE stays AS
            SELECT record::VARCHAR AS stay, stay AS patient, label, own_split, NULL::VARCHAR AS excluded,
                max(value) FILTER (name = 'age') AS static_0,
                max(value) FILTER (name = 'gender') AS static_1,
                max(value) FILTER (name = 'height') AS static_2,
                max(value) FILTER (name = 'icutype' AND value IN (1, 2, 3, 4)) - 1 AS static_3,
                {list(ICU_TYPES)}[static_3::INTEGER + 1] AS icu_type
            FROM labels LEFT JOIN (FROM measured WHERE name IN {_DESCRIPTORS}) USING (record)
            GROUP BY record, label, own_split""")
        if empty := first_row(database, "SELECT stay::BIGINT FROM stays WHERE icu_type IS NULL"):
            raise FedsimError(
                f"{paths[empty[0]]} has no ICUType from 1 to 4, so it may be cut short. Copy it again."
            )
        names = [feature.name.lower() for feature in SERIES]
        return Extract(
            schema=Schema(series=SERIES, static=STATIC, max_length=48),
            events=f"""SELECT record::VARCHAR AS stay, list_position({names}, name) - 1 AS feature,
                hour, value, NULL::VARCHAR AS problem FROM measured WHERE name IN {names}""",
            exclusions=(),
            groupings={"icu_type": Grouping("the four ICU types of one hospital")},
            origin="real",
            note="PhysioNet/CinC Challenge 2012",
            hours=48,
            own_splits=self.test_set is not None,
            dropped=dict(
                database.sql(f"""SELECT 'unknown parameter ' || name, count(*) FROM measured
                    WHERE name NOT IN {names + _DESCRIPTORS} GROUP BY ALL ORDER BY ALL""").fetchall()
            ),
        )


def _check_outcomes(
    database: "DuckDBPyConnection", path: Path, records: list[Path], spelling: Spelling
) -> None:
    """Leaves the file in the table `outcomes`."""
    outcomes = scan(database, path, {"recordid": "integer", "in-hospital_death": "integer"}, spelling)
    database.execute(f"CREATE OR REPLACE TABLE outcomes AS FROM {outcomes}")
    require_keys(database, "outcomes", path, "recordid", "in-hospital_death")
    labels = dict(database.sql("FROM outcomes ORDER BY 1").fetchall())
    if odd := [record for record, label in labels.items() if label not in (0, 1)]:
        raise FedsimError(
            f"{path}: record {odd[0]} has In-hospital_death {labels[odd[0]]}. It must be 0 or 1."
        )
    present = {int(record.stem) for record in records}
    if unlabelled := sorted(present - set(labels)):
        raise FedsimError(f"{path} lacks record {unlabelled[0]}, so it may be cut short. Copy it again.")
    if absent := sorted(set(labels) - present):
        raise FedsimError(
            f"{path} lists {len(absent):,} records that have no file, such as {absent[0]}.txt. "
            "Unpack the set again, or remove their rows."
        )


def _read_records(database: "DuckDBPyConnection", paths: dict[int, Path]) -> None:
    """Splits the lines in SQL: for thousands of small files, much quicker than a CSV reader on each."""
    import pyarrow as pa  # not needed to check a scenario

    texts = [path.read_text(encoding="utf-8-sig", errors="replace") for path in paths.values()]
    database.register("records", pa.table({"record": list(paths), "text": texts}).to_reader(max_chunksize=64))
    database.execute(rf"""
        CREATE TABLE measured AS
        WITH uniform AS (
            SELECT record, lower(replace(replace(text, '"', ''), ' ', '')) AS plain,
                CASE WHEN regexp_matches(plain, '[;\t|]')
                    THEN regexp_replace(replace(plain, ',', '.'), '[;\t|]', ',', 'g')
                    ELSE plain END AS commas,
                string_split(commas, chr(10)) AS lines,
                coalesce(list_position(lines[:20], 'time,parameter,value'), 0) AS header
            FROM records),
        split AS (
            SELECT record, unnest(range(header + 1, len(lines) + 1)) AS line,
                unnest(lines[header + 1:]) AS content
            FROM uniform),
        cells AS (SELECT *, string_split(content, ',') AS cell FROM split WHERE content NOT IN ('', ',,'))
        SELECT record, line, cell[2] AS name,
            try_cast(split_part(cell[1], ':', 1) AS INTEGER)
                + try_cast(split_part(cell[1], ':', 2) AS INTEGER) / 60 AS hour,
            nullif(try_cast(cell[3] AS DOUBLE), -1) AS value,
            len(cell) = 3 AND hour IS NOT NULL AND (try_cast(cell[3] AS DOUBLE) IS NOT NULL
                OR cell[3] IN {listed(MISSING_SPELLINGS)}) AS readable
        FROM cells""")
    if broken := first_row(database, "SELECT record, line FROM measured WHERE NOT readable"):
        raise FedsimError(
            f"{paths[broken[0]]}, line {broken[1]}: expected Time,Parameter,Value such as 00:07,HR,73. "
            "Correct the line, or copy the file again if it is cut short."
        )
