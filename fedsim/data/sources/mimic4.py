"""MIMIC-IV."""

from pathlib import Path
from typing import TYPE_CHECKING

from fedsim.core.errors import FedsimError
from fedsim.data.reading.groupings import with_named_columns
from fedsim.data.reading.tables import Columns, find_tables, first_row, require_keys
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
_ADMISSIONS: Columns = {"hospital_expire_flag": "integer"}
_ICU_STAYS: Columns = {"icustay_id": ("stay_id", "integer")}

# The anchor fields describe one year of a patient's life. An admission may lie years after it.
_YEARS_SINCE_ANCHOR = "(year(admittime) - anchor_year)"
_MIDDLE_YEAR = f"(try_cast(anchor_year_group[:4] AS INTEGER) + 1 + {_YEARS_SINCE_ANCHOR})"
_BAND_START = f"(2008 + 3 * floor(({_MIDDLE_YEAR} - 2008) / 3))::INTEGER"
_STAY = {
    "age": f"anchor_age + {_YEARS_SINCE_ANCHOR}",
    "moved": "upper(first_careunit) IS DISTINCT FROM upper(last_careunit)",
    "died": "hospital_expire_flag = 1",
    # "Medical/Surgical Intensive Care Unit (MICU/SICU)" becomes MICU-SICU.
    "care_unit": r"replace(regexp_replace(first_careunit, '.*\((.+)\)$', '\1'), '/', '-')",
    "band": f"{_BAND_START} || '-' || ({_BAND_START} + 2)",
}


class Mimic4(Mimic):
    def files(self) -> list[Path]:
        return list(self._tables(True).values())

    def _tables(self, labelled: bool) -> dict[str, Path]:
        diagnoses = ["hosp/diagnoses_icd"] if self.reads_diagnoses(labelled) else []
        return find_tables(self.folder, [*TABLES, *diagnoses], "MIMIC-IV")

    def read(self, database: "DuckDBPyConnection", labelled: bool) -> Extract:
        tables = self._tables(labelled)
        self.load_tables(database, tables, _PATIENTS, _ADMISSIONS, _ICU_STAYS, labelled)
        require_keys(database, "patients", tables["patients"], "subject_id", "anchor_age", "anchor_year")
        unknown = "SELECT hadm_id FROM admissions WHERE coalesce(hospital_expire_flag NOT IN (0, 1), true)"
        if labelled and (admission := first_row(database, unknown)):
            raise FedsimError(
                f"{tables['admissions']}: hadm_id {admission[0]} has no hospital_expire_flag of 0 or 1. "
                "Fill it in."
            )
        exclusions = self.select_stays(database, tables, _STAY, {"code": ("icd_code", "text")}, labelled)
        bands = Grouping("three-year bands, each right to within a year or two", as_periods="real")
        keys = {tables["icustays"]: ("icustay_id", "stay_id"), tables["admissions"]: ("hadm_id", "hadm_id")}
        groupings = with_named_columns(database, self, {"care_unit": CARE_UNITS, "band": bands}, keys)
        events = self.events(database, tables, {**MEASUREMENT, **_ICU_STAYS})
        return self.extract(events, exclusions, groupings, "real", "MIMIC-IV")
