"""MIMIC-III: in-hospital mortality from an ICU stay's first 48 hours, on Harutyunyan et al.'s cohort."""

from pathlib import Path
from typing import Self

from duckdb import DuckDBPyConnection
from pydantic import Field

from fedsim.data.source import Extract, Grouping, Origin, Source
from fedsim.data.sources import mimic_items
from fedsim.data.tables import ColumnType, find_table, require_keys, scan
from fedsim.errors import FedsimError
from fedsim.models.schema import Schema
from fedsim.models.settings import Settings, plain_spelling
from fedsim.seeding import uniform_by_key

HOURS = 48
TABLES = ("PATIENTS", "ADMISSIONS", "ICUSTAYS", "CHARTEVENTS", "LABEVENTS")
# `fedsim data synth` leaves these beside its tables.
SYNTHETIC_MARKER, SYNTHETIC_YEARS = "SYNTHETIC.txt", "YEARS.csv"
ERA_YEARS = {"CareVue": (2001, 2008), "MetaVision": (2008, 2012)}

_EXCLUSIONS = (
    "no matching patient or admission",
    "moved between wards or units",
    "one of several ICU stays in an admission",
    "younger than 18",
    f"shorter than {HOURS} hours, or without times",
)
_MEASUREMENT: dict[str, ColumnType] = {
    "hadm_id": "integer",
    "itemid": "integer",
    "charttime": "time",
    "value": "text",
    "valuenum": "reading",
}


class Synthetic(Settings):
    patients: int = Field(default=5_400, ge=1, le=1_000_000)
    seed: int = Field(default=0, ge=0)


class Mimic3(Source):
    years_file: Path | None = None
    synthetic: Synthetic | None = None  # used only when no path is given

    def located(self) -> Self:
        if self.path is not None or self.synthetic is None:
            return self
        from fedsim.data.synthetic.tables import (
            cached_tables,
        )  # needs pandas, which a scenario check does not

        return self.model_copy(update={"path": cached_tables(self.synthetic.patients, self.synthetic.seed)})

    def files(self) -> list[Path]:
        years = self._years_path()
        if years is not None and not years.is_file():
            raise FedsimError(
                f"{years} does not exist. Set data.years_file to a CSV file with hadm_id and year."
            )
        extras = [years, self.folder / SYNTHETIC_MARKER]
        return [*self._tables().values(), *(path for path in extras if path is not None and path.exists())]

    def _tables(self) -> dict[str, Path]:
        found = {name: path for name in TABLES if (path := find_table(self.folder, name))}
        if missing := [name for name in TABLES if name not in found]:
            raise FedsimError(
                f"{self.folder} lacks {', '.join(missing)} (.csv or .csv.gz). "
                "Give the folder that holds the MIMIC-III tables."
            )
        return found

    def _is_synthetic(self) -> bool:
        return (self.folder / SYNTHETIC_MARKER).exists()

    def _years_path(self) -> Path | None:
        return self.years_file or (self.folder / SYNTHETIC_YEARS if self._is_synthetic() else None)

    def read(self, database: DuckDBPyConnection) -> Extract:
        tables = self._tables()
        _read_stays(database, tables)
        origin: Origin = "simulated" if self._is_synthetic() else "real"
        if (years := self._years_path()) is None:
            _deal_years(database)
            year = Grouping(
                "CareVue stays dealt to 2001-2008 and MetaVision stays to 2008-2012: one real shift"
            )
        else:
            _join_years(database, years, required=plain_spelling(self.periods.by) == "year")
            year = Grouping(f"years from {years.name}", as_periods=origin)
        groupings = {
            "care_unit": Grouping("the first care units of one hospital, standing in for hospitals"),
            "era": Grouping("the CareVue and MetaVision eras", as_periods=origin),
            "year": year,
        }
        if origin == "simulated":
            notes = {"care_unit": "made-up hospitals", "era": "made-up eras", "year": "made-up years"}
            groupings = {name: Grouping(note) for name, note in notes.items()}
        series = tuple(feature for feature, _ in mimic_items.VARIABLES)
        return Extract(
            schema=Schema(series=series, static=mimic_items.STATIC, max_length=HOURS),
            events=_events(tables),
            exclusions=_EXCLUSIONS,
            groupings=groupings,
            origin=origin,
            note="MIMIC-III" if origin == "real" else "synthetic patients, made up by fedsim",
            drop_empty_stays=True,
        )


def _read_stays(database: DuckDBPyConnection, tables: dict[str, Path]) -> None:
    columns: dict[str, dict[str, ColumnType]] = {
        "PATIENTS": {"subject_id": "integer", "gender": "text", "dob": "time", "dod": "time"},
        "ADMISSIONS": {"hadm_id": "integer", "admittime": "time", "dischtime": "time", "deathtime": "time"},
        "ICUSTAYS": {
            **dict.fromkeys(
                ("icustay_id", "subject_id", "hadm_id", "first_wardid", "last_wardid"), "integer"
            ),
            **dict.fromkeys(("dbsource", "first_careunit", "last_careunit"), "text"),
            **dict.fromkeys(("intime", "outtime"), "time"),
        },
    }
    for name, typed in columns.items():
        database.execute(f"CREATE TABLE {name} AS FROM {scan(tables[name], typed)}")
    require_keys(database, "PATIENTS", tables["PATIENTS"], "subject_id", "dob")
    require_keys(database, "ADMISSIONS", tables["ADMISSIONS"], "hadm_id", "admittime", "dischtime")
    require_keys(database, "ICUSTAYS", tables["ICUSTAYS"], "icustay_id", "subject_id", "hadm_id")
    database.execute(
        f"""
        CREATE TABLE stays AS
        WITH joined AS (
            SELECT *, (epoch(intime) - epoch(dob)) / (365.25 * 86400) AS age,
                upper(first_careunit) IS DISTINCT FROM upper(last_careunit)
                    OR first_wardid IS DISTINCT FROM last_wardid AS moved
            FROM ICUSTAYS LEFT JOIN ADMISSIONS USING (hadm_id) LEFT JOIN PATIENTS USING (subject_id))
        SELECT icustay_id::VARCHAR AS stay, subject_id::VARCHAR AS patient, icustay_id, hadm_id, intime,
            (coalesce(deathtime BETWEEN admittime AND dischtime, false)
                OR coalesce(dod BETWEEN admittime AND dischtime, false))::INTEGER AS label,
            upper(first_careunit) AS care_unit,
            CASE WHEN lower(dbsource) = 'carevue' THEN 'CareVue'
                WHEN lower(dbsource) IN ('metavision', 'both') THEN 'MetaVision' END AS era,
            age AS static_0,
            CASE upper(gender[1]) WHEN 'F' THEN 0 WHEN 'M' THEN 1 END AS static_1,
            CASE WHEN dob IS NULL OR admittime IS NULL THEN $1
                WHEN moved THEN $2
                WHEN count(*) FILTER (NOT moved) OVER (PARTITION BY hadm_id) > 1 THEN $3
                WHEN age < 18 THEN $4
                WHEN NOT coalesce(outtime >= intime + INTERVAL {HOURS} HOUR, false) THEN $5 END AS excluded
        FROM joined""",
        _EXCLUSIONS,
    )


def _deal_years(database: DuckDBPyConnection) -> None:
    """Published dates are shifted per patient, so they give only the order of a patient's visits."""
    stays = database.sql("SELECT stay, patient, era FROM stays WHERE era NOT NULL ORDER BY intime, stay").df()
    first, last = (stays["era"].map({era: years[end] for era, years in ERA_YEARS.items()}) for end in (0, 1))
    stays["year"] = (first + uniform_by_key(stays["stay"], "year") * (last - first + 1)).astype(int)
    # Within a patient and era, the earliest visit takes the earliest of the years drawn.
    by_visit = stays.sort_values(["patient", "era"], kind="stable").index
    stays.loc[by_visit, "year"] = stays.sort_values(["patient", "era", "year"])["year"].to_numpy()
    stays["year"] = stays.groupby("patient")["year"].cummax()
    database.register("dealt", stays)
    database.execute("""CREATE OR REPLACE TABLE stays AS
        SELECT stays.*, year::VARCHAR AS year FROM stays LEFT JOIN dealt USING (stay)""")


def _join_years(database: DuckDBPyConnection, path: Path, required: bool) -> None:
    database.execute(f"CREATE TABLE years AS FROM {scan(path, {'hadm_id': 'integer', 'year': 'integer'})}")
    require_keys(database, "years", path, "hadm_id", "year")
    if shifted := database.execute("FROM years WHERE year NOT BETWEEN 1990 AND 2099 ORDER BY 1").fetchone():
        raise FedsimError(
            f"{path}: hadm_id {shifted[0]} has the year {shifted[1]}. "
            "Give true four-digit years; MIMIC's shifted dates are not calendar time."
        )
    database.execute("""CREATE OR REPLACE TABLE stays AS
        SELECT stays.*, year::VARCHAR AS year FROM stays LEFT JOIN years USING (hadm_id)""")
    lacking = database.execute(
        "SELECT min(hadm_id), count(*) FROM stays WHERE year IS NULL AND excluded IS NULL"
    )
    example, count = lacking.fetchall()[0]
    if required and count:
        raise FedsimError(
            f"{path} lacks {count:,} admissions of the cohort, such as hadm_id {example}. Add them."
        )


def _events(tables: dict[str, Path]) -> str:
    items = ("itemid", mimic_items.item_ids(mimic_items.VARIABLES))
    chart = scan(tables["CHARTEVENTS"], _MEASUREMENT | {"icustay_id": "integer", "error": "integer"}, items)
    return f"""
        WITH measured AS (
            SELECT * EXCLUDE (value), value AS text, coalesce(valuenum, try_cast(value AS DOUBLE)) AS number
            FROM (FROM {chart} UNION ALL BY NAME FROM {scan(tables["LABEVENTS"], _MEASUREMENT, items)}))
        SELECT CASE WHEN coalesce(measured.icustay_id = kept.icustay_id, true) THEN stay END AS stay,
            {mimic_items.feature_and_value(mimic_items.VARIABLES)},
            (epoch(charttime) - epoch(intime)) / 3600 AS hour,
            CASE WHEN hadm_id IS NULL THEN 'no admission' WHEN error = 1 THEN 'marked as an error' END AS problem
        FROM measured LEFT JOIN (FROM stays WHERE excluded IS NULL) AS kept USING (hadm_id)"""
