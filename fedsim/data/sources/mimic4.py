"""MIMIC-IV."""

from pathlib import Path
from typing import TYPE_CHECKING

from fedsim.data.reading.groupings import with_named_columns
from fedsim.data.reading.tables import Columns, find_tables, require_keys
from fedsim.data.source import Extract, Grouping
from fedsim.data.sources.mimic import CARE_UNITS, MEASUREMENT, Mimic

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

TABLES = ("hosp/patients", "hosp/admissions", "icu/icustays", "icu/chartevents", "hosp/labevents")

_PATIENTS: Columns = {
    "gender": "text",
    "anchor_age": "integer",
    "anchor_year": "integer",
    "anchor_year_group": "text",
}
_ICU_STAYS: Columns = {"icustay_id": ("stay_id", "integer")}

# The anchor fields describe one year of a patient's life. An admission may lie years after it.
_YEARS_SINCE_ANCHOR = "(year(admittime) - anchor_year)"
_GROUP_START = "try_cast(anchor_year_group[:4] AS INTEGER)"
_FIRST_BAND = 2008
_LAST_BAND = 2017  # of the releases before 3.0, and so of the demo, whose own groups end earlier
_STAY = {
    "age": f"anchor_age + {_YEARS_SINCE_ANCHOR}",
    "moved": "upper(first_careunit) IS DISTINCT FROM upper(last_careunit)",
    # "Medical/Surgical Intensive Care Unit (MICU/SICU)" becomes MICU-SICU.
    "care_unit": r"replace(regexp_replace(first_careunit, '.*\((.+)\)$', '\1'), '/', '-')",
}


class Mimic4(Mimic):
    death_columns = ("hospital_expire_flag",)
    died_in_admission = "hospital_expire_flag = 1 OR deathtime NOT NULL"

    def files(self) -> list[Path]:
        return list(self._tables(True).values())

    def _tables(self, labelled: bool) -> dict[str, Path]:
        diagnoses = ["hosp/diagnoses_icd"] if self.reads_diagnoses(labelled) else []
        return find_tables(self.folder, [*TABLES, *diagnoses], "MIMIC-IV")

    def read(self, database: "DuckDBPyConnection", labelled: bool) -> Extract:
        tables = self._tables(labelled)
        self.load_tables(database, tables, _PATIENTS, _ICU_STAYS, labelled)
        require_keys(database, "patients", tables["patients"], "subject_id", "anchor_age", "anchor_year")
        derived = _STAY | {"band": _band(database)}
        exclusions = self.select_stays(database, tables, derived, {"code": ("icd_code", "text")}, labelled)
        bands = Grouping("three-year bands, each right to within a year or two", as_periods="real")
        keys = {tables["icustays"]: ("icustay_id", "stay_id"), tables["admissions"]: ("hadm_id", "hadm_id")}
        groupings = with_named_columns(database, self, {"care_unit": CARE_UNITS, "band": bands}, keys)
        events = self.events(database, tables, {**MEASUREMENT, **_ICU_STAYS})
        return self.extract(events, exclusions, groupings, "real", "MIMIC-IV")


def _band(database: "DuckDBPyConnection") -> str:
    """SQL for an admission's band, within the years of the release."""
    # A few stray patients in a later group do not make it a band of the release.
    ((latest,),) = database.sql(f"SELECT quantile_disc({_GROUP_START}, 0.999) FROM patients").fetchall()
    middle_year = f"({_GROUP_START} + 1 + {_YEARS_SINCE_ANCHOR})"
    start = f"({_FIRST_BAND} + 3 * floor(({middle_year} - {_FIRST_BAND}) / 3))::INTEGER"
    start = f"greatest(least({start}, {max(latest or 0, _LAST_BAND)}), {_FIRST_BAND})"
    return f"CASE WHEN {middle_year} NOT NULL THEN {start} || '-' || ({start} + 2) END"
