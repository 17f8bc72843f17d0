"""What MIMIC-III and MIMIC-IV share: the tasks, the cohort rules and the reading of measurements."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

from fedsim.core.errors import FedsimError
from fedsim.core.schema import Schema
from fedsim.data.reading.cells import first_reason
from fedsim.data.reading.tables import Columns, first_row, require_keys, scan
from fedsim.data.source import Extract, Grouping, Origin, Source
from fedsim.data.sources import mimic_items

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

READMISSION_DAYS = 30
CARE_UNITS = Grouping("the first care units of one hospital, standing in for hospitals")
MEASUREMENT: Columns = {
    "hadm_id": "integer",
    "itemid": "integer",
    "charttime": "moment",
    "value": "verbatim",
    "valuenum": "reading",
}
_DEATH_COLUMNS = ("dod", "deathtime", "hospital_expire_flag")
# An admission that begins this soon after a discharge goes on with the same time in hospital.
_CLERICAL_GAP = "INTERVAL 1 HOUR"
# ICD-9 401 to 405 and ICD-10 I10 to I16. No ICD-9 code starts with I, and no ICD-10 code with a digit.
_HYPERTENSION_CODE = "^(40[1-5]|I1[0-6])"
_LABELS = {
    "mortality": "died",
    "readmission": f"""EXISTS (FROM episodes AS later WHERE later.admitted_patient = icu.subject_id
        AND later.admittime > icu.discharged
        AND later.admittime <= icu.discharged + INTERVAL {READMISSION_DAYS} DAY)""",
    "hypertension": "(SELECT hypertensive FROM diagnosed WHERE diagnosed.hadm_id = icu.hadm_id)",
}


class Mimic(Source):
    task: Literal["mortality", "readmission", "hypertension"] = "mortality"
    hours: int = Field(default=48, ge=1, le=1_000)
    max_visits: int = Field(default=10, ge=1, le=1_000)  # in a sample of the hypertension task

    # The columns about death that a release's labels cannot do without, and its test for a death in hospital.
    death_columns: ClassVar[tuple[str, ...]]
    died_in_admission: ClassVar[str]

    def reads_diagnoses(self, labelled: bool) -> bool:
        return self.task == "hypertension" and (labelled or self.earlier_diagnoses)

    @property
    def _variables(self) -> tuple[mimic_items.Variable, ...]:
        return mimic_items.HYPERTENSION_VARIABLES if self.task == "hypertension" else mimic_items.VARIABLES

    def load_tables(
        self,
        database: "DuckDBPyConnection",
        tables: dict[str, Path],
        patients: Columns,
        icu_stays: Columns,
        labelled: bool,
    ) -> None:
        """Loads the three tables about stays, with the columns of this release beside the common ones."""
        columns: dict[str, Columns] = {
            "patients": {"subject_id": "integer", "dod": "time", **patients},
            "admissions": {
                "hadm_id": "integer",
                "admitted_patient": ("subject_id", "integer"),
                "admittime": "time",
                "dischtime": "time",
                "deathtime": "time",
                "hospital_expire_flag": "integer",
            },
            "icustays": {
                "subject_id": "integer",
                "hadm_id": "integer",
                "first_careunit": "text",
                "last_careunit": "text",
                "intime": "moment",
                "outtime": "moment",
                **icu_stays,
            },
        }
        needed = self.death_columns if labelled else ()
        ended = ["dischtime"] if labelled else []
        optional = {*_DEATH_COLUMNS, "dischtime"} - {*needed, *ended}
        for name, typed in columns.items():
            rows = scan(database, tables[name], typed, self.spelling, optional=optional)
            database.execute(f"CREATE TABLE {name} AS FROM {rows}")
        require_keys(database, "admissions", tables["admissions"], "hadm_id", "admittime", *ended)
        require_keys(database, "icustays", tables["icustays"], "icustay_id", "subject_id", "hadm_id")
        odd = f"coalesce(hospital_expire_flag NOT IN (0, 1), {'hospital_expire_flag' in needed})"
        if admission := first_row(database, f"SELECT hadm_id FROM admissions WHERE {odd}"):
            raise FedsimError(
                f"{tables['admissions']}: hadm_id {admission[0]} has no hospital_expire_flag of 0 or 1. "
                "Fill it in."
            )

    def _join_admissions(self, database: "DuckDBPyConnection") -> None:
        """Makes `episodes`: each admission, with the unbroken time in hospital that it is part of."""
        database.execute(f"""
            CREATE TABLE episodes AS
            WITH timed AS (
                SELECT *, coalesce({self.died_in_admission}, false) AS died_here,
                    greatest(dischtime + {_CLERICAL_GAP}, left_icu) AS reach
                FROM admissions LEFT JOIN patients ON admitted_patient = subject_id
                LEFT JOIN (SELECT hadm_id, max(outtime) AS left_icu FROM icustays GROUP BY 1)
                    USING (hadm_id)),
            marked AS (
                SELECT *, coalesce(admittime > max(reach) OVER (
                    PARTITION BY admitted_patient ORDER BY admittime, hadm_id
                    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true) AS begins
                FROM timed),
            numbered AS (
                SELECT *, count(*) FILTER (begins) OVER (
                    PARTITION BY admitted_patient ORDER BY admittime, hadm_id) AS number
                FROM marked)
            SELECT hadm_id, admitted_patient, admittime, min(hadm_id) OVER together AS episode,
                max(dischtime) OVER together AS discharged, bool_or(died_here) OVER together AS died,
                least(
                    min(coalesce(deathtime, CASE WHEN died_here THEN dischtime END))
                        OVER (PARTITION BY admitted_patient),
                    -- The date of death has no time, so it is certain only once that day is over.
                    dod + INTERVAL 1 DAY) AS dead_since
            FROM numbered WINDOW together AS (PARTITION BY admitted_patient, number)""")

    def select_stays(
        self,
        database: "DuckDBPyConnection",
        tables: dict[str, Path],
        derived: Mapping[str, str],
        codes: Columns,
        labelled: bool,
    ) -> tuple[str, ...]:
        """Makes `stays` and returns the exclusions. `derived` has `age`, `moved` and groupings."""
        label = _LABELS[self.task] if labelled or self.reads_diagnoses(labelled) else "NULL"
        if self.reads_diagnoses(labelled):
            diagnoses = scan(
                database, tables["diagnoses_icd"], {"hadm_id": "integer", **codes}, self.spelling
            )
            database.execute(f"""CREATE TABLE diagnosed AS
                SELECT hadm_id, bool_or(regexp_matches(upper(code), '{_HYPERTENSION_CODE}')) AS hypertensive
                FROM {diagnoses} GROUP BY ALL""")
        rules = self._rules(labelled)
        self._join_admissions(database)
        database.execute(f"""
            CREATE TABLE stays AS
            WITH icu AS (
                SELECT *, {", ".join(f"{value} AS {name}" for name, value in derived.items())}
                FROM icustays LEFT JOIN episodes USING (hadm_id) LEFT JOIN patients USING (subject_id)),
            labelled AS (SELECT *, ({label})::INTEGER AS label FROM icu)
            SELECT icustay_id::VARCHAR AS stay, subject_id::VARCHAR AS patient, icustay_id, hadm_id, intime,
                episode, label, epoch(intime) / 86400 AS time, {", ".join(derived)}, age AS static_0,
                CASE upper(gender[1]) WHEN 'F' THEN 0 WHEN 'M' THEN 1 END AS static_1,
                {first_reason(rules)} AS excluded
            FROM labelled""")
        return tuple(rules)

    def _rules(self, labelled: bool) -> dict[str, str]:
        """The reasons to leave a stay out, in order."""
        rules = {"no matching patient or admission": "admittime IS NULL OR (age IS NULL AND intime NOT NULL)"}
        if self.task == "hypertension":
            rules["without times"] = "intime IS NULL"
            rules["a later ICU stay of an admission"] = (
                "row_number() OVER (PARTITION BY hadm_id ORDER BY intime, icustay_id) > 1"
            )
            rules["younger than 18"] = "age < 18"
            rules["dead before ICU entry"] = "dead_since <= intime"
            return rules | ({"no diagnoses listed": "label IS NULL"} if labelled else {})
        rules |= {
            "moved between wards or units": "moved",
            "one of several ICU stays in an admission": (
                "count(*) FILTER (NOT moved) OVER (PARTITION BY hadm_id) > 1"
            ),
            "younger than 18": "age < 18",
            f"shorter than {self.hours} hours, or without times": (
                f"NOT coalesce(outtime >= intime + INTERVAL {self.hours} HOUR, false)"
            ),
            f"dead by hour {self.hours}": f"dead_since <= intime + INTERVAL {self.hours} HOUR",
        }
        return rules | ({"died in the admission": "died"} if labelled and self.task == "readmission" else {})

    def events(self, database: "DuckDBPyConnection", tables: dict[str, Path], chart_columns: Columns) -> str:
        """The chart's columns include `icustay_id`, and `error` where the release has it."""
        wanted = "itemid", mimic_items.item_ids(self._variables)
        chart = scan(database, tables["chartevents"], chart_columns, self.spelling, wanted)
        lab = scan(database, tables["labevents"], MEASUREMENT, self.spelling, wanted)
        items, value = mimic_items.items_and_value(self._variables)
        flagged = "WHEN error LIKE '1%' THEN 'marked as an error'" if "error" in chart_columns else ""
        # A row may be filed under any admission of the episode. Without an ICU stay's id, it goes to the
        # stay of its own admission if there is one.
        database.execute("""
            CREATE TABLE owners AS
            WITH candidates AS (
                SELECT episodes.hadm_id, icustay_id, stay, intime,
                    stays.hadm_id <> episodes.hadm_id AS elsewhere
                FROM stays JOIN episodes USING (episode) WHERE excluded IS NULL)
            SELECT hadm_id, icustay_id, stay, intime FROM candidates
            UNION ALL
            SELECT hadm_id, NULL, stay, intime FROM candidates
            QUALIFY row_number() OVER (PARTITION BY hadm_id ORDER BY elsewhere, intime, icustay_id) = 1""")
        return f"""
            WITH measured AS (
                SELECT * EXCLUDE (value), value AS text,
                    coalesce(valuenum, try_cast(value AS DOUBLE)) AS number
                FROM (FROM {chart} UNION ALL BY NAME FROM {lab}))
            SELECT stay, feature, {value} AS value, (epoch_us(charttime) - epoch_us(intime)) / 3.6e9 AS hour,
                CASE WHEN measured.hadm_id IS NULL THEN 'no admission' {flagged} END AS problem
            FROM measured JOIN {items} USING (itemid)
            LEFT JOIN owners ON measured.hadm_id = owners.hadm_id
                AND measured.icustay_id IS NOT DISTINCT FROM owners.icustay_id"""

    def extract(
        self,
        events: str,
        exclusions: tuple[str, ...],
        groupings: dict[str, Grouping],
        origin: Origin,
        note: str,
    ) -> Extract:
        series = tuple(feature for feature, _ in self._variables)
        schema = Schema(series=series, static=(mimic_items.AGE, mimic_items.SEX), max_length=self.hours)
        if self.task == "hypertension":
            schema = Schema(
                series=series, static=(mimic_items.AGE,), step="visit", max_length=self.max_visits
            )
        return Extract(
            schema=schema,
            events=events,
            exclusions=exclusions,
            groupings=groupings,
            origin=origin,
            note=note,
            hours=self.hours,
            drop_empty_stays=True,
            min_visits=2 if self.task == "hypertension" else 1,
        )
