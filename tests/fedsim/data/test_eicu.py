import numpy as np
from pytest import approx

from fedsim.data.cohort.unlabelled import prepare_unlabelled
from tests.fedsim.data.source_files import unit_stay


def test_contiguous_unit_stays_are_one_stay_whatever_their_ids(eicu, values_of):
    admission = {"patienthealthsystemstayid": 1, "uniquepid": "002-1", "hospitaldischargestatus": "Expired"}
    stays = [
        unit_stay(3, entered=10, minutes=1_200, **admission),
        unit_stay(2, entered=1_210, minutes=1_800, **admission),
        unit_stay(1, entered=9_000, **admission),
    ]
    cohort = eicu(stays).prepare()
    assert cohort.stays[["stay", "label"]].values.tolist() == [["3", 1]]
    assert values_of(cohort, 3, "heart rate") == {0: 80, 20: 80}
    assert [left for _, left in cohort.description.funnel][:3] == [3, 2, 1]


def test_units_are_resolved_by_range_and_the_rest_is_counted(eicu, values_of):
    charted = [(1, 60 * hour, "Temperature", "Temperature (F)", v) for hour, v in enumerate([37, 100.4, 560])]
    charted += [(1, 0, "MAP (mmHg)", "Value", 71), (1, 0, "Pain Present", "Value", "Yes")]
    labs = [(1, 60 * hour, "FiO2", value) for hour, value in enumerate([1, 100, 1000, 40])]
    cohort = eicu([unit_stay(1)], charted, [*labs, (1, -5, "pH", 7.3), (1, 5, "glucose - CSF", 60)]).prepare()
    assert values_of(cohort, 1, "temperature") == approx({0: 37, 1: 38})
    assert values_of(cohort, 1, "FiO2") == approx({0: 1, 1: 1, 3: 0.4})
    assert values_of(cohort, 1, "mean pressure") == {0: 71}
    assert values_of(cohort, 1, "glucose") == {}
    reasons = "impossible temperature", "impossible FiO2", "outside the first 48 hours"
    assert cohort.description.dropped == dict.fromkeys(reasons, 1)


def test_no_age_or_outcome_is_guessed(eicu, values_of):
    stays = [unit_stay(1, age="> 89"), unit_stay(2, age=""), unit_stay(3, hospitaldischargestatus="")]
    cohort = eicu(stays).prepare()
    assert list(cohort.stays["stay"]) == ["1"]
    assert values_of(cohort, 1, "age") == 90
    odd = eicu([unit_stay(1, hospitaldischargestatus="Dead")]).refusal()
    assert "patient.csv, line 2, column hospitaldischargestatus: 'Dead'" in odd


def test_a_sex_that_is_not_read_is_counted(eicu):
    cohort = eicu([unit_stay(1, gender="M"), unit_stay(2, gender="Other"), unit_stay(3, gender="")]).prepare()
    np.testing.assert_array_equal(cohort.samples.static[:, 1], [1, np.nan, np.nan])
    assert cohort.description.dropped == {"unknown category of sex": 1}


def test_small_hospitals_are_grouped_by_region_and_patients_are_not_split(eicu):
    hospitals = [1] * 40 + [2] * 5 + [3] * 5 + [4]
    stays = [unit_stay(n, hospitalid=at, uniquepid=f"002-{n % 17}") for n, at in enumerate(hospitals, 1)]
    cohort = eicu(stays).prepare(min_hospital_stays=40, periods={"by": "year"})
    assert cohort.stays["site"].value_counts().to_dict() == {
        "hospital-1": 40,
        "West": 10,
        "unknown-region": 1,
    }
    assert cohort.stays.groupby("patient")["split"].nunique().max() == 1 < cohort.stays["split"].nunique()
    assert (cohort.description.provenance.sites, cohort.description.provenance.periods) == ("real", "real")


def test_new_patients_need_no_outcome_and_no_hospital(eicu):
    cohort = eicu([unit_stay(1)]).prepare()
    unknown = "hospitalid", "hospitaldischargeyear", "hospitaldischargestatus"
    folder = eicu([{name: cell for name, cell in unit_stay(1).items() if name not in unknown}])
    (folder.folder / "hospital.csv").unlink()
    new = prepare_unlabelled(folder.source(), cohort.description.features)
    assert new.samples.series.tobytes() == cohort.samples.series.tobytes()
