"""MIMIC-III, and the built-in cohort that is written in its form."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import Field

from fedsim.core.errors import FedsimError
from fedsim.core.seeding import uniform_by_key
from fedsim.core.settings import Settings, plain_spelling
from fedsim.data.reading.cells import Spelling, complaint
from fedsim.data.reading.groupings import LAST_TRUE_YEAR, with_named_columns
from fedsim.data.reading.tables import Columns, find_tables, first_row, require_keys, scan
from fedsim.data.source import Extract, Grouping, Origin
from fedsim.data.sources.mimic import CARE_UNITS, MEASUREMENT, Mimic
from fedsim.data.synthetic import SYNTHETIC_MARKER, SYNTHETIC_YEARS

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

TABLES = ("PATIENTS", "ADMISSIONS", "ICUSTAYS", "CHARTEVENTS", "LABEVENTS")
ERA_YEARS = {"CareVue": (2001, 2008), "MetaVision": (2008, 2012)}

_PATIENTS: Columns = {"gender": "text", "dob": "time"}
_ICU_STAYS: Columns = {
    "icustay_id": "integer",
    "first_wardid": "integer",
    "last_wardid": "integer",
    "dbsource": "text",
}
_STAY = {
    "age": "(epoch(intime) - epoch(dob)) / (365.25 * 86400)",
    "moved": """upper(first_careunit) IS DISTINCT FROM upper(last_careunit)
        OR first_wardid IS DISTINCT FROM last_wardid""",
    "care_unit": "upper(first_careunit)",
}


class Synthetic(Settings):
    patients: int = Field(default=5_400, ge=1, le=1_000_000)
    seed: int = Field(default=0, ge=0)


class Mimic3(Mimic):
    years_file: Path | None = None
    synthetic: Synthetic | None = None  # used only when no path is given

    death_columns = ("deathtime", "dod")
    died_in_admission = """hospital_expire_flag = 1 OR deathtime NOT NULL
        OR (dod + INTERVAL 1 DAY > admittime AND dod <= dischtime)"""

    def located(self) -> Self:
        if self.path is not None or self.synthetic is None:
            return self
        # This needs pandas, which checking a scenario does not.
        from fedsim.data.synthetic.tables import cached_tables

        return self.model_copy(update={"path": cached_tables(self.synthetic.patients, self.synthetic.seed)})

    def files(self) -> list[Path]:
        years = self._years_path()
        if years is not None and not years.is_file():
            raise FedsimError(
                f"{years} does not exist. Set data.years_file to a CSV file with hadm_id and year."
            )
        extras = [years, self.folder / SYNTHETIC_MARKER]
        return [*self._tables(True).values(), *(path for path in extras if path and path.exists())]

    def _tables(self, labelled: bool) -> dict[str, Path]:
        diagnoses = ["DIAGNOSES_ICD"] if self.reads_diagnoses(labelled) else []
        found = find_tables(self.folder, [*TABLES, *diagnoses], "MIMIC-III")
        return {name.lower(): path for name, path in found.items()}

    def _is_synthetic(self) -> bool:
        return (self.folder / SYNTHETIC_MARKER).exists()

    def _years_path(self) -> Path | None:
        return self.years_file or (self.folder / SYNTHETIC_YEARS if self._is_synthetic() else None)

    def read(self, database: "DuckDBPyConnection", labelled: bool) -> Extract:
        tables = self._tables(labelled)
        self.load_tables(database, tables, _PATIENTS, _ICU_STAYS, labelled)
        require_keys(database, "patients", tables["patients"], "subject_id", "dob")
        codes: Columns = {"code": ("icd9_code", "text")}
        odd = complaint(
            tables["icustays"], "dbsource", "dbsource", "is not carevue or metavision. Correct it"
        )
        era = f"""CASE WHEN lower(dbsource) = 'carevue' THEN 'CareVue'
            WHEN lower(dbsource) IN ('metavision', 'both') THEN 'MetaVision' ELSE {odd} END"""
        exclusions = self.select_stays(database, tables, _STAY | {"era": era}, codes, labelled)
        origin: Origin = "simulated" if self._is_synthetic() else "real"
        groupings = {
            "care_unit": CARE_UNITS,
            "era": Grouping("the CareVue and MetaVision eras", as_periods=origin, order=tuple(ERA_YEARS)),
        }
        if labelled:
            groupings["year"] = self._years(database, origin)
        if origin == "simulated":
            notes = {"care_unit": "made-up hospitals", "era": "made-up eras", "year": "made-up years"}
            groupings = {name: replace(grouping, note=notes[name]) for name, grouping in groupings.items()}
        keys = {
            tables["icustays"]: ("icustay_id", "icustay_id"),
            tables["admissions"]: ("hadm_id", "hadm_id"),
        }
        chart: Columns = {**MEASUREMENT, "icustay_id": "integer", "error": "verbatim"}
        return self.extract(
            self.events(database, tables, chart),
            exclusions,
            with_named_columns(database, self, groupings, keys),
            origin,
            "MIMIC-III" if origin == "real" else "synthetic patients, made up by fedsim",
        )

    def _years(self, database: "DuckDBPyConnection", origin: Origin) -> Grouping:
        if (path := self._years_path()) is None:
            _deal_years(database)
            return Grouping(
                "CareVue stays dealt to 2001-2008 and MetaVision stays to 2008-2012: one real shift"
            )
        _join_years(database, path, self.spelling, required=plain_spelling(self.periods.by) == "year")
        return Grouping(f"years from {path.name}", as_periods=origin)


def _deal_years(database: "DuckDBPyConnection") -> None:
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


def _join_years(database: "DuckDBPyConnection", path: Path, spelling: Spelling, required: bool) -> None:
    years = scan(database, path, {"hadm_id": "integer", "year": "integer"}, spelling)
    database.execute(f"CREATE TABLE years AS FROM {years}")
    require_keys(database, "years", path, "hadm_id", "year")
    if shifted := first_row(database, f"FROM years WHERE year NOT BETWEEN 1990 AND {LAST_TRUE_YEAR}"):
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
