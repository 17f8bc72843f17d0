from pytest import approx

from fedsim.data.cohort.unlabelled import prepare_unlabelled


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
    assert [left for _, left in cohort.description.funnel] == [7, 6, 6, 5, 4]
    assert len(meds.prepare(use_splits=False).stays) == 5


def test_what_is_missing_or_shifted_is_named(meds):
    assert "Set data.labels" in meds.refusal(labels=meds.folder / "absent")
    assert "no column boolean_value" in meds.refusal(labels=meds.folder / "new.parquet")
    assert "Shifted dates are not calendar time" in meds.refusal(periods={"by": "year"})
    shard = meds.folder / "data/any/2.parquet"
    shard.write_bytes(shard.read_bytes()[:-20])
    assert "2.parquet is cut short" in meds.refusal()


def test_new_predictions_need_only_subjects_and_times(meds):
    cohort = meds.prepare()
    (meds.folder / "metadata/subject_splits.parquet").unlink()
    new = prepare_unlabelled(
        meds.source(labels=meds.folder / "new.parquet", sites={"by": "ward"}), cohort.description.features
    )
    assert new.samples.series.tobytes() == cohort.samples.series[0].tobytes()
