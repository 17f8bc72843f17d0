import re

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from pytest import approx

from fedsim.core.errors import FedsimError
from fedsim.data.cohort.unlabelled import prepare_unlabelled

SERIES = "weight", "pulse", "smoker"


def number(cell):
    return {"": np.nan, "no": 0, "yes": 1}.get(cell, cell)


def test_a_sample_holds_the_earlier_visits_to_the_same_site_and_no_others(clinic):
    cohort = clinic.prepare(max_visits=3, earlier_diagnoses=True)
    assert cohort.description.features.series[-1].name == "previous diagnosis"
    assert len(cohort.stays) == len(clinic.rows)
    assert set(cohort.samples.lengths) == {1, 2, 3}
    positions = {stay: position for position, stay in enumerate(cohort.stays["stay"])}
    for visit in clinic.rows:
        record = [
            row for row in clinic.rows if (row["id"], row["hospital"]) == (visit["id"], visit["hospital"])
        ]
        history = sorted((row for row in record if row["seen"] <= visit["seen"]), key=lambda row: row["seen"])
        before = [np.nan, *(row["ill"] for row in history)]
        steps = [[*(number(row[name]) for name in SERIES), before[n]] for n, row in enumerate(history)][-3:]
        position = positions[f"{visit['id']}/{visit['seen']}"]
        sample, stay = cohort.samples.take([position]), cohort.stays.iloc[position]
        padding = [[np.nan] * 4] * (3 - len(steps))
        np.testing.assert_array_equal(sample.series[0], np.float32(steps + padding))
        days = [(row["seen"] - history[-3:][0]["seen"]).days for row in history[-3:]]
        assert sample.times[0, : sample.lengths[0]].tolist() == days
        assert (stay["label"], stay["site"]) == (visit["ill"], visit["hospital"])
        assert (stay["period"], sample.static[0, 0]) == (str(visit["seen"].year), visit["age"])


def test_of_two_visits_at_one_time_neither_sees_the_other(table, values_of):
    rows = "visit,id,day,x,y\na,1,0,1,0\nb,1,5,2,1\nc,1,5,3,1\n"
    cohort = table(rows, visit="visit", time="day", earlier_diagnoses=True).prepare()
    assert [values_of(cohort, visit, "x") for visit in "bc"] == [{0: 1, 1: 2}, {0: 1, 1: 3}]
    assert [values_of(cohort, visit, "previous diagnosis") for visit in "bc"] == [{1: 0}, {1: 0}]


def test_periods_order_visits_without_a_date_and_no_sample_holds_a_later_period(table, values_of):
    rows = "id,wave,day,x,y\n1,wave 10,1,10,0\n1,wave 2,2,2,0\n"
    assert values_of(table(rows, periods={"by": "wave"}).prepare(), "1/wave 10", "x") == {0: 2, 1: 10}
    assert values_of(table(rows, periods={"by": "wave"}, time="day").prepare(), "1/2", "x") == {0: 2}


def test_long_tables_and_parquet_give_the_same_cohort(clinic):
    expected = clinic.prepare().description.fingerprint
    frame = pd.read_csv(clinic.folder / "visits.csv", dtype={"id": str}, parse_dates=["seen"])
    frame.assign(ill=frame["ill"] == 1).to_parquet(clinic.folder / "visits.parquet")
    assert clinic.prepare(file="visits.parquet").description.fingerprint == expected
    long = frame.melt([name for name in frame if name not in SERIES], var_name="test", value_name="result")
    long.to_csv(clinic.folder / "long.tsv", sep="\t", index=False)
    columns = {"name": "test", "value": "result"}
    assert clinic.prepare(file="long.tsv", measurements=columns).description.fingerprint == expected
    long[["id", "seen", "test", "result"]].to_csv(clinic.folder / "results.csv.gz", index=False)
    separate = {"path": clinic.folder / "visits.csv", "measurements": columns | {"file": "results.csv.gz"}}
    assert clinic.prepare(**separate).description.fingerprint == expected


def test_a_long_table_in_hourly_steps(table, values_of):
    rows = """visit,id,taken,name,value,y
a,1,2020-01-01 10:00,x,1e-9,
a,1,2020-01-01 10:30,X,3e-9,1
a,1,2020-01-01 11:30,x,5,
a,1,2020-01-01 14:00,x,6,
a,1,2020-01-01 11:00,z,text,
"""
    columns = {"name": "name", "value": "value", "date": "taken"}
    cohort = table(rows, visit="visit", date="taken", measurements=columns, hours=3).prepare()
    assert values_of(cohort, "a", "x") == approx({0: 2e-9, 1: 5}, abs=0, rel=1e-6)
    assert list(cohort.stays["label"]) == [1]
    undeclared = "a name that data.features does not list"
    assert cohort.description.dropped == {undeclared: 1, "outside the first 3 hours": 1}
    disagreeing = table(rows.replace("x,5,", "x,5,0"), visit="visit", date="taken", measurements=columns)
    assert "the rows of visit a disagree on y ('0', '1')" in disagreeing.refusal()


def respelled_dates(form):
    return lambda text: re.sub(r"\d{4}-\d\d-\d\d", lambda day: pd.Timestamp(day[0]).strftime(form), text)


SAVED_AS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "a byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "mixed line ends and blank rows": lambda text: text.replace("\n", "\r\n  \n,,\n\n,,,,,,,\n", 9),
    "a title and header case": lambda text: "Export of May\n\n" + text[:50].upper() + text[50:],
    "NA spellings": lambda text: (
        text.replace(",,", ",NA,", 20).replace(",,", ",.,", 20).replace(",,", ",null,")
    ),
    "quotes and spaces": lambda text: re.sub(r"[^,\n]+", lambda cell: f'" {cell[0]} "', text),
    "other words for yes and no": lambda text: text.replace("yes", "TRUE").replace(",0\n", ",No\n"),
    "whole numbers with a point": lambda text: text.replace(",1\n", ",1.0\n"),
    "day first": respelled_dates("%d/%m/%Y"),
    "month first": respelled_dates("%m/%d/%Y %I:%M %p"),
    "dotted dates": respelled_dates("%d.%m.%Y"),
    "month names": respelled_dates("%d %b %Y"),
}


def test_files_as_people_save_them_give_the_same_cohort(clinic):
    expected = clinic.prepare().description
    for name, change in SAVED_AS.items():
        clinic.write("visits.csv", clinic.rows)
        clinic.edit("visits.csv", change)
        assert clinic.prepare().description == expected, name


def test_ids_keep_their_zeros_and_losing_them_moves_no_patient(clinic):
    padded = clinic.prepare()
    clinic.edit("visits.csv", lambda text: re.sub(r"\n0+", "\n", text))
    bare = clinic.prepare()
    assert (padded.stays["patient"][0], bare.stays["patient"][0]) == ("0001", "1")
    assert list(padded.stays["split"]) == list(bare.stays["split"])


@pytest.mark.parametrize(
    ("cells", "spelling", "expected"),
    [
        (["1,234", "5"], {"decimal": "comma"}, [1.234, 5]),
        (["1,234", "5"], {"decimal": "point"}, [1234, 5]),
        (["1.234", "5,5", "1.234,5", "1 234,5", "7,385"], {}, [1234, 5.5, 1234.5, 1234.5, 7.385]),
        (["1,234", "5.5", "1,234,567", "-0.5", "7.385"], {}, [1234, 5.5, 1234567, -0.5, 7.385]),
    ],
)
def test_a_file_or_the_scenario_settles_what_a_comma_means(table, cells, spelling, expected):
    rows = "id;x;y\n" + "".join(f"{n};{cell};0\n" for n, cell in enumerate(cells, 1))
    assert table(rows).prepare(spelling=spelling).samples.series.ravel().tolist() == approx(expected)


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("id;x;y\n1;1,234;0", {}, "line 2, column x: '1,234' may hold a decimal or a thousands mark"),
        ("id;x;y\n1;1,234,5;0", {"spelling": {"decimal": "point"}}, "'1,234,5' is not a number"),
        ("id;x;y\n1;1.234;0", {}, "Set data.spelling.decimal"),
        ("id,x,y,d\n1,1,0,01/02/2020", {"date": "d"}, "line 2, column d: '01/02/2020' has no certain order"),
        ("id,x,y,d\n1,1,0,01/02/03", {"date": "d"}, "'01/02/03' is not a full date"),
        ("id,x,y,d\n1,1,0,2150-01-01", {"date": "d", "periods": {"by": "year"}}, "Shifted dates"),
        ("id,x,y\n1,1,0\n\n2,1,maybe", {}, "line 4, column y: 'maybe' is not a label"),
        ("id,x,y\n1,1,1\n2,1,2", {}, "'2' is not a label"),
        ("id,x,y\n1,<0.1,0", {}, "line 2, column x: '<0.1' is not a number"),
        (
            "id,x,y\n1,c,0",
            {"features": {"x": {"categories": ["a", "b"]}}},
            "'c' is not a category of x (a, b)",
        ),
        ("id,x,y\n007,1,0\n7,1,0", {}, "007 and 7 differ only in leading zeros"),
        ("id,x,y\n1.23E+15,1,0", {}, "1.23E+15 is rounded"),
        ("id,x,y\n1,1,0\n1,2,0", {}, "id 1 has more than one row"),
        ("id,x,y\n,1,0", {}, "a row has no id"),
        ("id,x,y\n \n1,1,5,0", {}, "/data/table.csv, line 3: 4 cells where the header has 3"),
        ("id,x,x,y\n1,1,1,0", {}, "two columns are named x"),
        ("id,X,x_,y\n1,1,1,0", {"features": ["x", "Y"]}, "y and Y are one column. That is the label"),
        ("id,x,y\n1,1,", {}, "No stay is left (1 in the files; 1 no label)"),
        ("", {}, "table.csv is empty"),
        ("id,x,y,s\n1,1,0,Leeds\n2,1,0,LEEDS", {"sites": {"by": "s"}}, "both 'LEEDS' and 'Leeds'"),
        ("id,x,y,s\n1,1,0,", {"sites": {"by": "s"}}, "Stay 1 has no s"),
        ("id,x,y,s\n1,1,0,\x1b[31mA", {"sites": {"by": "s"}}, "control character"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(table, text, settings, message):
    assert message in table(text, **settings).refusal()


def test_the_scenario_settles_the_order_of_day_and_month(table):
    folder = table("id,x,y,d\n1,1,0,01/02/2020", date="d", periods={"by": "month"})
    assert folder.prepare(spelling={"dates": "day-first"}).description.periods == ("2020-02",)
    assert folder.prepare(spelling={"dates": "month-first"}).description.periods == ("2020-01",)


def test_no_row_or_cell_is_dropped_uncounted(table):
    rows = (
        "id,x,age,y,adult\n1,<0.1,old,dead,1\n2,-999,50,alive,1\n3,900,5,alive,1\n4,1,5,NA,1\n5,1,5,dead,0\n"
    )
    features = {"x": {"possible": [0, 100]}, "age": {"static": True}}
    label = {"column": "y", "positive": "Dead", "negative": "Alive"}
    folder = table(rows, features=features, label=label, keep={"adult": True}, missing=[-999])
    cohort = folder.prepare(drop_unreadable=True)
    assert cohort.description.funnel == (("in the files", 5), ("adult is not yes", 4), ("no label", 3))
    assert list(cohort.stays["label"]) == [1, 0, 0]
    assert np.isnan(cohort.samples.series).all()
    reasons = "impossible x", "unreadable x", "unreadable age", "not in a stay of the cohort"
    assert cohort.description.dropped == dict(zip(reasons, (1, 1, 1, 2), strict=True))


def test_junk_in_a_row_that_is_left_out_does_no_harm(table):
    cohort = table("id,x,y,state\n1,1,0,final\n2,soon,pending,draft\n", keep={"state": "final"}).prepare()
    assert list(cohort.stays["stay"]) == ["1"]


def test_a_users_names_are_only_ever_text(files, values_of):
    odd = 'it\'s "x"); DROP TABLE stays; -- [b]{0}'
    folder = files(source="tables", patient="label", label="stay", sites={"by": "time"}, keep={odd: odd})
    path = folder.write("a [1]*'s.csv", [{"label": odd, "stay": 1, "time": odd, odd: odd}])
    cohort = folder.prepare(path=path, features={odd: {"categories": ["other", odd]}})
    assert cohort.description.sites == (odd,)
    assert values_of(cohort, odd, odd) == {0: 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": ["x", "y"]}, "y is the label"),
        ({"features": []}, "name at least one feature"),
        ({"features": {"x": {"categories": {"a": "1", "b": "1"}}}}, "stands for two categories"),
        ({"features": {"x": {"possible": [2, 1]}}}, "wrong way round"),
        ({"hours": 24}, "hourly steps need"),
    ],
)
def test_settings_that_cannot_work_are_refused(table, settings, message):
    with pytest.raises(ValidationError, match=message):
        table("", **settings).source()


def test_new_patients_get_the_samples_of_training(clinic):
    cohort = clinic.prepare()
    schema = cohort.description.features
    clinic.write(
        "visits.csv", [{"note": "new"} | {k: v for k, v in row.items() if k != "ill"} for row in clinic.rows]
    )
    saved = clinic.source(extra_missingness=0.5, periods={"by": "year", "order": ["1999"]}).model_dump(
        mode="json"
    )
    new = prepare_unlabelled(clinic.source(**saved), schema)
    assert new.stays.equals(cohort.stays[["stay", "patient"]])
    np.testing.assert_equal(new.samples.arrays(), cohort.samples.arrays())
    assert new.unused == ("note",)
    with pytest.raises(FedsimError, match="The model needs pulse, smoker, which this source lacks"):
        prepare_unlabelled(clinic.source(features=["weight"]), schema)
    clinic.edit("visits.csv", lambda text: text.replace("hospital", "place"))
    assert len(prepare_unlabelled(clinic.source(), schema).stays) == len(cohort.stays)
    clinic.edit("visits.csv", lambda text: text.replace("pulse", "puls"))
    with pytest.raises(FedsimError, match=r"no column pulse\. Is it spelled 'puls'"):
        prepare_unlabelled(clinic.source(), schema)
