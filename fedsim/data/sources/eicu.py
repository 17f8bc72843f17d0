"""eICU: hospital mortality from the first hours of an admission's first time in intensive care."""

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from fedsim.core.schema import Schema
from fedsim.data.reading.cells import complaint, first_reason, listed
from fedsim.data.reading.declared import category_index
from fedsim.data.reading.groupings import with_named_columns
from fedsim.data.reading.tables import Columns, find_tables, require_keys, scan
from fedsim.data.source import Extract, Grouping, Source
from fedsim.data.sources.mimic_items import AGE, AS_IS, CELSIUS, FEATURES, FRACTION, PERCENT, SEX

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

TABLES = ("patient", "hospital", "nurseCharting", "lab")
# The PRISM paper's features, each with its conversion and its names in nurseCharting or lab.
SERIES = {
    "heart rate": (AS_IS, ["heart rate"]),
    "systolic pressure": (AS_IS, ["non-invasive bp systolic", "invasive bp systolic"]),
    "diastolic pressure": (AS_IS, ["non-invasive bp diastolic", "invasive bp diastolic"]),
    "mean pressure": (
        AS_IS,
        ["non-invasive bp mean", "invasive bp mean", "map (mmhg)", "arterial line map (mmhg)"],
    ),
    "oxygen saturation": (PERCENT, ["o2 saturation", "spo2"]),
    "respiratory rate": (AS_IS, ["respiratory rate"]),
    "temperature": (CELSIUS, ["temperature (c)", "temperature (f)"]),
    "glucose": (AS_IS, ["glucose", "bedside glucose"]),
    "FiO2": (FRACTION, ["fio2"]),
    "pH": (AS_IS, ["ph"]),
}
_LAB_NAMES = [name for feature in ("glucose", "FiO2", "pH") for name in SERIES[feature][1]]
_CHART_NAMES = [name for _, names in SERIES.values() for name in names if name not in _LAB_NAMES]
_PATIENT: Columns = {
    "patientunitstayid": "integer",
    "patienthealthsystemstayid": "integer",
    "uniquepid": "text",
    "gender": "text",
    "age": "text",
    "admissionheight": "number",
    "admissionweight": "number",
    "hospitaladmitoffset": "integer",
    "unitdischargeoffset": "integer",
    "hospitalid": "integer",
    "hospitaldischargeyear": "integer",
    "hospitaldischargestatus": "text",
    "hospitaldischargeoffset": "integer",
    "unitdischargestatus": "text",
}
# nurseCharting names a value in one of two columns. Where it is the heading, the name is "Value".
_CHART: Columns = {
    "patientunitstayid": "integer",
    "heading": ("nursingchartcelltypevallabel", "verbatim"),
    "name": ("nursingchartcelltypevalname", "verbatim"),
    "minute": ("nursingchartoffset", "integer"),
    "number": ("nursingchartvalue", "reading"),
}
_LAB: Columns = {
    "patientunitstayid": "integer",
    "name": ("labname", "verbatim"),
    "minute": ("labresultoffset", "integer"),
    "number": ("labresult", "reading"),
}
_NOT_KNOWN_YET = ("hospitalid", "hospitaldischargeyear", "hospitaldischargestatus")
_MAY_BE_ABSENT = ("hospitaldischargeoffset", "unitdischargestatus")


class Eicu(Source):
    hours: int = Field(default=48, ge=1, le=1_000)
    min_hospital_stays: int = Field(default=500, ge=1)  # smaller hospitals form one site per region

    def files(self) -> list[Path]:
        return list(find_tables(self.folder, TABLES, "eICU").values())

    def read(self, database: "DuckDBPyConnection", labelled: bool) -> Extract:
        tables = find_tables(self.folder, [name for name in TABLES if labelled or name != "hospital"], "eICU")
        _join_unit_stays(database, tables["patient"], self, labelled)
        rules = {
            "continues an earlier unit stay": "patientunitstayid <> first_stay",
            "a later time in intensive care of an admission": "episode > 1",
            "younger than 18, or without an age": "NOT coalesce(years >= 18, false)",
            f"shorter than {self.hours} hours, or without times": (
                f"NOT coalesce(episode_minutes >= {self.hours * 60}, false)"
            ),
            f"dead by hour {self.hours}": f"minutes_to_death <= {self.hours * 60}",
        }
        if labelled:
            rules["recorded both as dead and as discharged alive"] = "died AND survived"
            rules["no outcome recorded"] = "label IS NULL"
        database.execute(f"""
            CREATE TABLE stays AS
            SELECT patientunitstayid, patientunitstayid::VARCHAR AS stay, uniquepid AS patient, label,
                hospitalid, hospitaldischargeyear::VARCHAR AS year, years AS static_0,
                gender, {category_index("gender", dict.fromkeys(SEX.categories, ()))} AS static_1,
                admissionheight AS static_2, admissionweight AS static_3,
                {first_reason(rules)} AS excluded
            FROM unit_stays""")
        ((other_sex,),) = database.sql(
            "SELECT count(gender) FROM stays WHERE excluded IS NULL AND static_1 IS NULL"
        ).fetchall()
        static = AGE, SEX, FEATURES["height"], FEATURES["weight"]
        return Extract(
            schema=Schema(
                series=tuple(FEATURES[name] for name in SERIES), static=static, max_length=self.hours
            ),
            events=self._events(database, tables),
            exclusions=tuple(rules),
            groupings=self._groupings(database, tables) if labelled else {},
            origin="real",
            note="eICU",
            hours=self.hours,
            drop_empty_stays=True,
            dropped={"unknown category of sex": other_sex},
        )

    def _groupings(self, database: "DuckDBPyConnection", tables: dict[str, Path]) -> dict[str, Grouping]:
        hospitals = scan(
            database, tables["hospital"], {"hospitalid": "integer", "region": "text"}, self.spelling
        )
        database.execute(f"CREATE TABLE hospitals AS FROM {hospitals}")
        require_keys(database, "hospitals", tables["hospital"], "hospitalid")
        database.execute(f"""
            CREATE OR REPLACE TABLE stays AS
            SELECT stays.*, coalesce(hospitals.region, 'unknown-region') AS region,
                CASE WHEN count(*) FILTER (excluded IS NULL) OVER (PARTITION BY hospitalid)
                    >= {self.min_hospital_stays} THEN 'hospital-' || hospitalid
                ELSE coalesce(hospitals.region, 'unknown-region') END AS hospital
            FROM stays LEFT JOIN hospitals USING (hospitalid)""")
        small = f"hospitals, those with fewer than {self.min_hospital_stays} stays grouped by region"
        own = {
            "hospital": Grouping(small, as_sites="real"),
            "region": Grouping("hospitals grouped by region", as_sites="real"),
            "year": Grouping("years of discharge", as_periods="real"),
        }
        keys = {"patient": "patientunitstayid", "hospital": "hospitalid"}
        return with_named_columns(
            database, self, own, {tables[name]: (key, key) for name, key in keys.items()}
        )

    def _events(self, database: "DuckDBPyConnection", tables: dict[str, Path]) -> str:
        charted = scan(
            database, tables["nurseCharting"], _CHART, self.spelling, ("name", [*_CHART_NAMES, "value"])
        )
        labs = scan(database, tables["lab"], _LAB, self.spelling, ("name", _LAB_NAMES))
        features = " ".join(
            f"WHEN name IN {listed(names)} THEN {i}" for i, (_, names) in enumerate(SERIES.values())
        )
        values = " ".join(f"WHEN {index} THEN {value}" for index, (value, _) in enumerate(SERIES.values()))
        return f"""
            WITH measured AS (
                SELECT patientunitstayid, minute, number,
                    lower(CASE WHEN lower(name) = 'value' THEN heading ELSE name END) AS name
                FROM (FROM {charted} UNION ALL BY NAME FROM {labs}))
            SELECT first_stay::VARCHAR AS stay, CASE {features} END AS feature,
                (minute + minutes_into_episode) / 60 AS hour, CASE feature {values} END AS value,
                NULL::VARCHAR AS problem
            FROM measured LEFT JOIN unit_stays USING (patientunitstayid)"""


def _join_unit_stays(database: "DuckDBPyConnection", path: Path, source: Source, labelled: bool) -> None:
    """Makes `unit_stays`. A stay that begins as the last one ends is a change of ward within one episode."""
    optional = _MAY_BE_ABSENT + (() if labelled else _NOT_KNOWN_YET)
    rows = scan(database, path, _PATIENT, source.spelling, optional=optional)
    database.execute(f"CREATE TABLE patient AS FROM {rows}")
    keys = "patientunitstayid", "patienthealthsystemstayid", "uniquepid", "hospitaladmitoffset"
    require_keys(database, "patient", path, *keys, *(["hospitalid"] if labelled else []))
    status = "hospitaldischargestatus"
    odd_status = complaint(path, status, status, "is neither Alive nor Expired. Correct it")
    odd_age = complaint(path, "age", "age", "is not an age. Write a number or > 89")
    database.execute(f"""
        CREATE TABLE unit_stays AS
        WITH timed AS (
            -- Minutes from the hospital admission. Ids do not show the order of stays.
            SELECT *, -hospitaladmitoffset AS entered, entered + unitdischargeoffset AS departed,
                CASE WHEN lower({status}) = 'expired' THEN true WHEN lower({status}) = 'alive' THEN false
                    WHEN {status} NOT NULL THEN {odd_status} END AS died_in_hospital,
                lower(unitdischargestatus) = 'expired' AS died_in_unit,
                least(CASE WHEN lower({status}) = 'expired' THEN entered + hospitaldischargeoffset END,
                    CASE WHEN died_in_unit THEN departed END) AS dead_since
            FROM patient),
        marked AS (
            SELECT *, coalesce(entered > max(departed) OVER (
                PARTITION BY patienthealthsystemstayid ORDER BY entered, departed, patientunitstayid
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true) AS begins
            FROM timed),
        numbered AS (
            SELECT *, count(*) FILTER (begins) OVER (
                PARTITION BY patienthealthsystemstayid ORDER BY entered, departed, patientunitstayid
            ) AS episode
            FROM marked)
        SELECT *, min(patientunitstayid) FILTER (begins) OVER together AS first_stay,
            entered - min(entered) OVER together AS minutes_into_episode,
            max(departed) OVER together - min(entered) OVER together AS episode_minutes,
            CASE WHEN replace(age, ' ', '') = '>89' THEN 90
                WHEN age NOT NULL THEN coalesce(try_cast(age AS DOUBLE), {odd_age}) END AS years,
            min(dead_since) OVER admission - min(entered) OVER together AS minutes_to_death,
            bool_or(died_in_hospital OR died_in_unit) OVER admission AS died,
            bool_or(NOT died_in_hospital) OVER admission AS survived,
            CASE WHEN died THEN 1 WHEN survived THEN 0 END AS label
        FROM numbered
        WINDOW together AS (PARTITION BY patienthealthsystemstayid, episode),
            admission AS (PARTITION BY patienthealthsystemstayid)""")
