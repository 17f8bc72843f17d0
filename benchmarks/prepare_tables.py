"""Writes the built-in cohort with all of MIMIC-III's columns, and a CHARTEVENTS padded to a given length.

    python benchmarks/prepare_tables.py FOLDER ROWS PATIENTS

One row in five holds a wanted item, against one in six in the MIMIC-III demo. Padding rows of a wanted item
repeat a measurement a few minutes to four days later, so both the window and the rest of a stay grow.
"""

import sys
from pathlib import Path

import duckdb

from fedsim.data.synthetic.tables import write_tables

# What fedsim does not read, and other tools do.
MORE_COLUMNS = {
    "PATIENTS": "DOD AS DOD_HOSP, DOD AS DOD_SSN, (DOD NOT NULL)::INT AS EXPIRE_FLAG",
    "ADMISSIONS": """'EMERGENCY' AS ADMISSION_TYPE, 'EMERGENCY ROOM ADMIT' AS ADMISSION_LOCATION,
        'HOME' AS DISCHARGE_LOCATION, 'Medicare' AS INSURANCE, 'ENGL' AS LANGUAGE, NULL AS RELIGION,
        NULL AS MARITAL_STATUS, 'OTHER' AS ETHNICITY, NULL AS EDREGTIME, NULL AS EDOUTTIME,
        'SEPSIS' AS DIAGNOSIS, 1 AS HAS_CHARTEVENTS_DATA""",
    "ICUSTAYS": "",
    "DIAGNOSES_ICD": "",
    "LABEVENTS": "'units' AS VALUEUOM, NULL AS FLAG",
}


def main(folder: Path, rows: int, patients: int) -> None:
    write_tables(folder, patients, seed=0)
    database = duckdb.connect()
    database.execute("SET enable_progress_bar = false")

    def rewrite(name: str, query: str, target: str | None = None) -> None:
        path = str(folder / f"{name}.csv")
        database.execute("CREATE OR REPLACE TABLE original AS FROM read_csv(?, all_varchar = true)", [path])
        rows = database.sql(f"SELECT row_number() OVER () AS ROW_ID, * FROM ({query})")
        rows.write_csv(str(folder / f"{target or name}.csv"))

    for name, columns in MORE_COLUMNS.items():
        rewrite(name, f"SELECT *, {columns} FROM original")
    names = "SELECT DISTINCT ICD9_CODE, 'title' AS SHORT_TITLE, 'title' AS LONG_TITLE FROM original"
    rewrite("DIAGNOSES_ICD", names, "D_ICD_DIAGNOSES")
    rewrite(
        "CHARTEVENTS",
        f"""WITH copies AS (
            SELECT *, unnest(range(({rows} - rowid - 1) // (SELECT count(*) FROM original) + 1)) AS copy
            FROM original)
        SELECT SUBJECT_ID, HADM_ID, ICUSTAY_ID,
            CASE WHEN copy % 5 = 0 THEN ITEMID::INT ELSE 228000 + copy END AS ITEMID,
            copies.CHARTTIME::TIMESTAMP + to_minutes(copy * 197 % 5760) AS CHARTTIME,
            copies.CHARTTIME AS STORETIME, 17000 + copy AS CGID, VALUE, VALUENUM, 'units' AS VALUEUOM,
            0 AS WARNING, ERROR, NULL AS RESULTSTATUS, NULL AS STOPPED
        FROM copies""",
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
