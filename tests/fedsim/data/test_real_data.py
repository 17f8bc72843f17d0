"""Traces stays from the publishers' raw rows to the tensors, with none of fedsim's reading code."""

from collections import Counter
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from fedsim.data.cohort.prepare import prepare
from fedsim.data.inspection.overview import inspect

moment = datetime.fromisoformat
HOUR = timedelta(hours=1)


def some(cohort, count=5):
    return cohort.stays.sample(count, random_state=0).itertuples()


def by_site(cohort):
    return cohort.stays.groupby("site")["label"].agg(["size", "sum"]).T.to_dict("list")


def celsius(degrees):
    return (degrees - 32) * 5 / 9 if degrees > 70 else degrees


@pytest.mark.parametrize("release", ["mimic3", "mimic4"])
def test_mimic(release, real_data, bundled, values_of, hourly_means):
    folder = real_data / {"mimic3": "mimic-iii-demo", "mimic4": "mimic-iv-demo"}[release]
    key = {"mimic3": "icustay_id", "mimic4": "stay_id"}[release]

    def table(name, **options):
        return pd.read_csv(
            next(p for p in folder.rglob("*.csv*") if p.name.lower().startswith(name)), **options
        )

    stays = table("icustays", parse_dates=["intime"]).set_index(key)
    admissions = table("admissions", parse_dates=["admittime", "dischtime"]).set_index("hadm_id")
    columns = {"hadm_id", "itemid", "charttime", "valuenum", "error"}
    events = pd.concat(table(name, usecols=columns.__contains__) for name in ("chartevents", "labevents"))
    events = events[events["valuenum"].notna() & (events.get("error", 0) != 1)]
    cohort = prepare(bundled(f"{release}_eras", folder))
    traced = {
        "heart rate": ([211, 220045], float),
        "temperature": ([676, 677, 678, 679, 223761, 223762], celsius),
        "glucose": ([807, 811, 1529, 225664, 220621, 226537, 50931, 50809], float),
    }
    steps = Counter()
    for stay in some(cohort, 12):
        icu = stays.loc[int(stay.stay)]
        own = events[events["hadm_id"] == icu["hadm_id"]]
        for name, (items, convert) in traced.items():
            rows = own[own["itemid"].isin(items)].itertuples()
            readings = [((moment(r.charttime) - icu["intime"]) / HOUR, convert(r.valuenum)) for r in rows]
            assert values_of(cohort, stay.stay, name) == hourly_means(readings, 48), (stay.stay, name)
            steps[name] += len(values_of(cohort, stay.stay, name))
    assert min(steps.values()) > 10
    admitted = admissions.loc[stays["hadm_id"][cohort.stays["stay"].astype(int)]]
    assert list(cohort.stays["label"]) == list(admitted["deathtime"].notna())

    survivors = admitted[admitted["deathtime"].isna()]
    gaps = [
        admissions["admittime"][admissions["subject_id"] == row.subject_id] - row.dischtime
        for row in survivors.itertuples()
    ]
    readmitted = [gap.between(timedelta(seconds=1), timedelta(30)).any() for gap in gaps]
    assert list(prepare(bundled(f"{release}_eras", folder, task="readmission")).stays["label"]) == readmitted
    assert any(readmitted)

    codes = table("diagnoses_icd", dtype=str).filter(regex="hadm_id|code").values
    prefixes = [*range(401, 406), *(f"I{number}" for number in range(10, 17))]
    hypertensive = {int(admission) for admission, code in codes if code[:3] in map(str, prefixes)}
    assert len(hypertensive) == {"mimic3": 73, "mimic4": 181}[release]
    visits = prepare(bundled(f"{release}_eras", folder, task="hypertension")).stays
    assert list(visits["label"]) == list(stays["hadm_id"][visits["stay"].astype(int)].isin(hypertensive))


def test_mimic3_labels_a_death_that_is_dated_after_discharge(real_data, bundled, column_of):
    cohort = prepare(bundled("mimic3_eras", real_data / "mimic-iii-demo", hours=24))
    assert column_of(cohort, "label")["279183"] == 1


def test_challenge_2012(real_data, bundled, raw_rows, values_of, hourly_means):
    folder = real_data / "challenge-2012"
    cohort = prepare(bundled("challenge2012_icus", folder))
    expected = {"cardiac-surgery": [1656, 77], "coronary": [1167, 153], "medical": [2917, 561]}
    assert by_site(cohort) == expected | {"surgical": [2260, 331]}
    assert cohort.stays.query("split == 'test'")["label"].agg(["size", "sum"]).tolist() == [4000, 568]
    for stay in some(cohort):
        rows = list(raw_rows(folder / f"set-{'b' if stay.split == 'test' else 'a'}/{stay.stay}.txt"))
        assert values_of(cohort, stay.stay, "age") == float(rows[1]["Value"])
        for name in ("HR", "GCS", "Creatinine"):
            own = [row for row in rows if row["Parameter"] == name]
            readings = [
                (int(row["Time"][:2]) + int(row["Time"][3:]) / 60, float(row["Value"])) for row in own
            ]
            assert values_of(cohort, stay.stay, name) == hourly_means(readings, 48)


def test_challenge_2019(real_data, bundled, values_of):
    folder = real_data / "challenge-2019"
    cohort = prepare(bundled("challenge2019_hospitals", folder))
    assert by_site(cohort) == {"A": [19_476, 1_196], "B": [19_147, 743]}
    for stay in some(cohort):
        rows = pd.read_csv(folder / f"training_set{stay.site}/{stay.stay}.psv", sep="|")
        assert stay.label == rows["SepsisLabel"].max()
        assert values_of(cohort, stay.stay, "sex") == rows["Gender"][0]
        for feature in cohort.description.features.series:
            assert values_of(cohort, stay.stay, feature.name) == approx(
                rows[feature.name][:12].dropna().to_dict()
            )
    assert [(pointer["feature"], pointer["site"]) for pointer in inspect(cohort)["odd_units"]] == [
        ("Calcium", "B")
    ]


def test_eicu(real_data, bundled, raw_rows, values_of, hourly_means):
    folder = real_data / "eicu-demo"
    cohort = prepare(bundled("eicu_hospitals", folder))
    patients = {row["patientunitstayid"]: row for row in raw_rows(folder / "patient.csv.gz")}
    regions = {row["hospitalid"]: row["region"] for row in raw_rows(folder / "hospital.csv.gz")}
    for stay in cohort.stays.itertuples():
        row = patients[stay.stay]
        assert (stay.patient, stay.period) == (row["uniquepid"], row["hospitaldischargeyear"])
        assert stay.label == ["Alive", "Expired"].index(row["hospitaldischargestatus"])
        assert not (stay.label and int(row["hospitaldischargeoffset"]) <= 48 * 60)
        assert stay.site == (regions[row["hospitalid"]] or "unknown-region")
    per_admission = Counter(row["patienthealthsystemstayid"] for row in patients.values())
    single = [
        s.stay for s in some(cohort, 10) if per_admission[patients[s.stay]["patienthealthsystemstayid"]] == 1
    ]
    assert len(single) >= 5
    for name, file, columns, wanted in [
        ("heart rate", "nurseCharting", [1, 2, 6, 7], ["Heart Rate"]),
        ("glucose", "lab", [1, 2, 4, 5], ["glucose", "bedside glucose"]),
    ]:
        rows = pd.read_csv(folder / f"{file}.csv.gz", usecols=columns, dtype=str)
        rows = rows[rows["patientunitstayid"].isin(single)].dropna().values
        for stay in single:
            own = [
                (int(time) / 60, float(value))
                for at, time, kind, value in rows
                if at == stay and kind in wanted
            ]
            assert values_of(cohort, stay, name) == hourly_means(own, 48)


def test_meds(real_data, bundled, tmp_path, values_of, hourly_means):
    folder = real_data / "mimic-iv-demo-meds"
    events = pd.concat(pd.read_parquet(path) for path in folder.glob("data/*/*.parquet"))
    entries = events[events["code"].str.startswith("ICU_ADMISSION")]
    died = events["subject_id"][events["code"] == "MEDS_DEATH"]
    labels = entries[["subject_id"]].assign(
        prediction_time=entries["time"] + 48 * HOUR, boolean_value=entries["subject_id"].isin(died)
    )
    labels.to_parquet(tmp_path / "labels.parquet", index=False)
    cohort = prepare(bundled("meds_labels", folder, labels=str(tmp_path / "labels.parquet")))
    deaths = events[events["code"] == "MEDS_DEATH"].set_index("subject_id")["time"]
    alive = labels[~(deaths.reindex(labels["subject_id"]).to_numpy() <= labels["prediction_time"])]
    assert (len(cohort.stays), cohort.stays["label"].sum()) == (len(alive), alive["boolean_value"].sum())
    held_out = pd.read_parquet(folder / "metadata/subject_splits.parquet").query("split == 'held_out'")
    tested = set(held_out["subject_id"]) & set(alive["subject_id"])
    assert set(cohort.stays.query("split == 'test'")["patient"]) == set(map(str, tested))
    for entry in entries[:5].itertuples():
        pulses = events[(events["subject_id"] == entry.subject_id) & (events["code"] == "LAB//220045//bpm")]
        readings = zip((pulses["time"] - entry.time) / HOUR, pulses["numeric_value"], strict=True)
        stay = f"{entry.subject_id}/{entry.time + 48 * HOUR}"
        assert values_of(cohort, stay, "heart rate") == hourly_means(readings, 48) != {}


def test_nhanes(real_data, bundled):
    folder = real_data / "nhanes-1999-2020"
    cohort = prepare(bundled("nhanes_hypertension", folder))
    rows = pd.read_csv(
        folder / "nhanes_data.csv.gz", usecols=lambda name: not name.startswith("bp_"), low_memory=False
    )
    rows = rows.query("svy_subpop_htn == 1").set_index("svy_id").sort_index()
    assert (len(cohort.stays), len(cohort.description.periods)) == (56_017, 10)
    assert list(cohort.stays["label"]) == list(rows["htn_jnc7"] == "Yes")
    assert list(cohort.stays["period"]) == list(rows["svy_year"])
    names = [feature.name for feature in cohort.description.features.series]
    smoking = rows["cc_smoke"].map({"Never": 0, "Former": 1, "Current": 2})
    for name, expected in (("eGFR", rows["cc_egfr"]), ("smoking", smoking)):
        np.testing.assert_allclose(cohort.samples.series[:, 0, names.index(name)], expected, rtol=1e-6)
    np.testing.assert_array_equal(cohort.samples.static[:, 1], rows["demo_gender"] == "Men")
    assert inspect(cohort)["giveaways"] == []
