import numpy as np
import pandas as pd
import pytest
from pytest import approx

from fedsim.data.cohort.unlabelled import prepare_unlabelled
from tests.fedsim.data.source_files import at

EVENT_COLUMNS = ["subject_id", "time", "code", "numeric_value"]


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


def rewrite(meds, pattern, change):
    for path in meds.folder.glob(pattern):
        change(pd.read_parquet(path)).to_parquet(path)


def add_events(meds, subject, *events):
    more = pd.DataFrame([(subject, *event) for event in events], columns=EVENT_COLUMNS)
    more = more.astype({"time": "datetime64[us]", "numeric_value": "float32"})
    more.to_parquet(meds.folder / f"data/more-{subject}.parquet")


def test_a_static_event_holds_for_every_prediction_until_a_newer_value(meds, values_of):
    add_events(meds, 1, (None, "HEIGHT", 170), (at(1), "HEIGHT", 171), (None, "SMOKER", None))
    cohort = meds.prepare(
        features={"height": {"codes": "HEIGHT"}, "smoker": {"codes": "SMOKER", "count": True}}
    )
    stays = [f"1/{at(0)}", f"1/{at(2)}", f"2/{at(0)}"]
    assert [values_of(cohort, stay, "height") for stay in stays] == [{0: 170}, {0: 170, 3: 171}, {}]
    assert [values_of(cohort, stay, "smoker") for stay in stays] == [{0: 1}, {0: 1}, {}]


def test_birth_and_death_codes_may_have_a_suffix_and_values_need_no_column(meds, values_of):
    def bare(rows):
        return rows[["subject_id", "time", "code"]].replace("MEDS_BIRTH", "MEDS_BIRTH//registry")

    add_events(meds, 1, (at(1), "MEDS_DEATH//ward", None))
    rewrite(meds, "data/**/*.parquet", bare)
    cohort = meds.prepare()
    assert list(cohort.stays["stay"]) == [f"{subject}/{at(0)}" for subject in (1, 2, 3)]
    assert values_of(cohort, f"1/{at(0)}", "age") == approx(50, abs=0.01)
    assert values_of(cohort, f"1/{at(0)}", "doses") == {2: 2}


def test_a_single_precision_value_at_the_end_of_its_range_is_kept(meds, values_of):
    add_events(meds, 1, (at(0), "FIO2", 0.21))
    cohort = meds.prepare(features={"FiO2": {"codes": "FIO2", "possible": [0.21, 1]}})
    assert values_of(cohort, f"1/{at(0)}", "FiO2") == approx({3: 0.21})


def test_how_a_time_is_stored_changes_no_sample(meds):
    random = np.random.default_rng(0)
    ticks = pd.to_timedelta(random.integers(-9, 5, 60) * 1_800_000 + random.integers(-1, 2, 60), "ms")
    add_events(meds, 1, *((at(0) + tick, "HR//bpm", pulse) for pulse, tick in enumerate(ticks)))
    expected = meds.prepare().samples.series
    saved = {path: pd.read_parquet(path) for path in meds.folder.glob("[dl]*/**/*.parquet")}
    zones = ["Asia/Kolkata", "America/St_Johns", "UTC"]
    for zoned in (False, True, True):
        for path, rows in saved.items():
            column = "time" if "time" in rows else "prediction_time"
            times = (rows[column] + pd.Timedelta(milliseconds=100)).dt.as_unit(
                random.choice(["ms", "us", "ns"])
            )
            times = times.dt.tz_localize("Asia/Tokyo").dt.tz_convert(random.choice(zones)) if zoned else times
            times = times.astype("str") if random.random() < 0.3 else times
            rows.assign(**{column: times}).to_parquet(path)
        np.testing.assert_array_equal(meds.prepare().samples.series, expected)
    labels = meds.folder / "labels/0.parquet"
    saved[labels].assign(
        prediction_time=saved[labels]["prediction_time"] + pd.Timedelta(milliseconds=100)
    ).to_parquet(labels)
    assert "has times with a zone" in meds.refusal()
    np.testing.assert_array_equal(meds.prepare(spelling={"time_zone": "Asia/Tokyo"}).samples.series, expected)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (lambda times: times.dt.date, "no time of day"),
        (lambda times: times.dt.normalize(), "no time of day"),
        (lambda times: (times - at(0)).dt.total_seconds(), "no known unit"),
    ],
)
def test_times_that_cannot_place_an_event_are_refused(meds, stored, message):
    rewrite(meds, "data/**/*.parquet", lambda rows: rows.assign(time=stored(rows["time"])))
    assert message in meds.refusal()
