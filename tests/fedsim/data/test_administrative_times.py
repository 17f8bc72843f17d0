"""Labels and cohorts where the clerks' times disagree with what happened."""

import pytest

from fedsim.data.cohort.unlabelled import prepare_unlabelled
from tests.fedsim.data.source_files import at, unit_stay


@pytest.fixture(params=["mimic3", "mimic4"])
def mimic(request):
    """An admission begins 2 hours before its ICU stay, and ends 24 hours after it."""
    return request.getfixturevalue(request.param)


def test_a_flagged_death_is_a_death_whenever_it_is_dated(mimic, column_of):
    mimic.stay(1, hospital_expire_flag=1, deathtime=at(150), dod=at(132))
    mimic.stay(2, hospital_expire_flag=1)
    mimic.stay(3, deathtime=at(150))
    mimic.stay(4, dod=at(500))
    assert column_of(mimic.save().prepare(), "label") == {"1": 1, "2": 1, "3": 1, "4": 0}


def test_nobody_already_dead_is_in_the_cohort_or_gets_a_risk(mimic):
    dead = {"hospital_expire_flag": 1}
    mimic.stay(1, deathtime=at(47), **dead)
    mimic.stay(2, deathtime=at(48), **dead)
    mimic.stay(3, dischtime=at(30), **dead)
    mimic.stay(4, dod=at(12))  # the second day, which is over at hour 36
    mimic.stay(5)
    mimic.admit(50, patient=5, start=-900, deathtime=at(-800), **dead)
    mimic.stay(6, deathtime=at(48.1), **dead)
    mimic.stay(7, dischtime=at(36), deathtime=at(55), dod=at(36), **dead)  # discharged at a date's midnight
    cohort = mimic.save().prepare()
    assert cohort.stays[["stay", "label"]].values.tolist() == [["6", 1], ["7", 1]]
    assert ("dead by hour 48", 2) in cohort.description.funnel
    assert list(prepare_unlabelled(mimic.source(), cohort.description.features).stays["stay"]) == ["6", "7"]


def test_admissions_without_a_break_are_one_time_in_hospital(mimic, column_of, values_of):
    def goes_on(stay, hour, **cells):
        mimic.admit(10 * stay, patient=stay, admittime=at(hour), dischtime=at(900), **cells)

    for stay in (1, 2):  # the ICU stay outlasts the first admission
        mimic.stay(stay, dischtime=at(20))
        goes_on(stay, 26)
    mimic.admit(21, patient=2, start=900 + 29 * 24)
    for stay, gap in ((3, 0.1), (4, 2), (5, 0.1)):
        mimic.stay(stay)
        goes_on(stay, 124 + gap, hospital_expire_flag=int(stay == 5))
    mimic.chart(1, 211, 30, 90, hadm_id=10)
    mimic.lab(10, 50931, 31, 120)
    mimic.chart(1, 211, 32, 99, hadm_id=2)  # another patient's admission
    cohort = mimic.save().prepare(task="readmission")
    assert column_of(cohort, "label") == {"1": 0, "2": 1, "3": 0, "4": 1}
    assert [values_of(cohort, 1, name) for name in ("heart rate", "glucose")] == [{0: 80, 30: 90}, {31: 120}]
    assert column_of(mimic.prepare(), "label") == {"1": 0, "2": 0, "3": 0, "4": 0, "5": 1}


def test_eicu_goes_by_the_earliest_record_of_a_death(eicu, column_of):
    def stay(number, hospital, unit="Alive", minute=9_000, **cells):
        ends = {"hospitaldischargeoffset": minute, "unitdischargestatus": unit}
        return unit_stay(number, entered=500, hospitaldischargestatus=hospital, **ends, **cells)

    stays = [stay(1, "Expired", minute=2_880), stay(2, "Expired", minute=2_881), stay(3, "Alive")]
    stays += [stay(4, "", "Expired"), stay(5, "Alive", "Expired"), stay(6, "Expired", "Expired", minutes=900)]
    stays += [stay(7, "Expired", patienthealthsystemstayid=6, uniquepid="002-6")]
    stays[-1]["hospitaladmitoffset"] = -1_400  # a bed that was still booked
    cohort = eicu(stays).prepare()
    assert column_of(cohort, "label") == {"2": 1, "3": 0, "4": 1}
    contradictory = ("recorded both as dead and as discharged alive", 3)
    assert {("dead by hour 48", 4), contradictory} < set(cohort.description.funnel)


@pytest.mark.parametrize(("group", "last"), [("2014 - 2016", "2017-2019"), ("2020 - 2022", "2020-2022")])
def test_mimic4_has_no_band_outside_its_release(mimic4, column_of, group, last):
    mimic4.stay(1, start=2 * 8766, anchor_year_group="2017 - 2019")
    mimic4.stay(2, start=5 * 8766, anchor_year_group=group)
    mimic4.stay(3, start=-2 * 8766, anchor_year_group="2008 - 2010")
    bands = column_of(mimic4.save().prepare(periods={"by": "band"}), "period")
    assert bands == {"1": last, "2": last, "3": "2008-2010"}
