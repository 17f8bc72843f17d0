import gzip
import re
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from pytest import approx


def test_the_funnel_gives_each_stay_one_reason(mimic3):
    mimic3.stay(1)
    mimic3.stay(2, last_careunit="SICU")
    mimic3.stay(3, last_wardid=2)
    mimic3.stay(4, admission=4)
    mimic3.stay(5, patient=4, admission=4, start=200)
    mimic3.stay(6, dob="2133-03-01")
    mimic3.stay(7, hours=47.9)
    mimic3.stay(8, outtime="")
    mimic3.stay(9, pulse=None)
    mimic3.stay(10, hours=48)
    mimic3.stay(11)
    del mimic3.patients[11]
    cohort = mimic3.save().prepare()
    assert list(cohort.stays["stay"]) == ["1", "10"]
    assert [left for _, left in cohort.description.funnel] == [11, 10, 8, 6, 5, 3, 3, 2]


def test_only_a_death_within_the_admission_counts(mimic3, column_of):
    mimic3.stay(1, deathtime=mimic3.at(124))
    mimic3.stay(2, dod=mimic3.at(108))
    mimic3.stay(3, dod=mimic3.at(132))
    mimic3.stay(4)
    assert column_of(mimic3.save().prepare(), "label") == {"1": 1, "2": 1, "3": 0, "4": 0}


def test_units_follow_the_item_and_the_magnitude_not_the_unit_text(mimic3, values_of):
    charted = {
        "temperature": ([(678, 98.6), (676, 100.4), (678, 36.5)], [37, 38, 36.5]),
        "FiO2": ([(190, 0.4), (223835, 50), (223835, 1)], [0.4, 0.5, 1]),
        "oxygen saturation": ([(646, 0.97), (646, 95)], [97, 95]),
        "weight": ([(763, 70), (3581, 154), (3582, 160)], [70, 69.8532, 4.53592]),
        "height": ([(920, 70), (226730, 170)], [177.8, 170]),
        "systolic pressure": ([(455, "120/80")], [120]),
        "diastolic pressure": ([(8441, "120/80")], [80]),
        "capillary refill": ([(115, "Normal <3 secs"), (115, "Abnormal >3 secs")], [0, 1]),
    }
    mimic3.stay(1)
    for readings, _ in charted.values():
        for hour, (item, value) in enumerate(readings):
            mimic3.chart(1, item, hour, value)
    cohort = mimic3.save().prepare()
    for name, (_, expected) in charted.items():
        assert values_of(cohort, 1, name) == approx(dict(enumerate(expected)), rel=1e-5), name


def test_every_dropped_measurement_is_counted(mimic3, values_of):
    mimic3.stay(1, pulse=None)
    mimic3.stay(2, hours=5)
    for hour, value in [
        (0, 60),
        (0.9, 70),
        (1, 380),
        (2, 2222221.7),
        (3, "see note"),
        (-1, 1),
        (48, 90),
        (49, 1),
    ]:
        mimic3.chart(1, 211, hour, value)
    mimic3.chart(1, 211, 4, 99, error=1)
    mimic3.chart(1, 211, 5, 75, icustay_id="")
    mimic3.chart(1, 211, 6, 99, charttime="")
    mimic3.lab("", 50931, 1, 100)
    mimic3.lab(1, 50931, 1, 120)
    mimic3.lab(1, 51478, 2, 1000)  # glucose in urine
    cohort = mimic3.save().prepare()
    assert values_of(cohort, 1, "heart rate") == {0: 65, 1: 350, 5: 75, 47: 90}
    assert values_of(cohort, 1, "glucose") == {1: 120}
    assert cohort.description.dropped == {
        "impossible heart rate": 1,
        "marked as an error": 1,
        "no admission": 1,
        "no time": 1,
        "no usable value": 1,
        "not in a stay of the cohort": 1,
        "outside the first 48 hours": 2,
    }


def test_the_window_does_not_depend_on_the_outcome(mimic3):
    mimic3.stay(1, deathtime=mimic3.at(50), hours=50)
    mimic3.stay(2)
    for stay in (1, 2):
        mimic3.chart(stay, 211, 47.5, 120)
        mimic3.chart(stay, 211, 49, 0)
    cohort = mimic3.save().prepare()
    assert list(cohort.stays["label"]) == [1, 0]
    np.testing.assert_array_equal(*cohort.samples.series)


def test_a_masked_age_of_300_is_capped(mimic3, values_of):
    mimic3.stay(1, dob="1850-03-01", gender="M")
    mimic3.stay(2)
    cohort = mimic3.save().prepare()
    assert [values_of(cohort, stay, "age") for stay in (1, 2)] == approx([90, 60], abs=0.01)
    assert [values_of(cohort, stay, "sex") for stay in (1, 2)] == [1, 0]


def test_the_order_of_rows_the_case_of_headers_and_gzip_change_nothing(mimic3):
    random = np.random.default_rng(0)
    mimic3.stay(1)
    for hour, value in random.uniform([0, 40], [3, 140], (300, 2)).tolist():
        mimic3.chart(1, 211, round(hour), value)
        mimic3.chart(1, 115, round(hour), "Brisk" if value < 90 else "Delayed")
    expected = mimic3.save().prepare().description.fingerprint
    random.shuffle(mimic3.charted)
    for path in list(mimic3.save().folder.iterdir()):
        header, rows = path.read_text().split("\n", 1)
        path.with_suffix(".csv.gz").write_bytes(gzip.compress(f"{header.upper()}\n{rows}".encode()))
        path.unlink()
    assert mimic3.prepare().description.fingerprint == expected


def test_times_with_offsets_are_the_same_moments_and_bare_dates_are_refused(mimic4):
    random = np.random.default_rng(0)
    mimic4.stay(1)
    for minute in random.integers(-200, 3_100, 50).tolist():
        mimic4.chart(1, 211, minute / 60, 60 + minute % 40)
    expected = mimic4.save().prepare().description.fingerprint
    for row in (*mimic4.charted, *mimic4.stays, *mimic4.admissions.values()):
        for name, cell in row.items():
            if isinstance(cell, datetime):
                zone = timezone(timedelta(minutes=30 * int(random.integers(-20, 20))))
                row[name] = cell.replace(tzinfo=UTC).astimezone(zone)
    assert mimic4.save().prepare().description.fingerprint == expected
    mimic4.charted = [row | {"charttime": row["charttime"].date()} for row in mimic4.charted]
    assert re.search("CHARTEVENTS.csv.* charttime.* has no time of day", mimic4.save().refusal())


def test_years_are_dealt_within_the_real_eras_and_called_simulated(mimic3):
    for stay in range(1, 121):
        era = ("carevue", "carevue", "metavision", "both")[stay % 4]
        mimic3.stay(1000 - stay, patient=1 + stay // 4, start=stay * 900, dbsource=era)
    cohort = mimic3.save().prepare(periods={"by": "year"})
    stays = cohort.stays.assign(year=cohort.stays["period"].astype(int))[::-1]  # by time
    early = (1000 - stays["stay"].astype(int)) % 4 < 2
    assert set(stays["year"][early]) == set(range(2001, 2009))
    assert set(stays["year"][~early]) == set(range(2008, 2013))
    assert stays.groupby("patient")["year"].is_monotonic_increasing.all()
    assert cohort.description.provenance.periods == "simulated"
    eras = mimic3.prepare(periods={"by": "era"}).description
    assert (eras.periods, eras.provenance.periods) == (("CareVue", "MetaVision"), "real")


def test_a_years_file_must_hold_true_years_for_the_whole_cohort(mimic3, column_of):
    mimic3.stay(1)
    mimic3.stay(2)
    settings = {"periods": {"by": "year"}, "years_file": mimic3.save().folder / "years.csv"}
    mimic3.write("years.csv", [{"hadm_id": 1, "year": 2003}])
    assert "lacks 1 admissions of the cohort, such as hadm_id 2" in mimic3.refusal(**settings)
    mimic3.write("years.csv", [{"hadm_id": 1, "year": 2003}, {"hadm_id": 2, "year": 2150}])
    assert "shifted dates are not calendar time" in mimic3.refusal(**settings)
    mimic3.write("years.csv", [{"hadm_id": 1, "year": 2003}, {"hadm_id": 2, "year": 2001}])
    cohort = mimic3.prepare(**settings)
    assert column_of(cohort, "period") == {"1": "2003", "2": "2001"}
    assert cohort.description.provenance.periods == "real"


@pytest.mark.parametrize("release", ["mimic3", "mimic4"])
def test_readmission_counts_from_discharge_in_order_of_time(release, request, column_of):
    files = request.getfixturevalue(release)
    # Each admission ends 124 hours after `start`, and begins 2 hours before it.
    for stay, gap in [(11, 30 * 24), (12, 30 * 24 + 1), (13, 0), (14, -500)]:
        files.stay(stay)
        files.admit(stay - 10, patient=stay, start=126 + gap)
    files.stay(15, hours=40 * 24)
    files.admit(5, patient=15, start=45 * 24)
    files.stay(16, deathtime=files.at(124), hospital_expire_flag=1)
    cohort = files.save().prepare(task="readmission")
    assert column_of(cohort, "label") == {"11": 1, "12": 0, "13": 0, "14": 0, "15": 1}
    assert ("died in the admission", 5) in cohort.description.funnel


def test_mimic4_moves_age_and_band_on_from_the_anchor_year(mimic4, values_of, column_of):
    for years in range(6):
        mimic4.stay(10 + years, patient=1, start=years * 8766, hospital_expire_flag=int(years == 5))
    cohort = mimic4.save().prepare(periods={"by": "band"})
    assert [values_of(cohort, 10 + years, "age") for years in range(6)] == [60, 61, 62, 63, 64, 65]
    assert list(cohort.stays["period"]) == ["2011-2013"] * 2 + ["2014-2016"] * 3 + ["2017-2019"]
    assert list(cohort.stays["label"]) == [0, 0, 0, 0, 0, 1]
    assert cohort.description.provenance.periods == "real"
    assert "unknown grouping 'year'" in mimic4.refusal(periods={"by": "year"})


def test_mimic4_guesses_no_label(mimic4):
    mimic4.stay(1, hospital_expire_flag="")
    assert "hadm_id 1 has no hospital_expire_flag" in mimic4.save().refusal()


def test_sites_can_be_any_column(mimic4, column_of):
    mimic4.stay(1, insurance="Medicare", unit="Medical/Surgical Intensive Care Unit (MICU/SICU)")
    mimic4.stay(2, insurance="")
    assert column_of(mimic4.save().prepare(sites={"by": "Insurance"}), "site") == {
        "1": "Medicare",
        "2": "unknown",
    }
    assert mimic4.prepare().description.sites == ("MICU", "MICU-SICU")


def test_hypertension_takes_patients_with_several_visits(mimic3, values_of, column_of):
    mimic3.stay(3, patient=1, pulse=70, hours=5, codes=["486", "4019"])
    mimic3.stay(2, patient=1, pulse=80, start=240, codes=["0401", "V401", "406"])
    mimic3.stay(1, patient=1, pulse=90, start=720, codes=["40390"])
    mimic3.stay(4, patient=1, admission=1, pulse=1, start=730, codes=[])
    mimic3.stay(5, patient=1, start=2000, codes=[])
    mimic3.stay(6, patient=2)
    mimic3.chart(1, 212, 721, "Atrial Fib")
    mimic3.chart(1, 220048, 722, "ST (Sinus Tachycardia)")
    cohort = mimic3.save().prepare(task="hypertension")
    schema = cohort.description.features
    assert (schema.step, len(schema.features)) == ("visit", 20)
    assert column_of(cohort, "label") == {"1": 1, "2": 0, "3": 1}
    assert [values_of(cohort, stay, "heart rate") for stay in (3, 1)] == [{0: 70}, {0: 70, 1: 80, 2: 90}]
    assert values_of(cohort, 1, "heart rhythm") == {2: 1}
    assert cohort.samples.times[0, :3].tolist() == [0, 10, 30]
    informed = mimic3.prepare(task="hypertension", earlier_diagnoses=True)
    assert values_of(informed, 1, "previous diagnosis") == {1: 1, 2: 0}
    assert "needs a task on visits" in mimic3.refusal(earlier_diagnoses=True)


def test_missing_and_damaged_tables_are_named(mimic3):
    mimic3.stay(1)
    for minute in range(3_000):
        mimic3.chart(1, 211, minute / 60, minute % 97)
    chart = mimic3.save().folder / "CHARTEVENTS.csv"
    whole = chart.read_bytes()
    chart.write_bytes(whole[:-25])
    assert f"{chart}, line 3002: 5 cells where the header has 9" in mimic3.refusal()
    chart.unlink()
    assert "lacks CHARTEVENTS (.csv or .csv.gz)" in mimic3.refusal()
    for kept in (50, -30):
        chart.with_suffix(".csv.gz").write_bytes(gzip.compress(whole)[:kept])
        assert "CHARTEVENTS.csv.gz is cut short" in mimic3.refusal()
    mimic3.save().edit("ICUSTAYS.csv", lambda text: text.replace("intime", "in_time"))
    assert "ICUSTAYS.csv, line 1: no column intime. Is it spelled 'in_time'?" in mimic3.refusal()
    mimic3.save().edit("ICUSTAYS.csv", lambda text: text + text.splitlines()[1])
    assert "icustay_id 1 has more than one row" in mimic3.refusal()
    mimic3.save().edit("ICUSTAYS.csv", lambda text: text.replace("carevue", "other"))
    assert "line 2, column dbsource: 'other'" in mimic3.refusal()


def test_a_wrong_path_never_falls_back_to_made_up_data(mimic3):
    source = mimic3.source(path=mimic3.folder / "absent", synthetic={"patients": 10})
    assert source.located() == source
    assert "absent does not exist" in mimic3.refusal(path=source.path, synthetic={"patients": 10})
