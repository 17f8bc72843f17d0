"""The International Stroke Trial's reader."""

from collections import Counter

import numpy as np
import pytest

from fedsim.data.cohort.prepare import prepare
from fedsim.data.cohort.unlabelled import prepare_unlabelled

TABLE = "IST_corrected.csv"


def replace_bytes(ist, old, new):
    path = ist.folder / TABLE
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))


def test_labels_years_and_codes(ist, column_of, values_of):
    assert b"pa\x9f" in (ist.folder / TABLE).read_bytes()
    cohort = ist.prepare(periods={"by": "year"})
    labels = {"7-1": 1, "8-1": 0, "7-2": 0, "8-2": 0, "7-4": 1, "8-4": 0, "7-5": 0, "8-5": 0}
    assert column_of(cohort, "label") == labels
    assert cohort.description.funnel == (("in the files", 12), ("no outcome at six months", 8))
    assert [column_of(cohort, "period")[stay] for stay in ("8-2", "7-4")] == ["1991", "1996"]
    doses = [values_of(cohort, stay, "heparin allocated")[0] for stay in ("7-1", "8-1", "7-2", "8-2")]
    assert doses == [0, 1, 2, 2]
    assert values_of(cohort, "7-1", "atrial fibrillation") == {}


def test_a_file_saved_again_gives_the_same_cohort(ist):
    before = ist.prepare(periods={"by": "year"}).description.fingerprint
    text = (ist.folder / TABLE).read_text(encoding="cp1250").replace(",", ";").replace("sty-96", "1996-01-01")
    path = ist.folder / "saved.csv"
    path.write_text(text.lower().replace(";150;", ";150,0;") + ";;\n", encoding="utf-8-sig", newline="\r\n")
    assert ist.prepare(path=path, periods={"by": "year"}).description.fingerprint == before


def test_one_hospitals_rows_keep_their_ids_and_splits(ist):
    stays = ist.prepare().stays
    path = ist.folder / TABLE
    path.write_bytes(b"\n".join(row for row in path.read_bytes().split(b"\n") if not row.startswith(b"7,")))
    assert ist.prepare().stays.equals(stays[stays["site"] == "hospital-8"].reset_index(drop=True))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"TACS", b"TAKS", "line 2, column STYPE: 'TAKS' is not one of LACS"),
        (b",150,", b",high,", "line 2, column RSBP: 'high' is not a number"),
        (b"sty-96", b"sty", "line 6, column RDATE"),
        (b"-91,2", b"-91,7", "line 3, column OCCODE"),
        (b"-91,2", b"-91", "line 3: 25 cells where the header has 26"),
        (b"OCCODE", b"X", "no column OCCODE"),
    ],
)
def test_faults_are_named(ist, old, new, message):
    replace_bytes(ist, old, new)
    assert message in ist.refusal()


def test_new_patients_need_no_outcome_and_lose_only_an_unknown_code(ist):
    schema = ist.prepare().description.features
    for old, new in ((b"OCCODE", b"X"), (b"HOSPNUM", b"Y"), (b"TACS", b"TAKS")):
        replace_bytes(ist, old, new)
    new = prepare_unlabelled(ist.source(), schema)
    assert list(new.stays["stay"]) == [str(row) for row in range(1, 13)]
    assert new.dropped == {"unknown category of stroke syndrome": 1}


def test_the_real_trial(real_data, bundled, raw_rows):
    cohort = prepare(bundled("ist_hospitals", real_data / "ist"))
    rows = [row for row in raw_rows(real_data / "ist" / TABLE) if row["OCCODE"] not in "09"]
    stays, schema = cohort.stays, cohort.description.features
    assert (len(stays), stays["label"].sum()) == (19_285, 4_241)
    assert cohort.description.periods == tuple(map(str, range(1991, 1997)))
    names = [feature.name for feature in schema.features]
    values = np.column_stack([cohort.samples.series[:, 0], cohort.samples.static])
    age, pressure, drowsy = (values[:, names.index(n)] for n in ("age", "systolic pressure", "consciousness"))
    found = zip(stays["site"], stays["period"], stays["label"], age, pressure, drowsy == 1, strict=True)
    assert Counter(found) == Counter(
        (
            *(f"hospital-{row['HOSPNUM']}", f"19{row['RDATE'][-2:]}", row["OCCODE"] == "1"),
            *(float(row["AGE"]), float(row["RSBP"]), row["RCONSC"] == "D"),
        )
        for row in rows
    )
    columns = list(rows[0])
    baseline = [*columns[columns.index("RDELAY") : columns.index("STYPE") + 1], "RXASP", "RXHEP"]
    assert len(names) == len(baseline)
    assert np.isnan(values).sum() == sum(row[column] == "" for row in rows for column in baseline)
