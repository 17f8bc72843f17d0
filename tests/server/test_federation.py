"""What an arm may learn from, and what it does with awkward shards."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

from fedsim.clients.site import Site
from fedsim.protocol.messages import Action
from fedsim.simulation.worker import simulate
from fedsim.study.registry import MEMORIES
from support import assignment_for, draw_cohort, draw_samples, final_weights, run_arm, same_arrays

REPLAY = {"arrival": "incremental", "memory": "replay"}


def with_other_patients(cohort, changed):
    """The cohort with new values and labels in the rows that `changed` marks."""
    rows = np.flatnonzero(changed)
    others, labels = draw_samples(len(rows), seed=99)
    samples, stays = cohort.samples.take(np.arange(len(changed))), cohort.stays.copy()
    samples.series[rows], samples.static[rows] = others.series * [3, 3, 1], others.static
    stays.loc[rows, "label"] = labels
    return dataclasses.replace(cohort, stays=stays, samples=samples)


def weights_by_period(folder, cohort, arm, monkeypatch):
    """The global weights that each period ends with."""
    scored, answer = {}, Site.answer

    def spy(site, action, task, weights):
        if action == Action.SCORE:
            scored[task.period] = weights
        return answer(site, action, task, weights)

    with monkeypatch.context() as patch:
        patch.setattr(Site, "answer", spy)
        run_arm(folder, cohort, arm)
    return scored


@pytest.mark.parametrize("arm", [{}, REPLAY, {"scope": "centralized", "model": "lightgbm"}], ids=str)
def test_test_patients_change_no_weight(arm, tmp_path):
    cohort = draw_cohort()
    changed = with_other_patients(cohort, cohort.stays["split"] == "test")
    folders = run_arm(tmp_path / "a", cohort, arm), run_arm(tmp_path / "b", changed, arm)
    assert same_arrays(*map(final_weights, folders))
    assert folders[0].predictions.read_bytes() != folders[1].predictions.read_bytes()


@pytest.mark.parametrize("memory", MEMORIES.entries)
def test_a_future_period_changes_no_earlier_weight(memory, tmp_path, monkeypatch):
    cohort, arm = draw_cohort(), {"arrival": "incremental", "memory": memory}
    changed = with_other_patients(cohort, cohort.stays["period"] == "3")
    before = weights_by_period(tmp_path / "a", cohort, arm, monkeypatch)
    after = weights_by_period(tmp_path / "b", changed, arm, monkeypatch)
    assert [same_arrays(before[period], after[period]) for period in "123"] == [
        True,
        True,
        memory == "frozen",
    ]


def test_retraining_forgets_all_earlier_periods(tmp_path):
    cohort, arm = draw_cohort(), {"arrival": "incremental", "memory": "retrain"}
    changed = with_other_patients(cohort, (cohort.stays["period"] < "3") & (cohort.stays["split"] == "train"))
    assert same_arrays(
        *(
            final_weights(run_arm(tmp_path / name, each, arm))
            for name, each in [("a", cohort), ("b", changed)]
        )
    )


def test_scaling_is_fitted_to_the_first_periods_training_patients_and_rho_to_all_that_arrived(tmp_path):
    cohort = draw_cohort()
    weights = final_weights(run_arm(tmp_path, cohort, {"arrival": "incremental", "memory": "finetune"}))
    training = (cohort.stays["split"] == "train").to_numpy()
    pulses = cohort.samples.series[training & (cohort.stays["period"] == "1"), :, 0]
    assert weights["inputs.series.centre"][0] == pytest.approx(np.nanmean(pulses))
    assert weights["inputs.series.spread"][0] == pytest.approx(np.nanstd(pulses), rel=1e-5)
    presence = weights["inputs.series.observed"] / weights["inputs.series.cells"]
    np.testing.assert_allclose(presence, (~np.isnan(cohort.samples.series[training])).mean((0, 1)), rtol=1e-6)


def test_an_arms_name_changes_nothing(tmp_path):
    folders = [run_arm(tmp_path / name, draw_cohort(), REPLAY, name=name) for name in ("one", "other")]
    assert same_arrays(*map(final_weights, folders))


def test_a_local_model_knows_nothing_of_other_sites(tmp_path):
    cohort, arm = draw_cohort(), {"scope": "local"}
    changed = with_other_patients(cohort, cohort.stays["site"] == "B")
    folders = run_arm(tmp_path / "a", cohort, arm), run_arm(tmp_path / "b", changed, arm)
    assert [same_arrays(*(final_weights(folder, site) for folder in folders)) for site in "AB"] == [
        True,
        False,
    ]


@pytest.mark.parametrize("validation_events", [24, 25])
def test_early_stopping_needs_25_validation_events(validation_events, tmp_path):
    cohort = draw_cohort(900)
    stays = cohort.stays
    stays.loc[
        stays.index[(stays["split"] == "validation") & (stays["label"] == 1)][validation_events:], "split"
    ] = "test"
    stays.loc[stays["split"] == "train", "label"] ^= 1  # so that every round makes the validation loss worse
    arm = {
        "model": {"name": "logistic", "learning_rate": 0.02},
        "strategy": "scaffold",
        "training": {"rounds": 12, "fixed_rounds": 7, "patience": 2},
    }
    (stage,) = json.loads(run_arm(tmp_path, cohort, arm).log.read_text())["stages"]
    assert (stage["rounds"], stage["kept_round"]) == ((7, 7) if validation_events < 25 else (3, 1))


@pytest.mark.parametrize(
    "arm", [{}, REPLAY, REPLAY | {"scope": "local"}, {"scope": "local", "model": "lightgbm"}], ids=str
)
def test_empty_shards_one_class_and_a_feature_never_recorded_all_run_through(arm, tmp_path):
    cohort = draw_cohort(480, sites=("A", "one class", "late", "test only"))
    stays = cohort.stays
    stays.loc[stays["site"] == "one class", "label"] = 0
    stays.loc[stays["site"] == "late", "period"] = "3"
    stays.loc[stays["site"] == "test only", "split"] = "test"
    cohort.samples.series[stays["site"] == "A", :, 1] = np.nan
    predictions = pd.read_parquet(run_arm(tmp_path, cohort, arm).predictions)
    assert list(predictions["stay"]) == list(stays["stay"][stays["split"] == "test"])
    without_model = (predictions["site"] == "test only") & (arm.get("scope") == "local")
    assert predictions["risk"].isna().equals(without_model)


@pytest.mark.parametrize("strategy", ["scaffold", {"name": "fedadam", "site_heads": True}], ids=str)
def test_a_job_stopped_after_any_message_resumes_to_the_same_files(strategy, tmp_path, monkeypatch):
    cohort, arm = draw_cohort(200, periods=("1", "2")), REPLAY | {"strategy": strategy}
    whole = run_arm(tmp_path / "whole", cohort, arm)
    assignment, answer, answered = assignment_for(tmp_path / "broken", cohort, arm), Site.answer, set()

    def stop_after_each_new_message(site, action, task, weights):
        packet = answer(site, action, task, weights)
        if site.name == "B" and (key := (action, task.stage, task.round)) not in answered:
            answered.add(key)
            raise RuntimeError("stopped")
        return packet

    monkeypatch.setattr(Site, "answer", stop_after_each_new_message)
    attempts = next(attempt for attempt in range(50) if simulate(assignment) is None)
    assert attempts == len(answered) > 10
    resumed = assignment.job.folder
    assert (resumed.model() / "model.safetensors").read_bytes() == (
        whole.model() / "model.safetensors"
    ).read_bytes()
    assert resumed.scores.read_bytes() == whole.scores.read_bytes()
    traffic = [
        [
            (stage["bytes_to_sites"], stage["bytes_from_sites"])
            for stage in json.loads(log.read_text())["stages"]
        ]
        for log in (resumed.log, whole.log)
    ]
    assert traffic[0] == traffic[1]


def test_a_site_that_has_left_trains_no_more_even_on_its_old_records(tmp_path):
    cohort = draw_cohort()
    cohort.stays.loc[cohort.stays["site"] == "B", "period"] = "1"
    data = {"source": "mimic3", "sites": {"leaves": {"b": 1}}}
    folder = run_arm(
        tmp_path, cohort, {"model": "logistic", "arrival": "incremental", "memory": "cumulative"}, data=data
    )
    stages = json.loads(folder.log.read_text())["stages"]
    assert [(list(stage["samples"]), stage["sat_out"]) for stage in stages] == [
        (["A", "B"], []),
        (["A"], []),
        (["A"], []),
    ]
