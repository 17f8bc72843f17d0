from datetime import datetime

import pandas as pd
import pytest
from pytest import approx

from fedsim.data.unlabelled import prepare_unlabelled

FEATURES = {
    "pulse": {"codes": "HR//bpm"},
    "doses": {"codes": "DRUG//*", "count": True},
    "rhythm": {"codes": "it's rhythm", "categories": ["sinus", "None"]},
}


@pytest.fixture
def meds(files):
    folder = files(source="meds", features=FEATURES, hours=4)
    at = folder.at

    def save(name, rows, columns):
        (folder.folder / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(rows, columns=columns.split()).to_parquet(folder.folder / name)

    for subject in (1, 2, 3, 5):
        events = [(None, "GENDER//M", None, None), (datetime(2100, 3, 1), "MEDS_BIRTH", None, None)]
        events += [(at(hour), "HR//bpm", 70.0 + hour, None) for hour in (-4.5, -4, -0.5, 0, 1)]
        events += [(at(-2), code, None, None) for code in ("DRUG//a", "DRUG//b", "DRUGS")]
        events += [(at(-3), "it's rhythm", None, "None")]
        rows = [(subject, *event) for event in events]
        save(f"data/any/{subject}.parquet", rows, "subject_id time code numeric_value text_value")
    labels = [(1, at(0), True), (1, at(2), False), (2, at(0), False), (3, at(0), True)]
    labels += [(4, at(0), True), (5, at(0), True), (2, at(9), None)]
    save("labels/0.parquet", labels, "subject_id prediction_time boolean_value")
    save("new.parquet", [(1, at(0))], "subject_id prediction_time")
    splits = [(1, "train"), (2, "tuning"), (3, "held_out"), (4, "train")]
    save("metadata/subject_splits.parquet", splits, "subject_id split")
    return folder


def test_each_label_sees_only_the_hours_before_it(meds, values_of):
    cohort = meds.prepare()
    first, second = "1/2150-03-01 12:00:00", "1/2150-03-01 14:00:00"
    assert values_of(cohort, first, "pulse") == {0: 66, 3: 69.75}
    assert values_of(cohort, second, "pulse") == {1: 69.5, 2: 70, 3: 71}
    assert values_of(cohort, first, "doses") == {2: 2}
    assert values_of(cohort, first, "rhythm") == {1: 1}
    assert [values_of(cohort, first, name) for name in ("age", "sex")] == approx([50, 1], abs=0.01)


def test_the_label_and_split_files_are_followed(meds):
    cohort = meds.prepare()
    expected = [["1", 1, "train"], ["1", 0, "train"], ["2", 0, "validation"], ["3", 1, "test"]]
    assert cohort.stays[["patient", "label", "split"]].values.tolist() == expected
    assert [left for _, left in cohort.description.funnel] == [7, 6, 5, 4]
    assert len(meds.prepare(splits=None).stays) == 5


def test_what_is_missing_or_shifted_is_named(meds):
    assert "Set data.labels" in meds.refusal(labels="absent")
    assert "no column boolean_value" in meds.refusal(labels="new.parquet")
    assert "Shifted dates are not calendar time" in meds.refusal(periods={"by": "year"})
    shard = meds.folder / "data/any/2.parquet"
    shard.write_bytes(shard.read_bytes()[:-20])
    assert "2.parquet is cut short" in meds.refusal()


def test_new_predictions_need_only_subjects_and_times(meds):
    cohort = meds.prepare()
    (meds.folder / "metadata/subject_splits.parquet").unlink()
    new = prepare_unlabelled(
        meds.source(labels="new.parquet", sites={"by": "ward"}), cohort.description.features
    )
    assert new.samples.series.tobytes() == cohort.samples.series[0].tobytes()
