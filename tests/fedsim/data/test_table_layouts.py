"""Tables as hospitals keep them: a file each, without ids or headers, and with codes."""

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from fedsim.data.cohort.prepare import prepare
from fedsim.data.cohort.unlabelled import prepare_unlabelled
from fedsim.data.reading.frames import as_path
from fedsim.subgroups import group_codes, group_names, kinds


@pytest.fixture
def hospitals(files):
    folder = files(source="tables", label="y", features=["x"], sites={"by": "file"})
    for site, start in (("North", 100), ("South", 200)):
        folder.write(f"{site}.csv", [{"id": n, "x": start + n, "y": n % 2} for n in range(1, 41)])
    return folder


@pytest.mark.parametrize("settings", [{}, {"patient": "id"}, {"sites": {"by": "hospital"}, "file": "*.csv"}])
def test_a_hospital_reads_its_own_file_as_the_simulation_does(hospitals, settings, tmp_path):
    whole = hospitals.prepare(**settings)
    assert whole.description.sites == ("North", "South")
    assert whole.stays["patient"].is_unique
    np.testing.assert_array_equal(whole.samples.series.ravel() > 200, whole.stays["site"] == "South")
    (tmp_path / "own").mkdir()
    (hospitals.folder / "South.csv").rename(tmp_path / "own/export.csv")
    own = prepare(hospitals.source(**settings, path=tmp_path / "own").at_site("South"))
    south = whole.stays["site"] == "South"
    assert own.stays["split"].tolist() == whole.stays["split"][south].tolist()
    np.testing.assert_array_equal(own.samples.series, whole.samples.series[south])


def test_one_id_at_two_hospitals_is_in_one_split_whether_or_not_it_is_one_person(hospitals):
    separate, shared = (hospitals.prepare(patient="id", shared_ids=same).stays for same in (False, True))
    assert (separate["patient"].nunique(), shared["patient"].nunique()) == (80, 40)
    assert separate["split"].equals(shared["split"])
    assert set(shared.groupby("patient")["split"].nunique()) == {1}


def test_dataframes_by_name_are_files(hospitals):
    frames = {site: pd.read_csv(hospitals.folder / f"{site}.csv") for site in ("North", "South")}
    listed = {"file": ["North.csv", "South.csv"]}
    with as_path(frames) as path:
        assert hospitals.prepare(path=path, **listed).description == hospitals.prepare().description


def test_each_hospital_keeps_its_own_spelling_and_may_lack_an_optional_column(hospitals):
    (hospitals.folder / "West.csv").write_text("Y;w;X\nyes;1,5;1,250\nno;2;3,000\n")
    assert "North.csv, line 1: no column w" in hospitals.refusal(features=["x", "w"])
    cohort = hospitals.prepare(features={"x": {}, "w": {"optional": True}})
    values = cohort.samples.series[:, 0]
    assert values[cohort.stays["site"] == "West"].tolist() == [[1.25, 1.5], [3, 2]]
    assert np.isnan(values[cohort.stays["site"] != "West", 1]).all()


def test_a_folder_per_hospital_holds_its_long_table_too(files, values_of):
    long = {"file": "labs.csv", "name": "test", "value": "result"}
    folder = files(
        source="tables", file="*/visits.csv", patient="id", label="y", features=["x"], measurements=long
    )
    for site, result in (("A", 1), ("B", 2)):
        folder.write(f"{site}/visits.csv", [{"id": 1, "y": 0}])
        folder.write(f"{site}/labs.csv", [{"id": 1, "test": "x", "result": result}])
    cohort = folder.prepare()
    assert [values_of(cohort, stay, "x") for stay in ("A/1", "B/1")] == [{0: 1}, {0: 2}]


def test_without_an_id_a_row_is_its_number_however_large_the_file(files):
    folder = files(source="tables", label="y", features=["x"])
    rows = pd.DataFrame({"x": range(1, 150_001), "y": 0})
    rows.to_parquet(folder.folder / "t.parquet", row_group_size=10_000)
    new = prepare_unlabelled(folder.source(), table_schema(folder))
    np.testing.assert_array_equal(new.stays["stay"].astype(int), new.samples.series.ravel())


def table_schema(folder):
    with as_path(pd.DataFrame({"x": [1], "y": 0})) as path:
        return folder.prepare(path=path).description.features


def test_a_table_without_a_header_is_read_by_the_listed_columns(table):
    folder = table("\n1,63.0,0\n2,?,1\n3,41.0,1\n", columns=["id", "x", "y"])
    np.testing.assert_array_equal(folder.prepare().samples.series.ravel(), [63, np.nan, 41])
    assert "list its columns in data.columns" in folder.refusal(columns=[])
    assert "3 cells where data.columns lists 4" in folder.refusal(columns=["id", "x", "y", "z"])
    assert len(table("id,x,y\n1,63,0", columns=["id", "x", "y"]).prepare().stays) == 1


def test_keep_by_exclusion_and_bounds_and_a_label_by_threshold(table):
    rows = "id,x,ward,age,days\n1,1,ICU,50,7\n2,1,,18,7.5\n3,1,Day case,50,9\n"
    rows += "4,1,ICU,17,9\n5,1,ICU,,9\n6,1,ICU,50,-1"
    keep = {"ward": {"other_than": "day case"}, "age": {"at_least": 18}}
    folder = table(rows, keep=keep, label={"column": "days", "above": 7}, missing=[-1])
    cohort = folder.prepare()
    steps = ("ward is day case", 5), ("age is not at least 18", 3), ("no label", 2)
    assert (cohort.description.funnel[1:], list(cohort.stays["label"])) == (steps, [0, 1])
    assert list(folder.prepare(label={"column": "days", "at_least": 7}).stays["label"]) == [1, 1]
    assert (
        "line 2, column days: 'week' is not a number"
        in table(rows.replace(",7\n", ",week\n"), label={"column": "days", "above": 7}).refusal()
    )


def test_subgroups_follow_any_static_category(table):
    features = {"x": {}, "payer": {"static": True, "categories": ["public", "private"]}}
    folder = table("id,x,payer,y\n1,1,private,0\n2,1,,0\n3,1,public,0", features=features)
    cohort = folder.prepare(subgroups=["Payer"])
    schema = cohort.description.features
    names = np.array(group_names(schema, kinds(schema)[-1]))
    assert names[group_codes(schema, "payer", cohort.samples.static)].tolist() == [
        "private",
        "unknown",
        "public",
    ]
    assert "x is not a static feature with categories" in folder.refusal(subgroups=["x"])


GROUPS = {
    "heart": ["390-459", "I00-I99"],
    "diabetes": [250, "E10-14"],
    "infection": "1-139",
    "drug": "metformin",
}
CODES = {
    "428.0": {"heart"},
    "4599": {"heart"},
    "460": {"other"},
    "i10": {"heart"},
    "250.83": {"diabetes"},
    "E11.9": {"diabetes"},
    "E15": {"other"},
    "38.9": {"infection"},  # 038.9, after a spreadsheet
    "8": {"infection"},
    "V58": {"other"},
    "401.9, E14": {"heart", "diabetes"},
    "I10 Z99": {"heart", "other"},
    "Metformin 500 mg": {"drug"},
    "?": set(),
}


def test_codes_in_columns_or_in_a_long_table_become_groups(files):
    folder = files(source="tables", file="visits.csv", patient="id", label="y")
    folder.write("visits.csv", [{"id": n, "y": 0, f"dx{n % 2}": code} for n, code in enumerate(CODES)])
    folder.write("codes.csv", [{"id": n, "code": code} for n, code in enumerate(CODES)] * 2)
    for place in ({"columns": ["dx0", "dx1"]}, {"file": "codes.csv", "columns": "code"}):
        cohort = folder.prepare(codes={"dx": place | {"groups": GROUPS}})
        names = np.array(
            [feature.name.removeprefix("dx: ") for feature in cohort.description.features.series]
        )
        assert [set(names[flags == 1]) for flags in cohort.samples.series[:, 0]] == list(CODES.values())
        assert not np.isnan(cohort.samples.series).any()
    with pytest.raises(ValidationError, match="'459-390' is no prefix or range"):
        folder.source(codes={"dx": {"columns": "dx0", "groups": {"heart": "459-390"}}})


def test_an_unseen_category_costs_new_patients_that_value_alone(table):
    features = {"x": {}, "smoker": {"categories": ["no", "yes"]}}
    schema = table("id,x,smoker,y\n1,1,no,0", features=features).prepare().description.features
    new = prepare_unlabelled(table("id,x,smoker\n1,5,former\n2,6,yes", features=features).source(), schema)
    np.testing.assert_array_equal(new.samples.series[:, 0], [[5, np.nan], [6, 1]])
    assert new.dropped == {"unknown category of smoker ('former')": 1}


def test_rows_of_one_visit_agree_by_meaning_and_keep_a_category_named_none(table, values_of):
    features = {
        "x": {},
        "support": {"static": True, "categories": ["None", "oxygen"]},
        "age": {"static": True},
    }
    rows = "id,test,result,support,age,y\n1,x,1,None,50,yes\n1,x,3,,50.00,1"
    cohort = table(rows, features=features, measurements={"name": "test", "value": "result"}).prepare()
    assert [values_of(cohort, 1, name) for name in features] == [{0: 2}, 0, 50]


def test_settings_stored_before_a_key_existed_do_not_differ(table):
    source = table("").source()
    stored = {key: value for key, value in source.portable().items() if key not in ("encoding", "subgroups")}
    assert (source.differences(stored), source.differences(stored | {"max_visits": 2})) == (
        [],
        ["max_visits"],
    )
