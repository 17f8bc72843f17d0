"""What leaves a site."""

import numpy as np
import pytest

from fedsim.clients.clustering import group_sums, member_counts
from fedsim.clients.site import Site
from fedsim.models.inputs.scaling import moments
from fedsim.protocol.flower import packed_content
from fedsim.protocol.messages import Action, Packet
from fedsim.simulation.grid import LocalGrid
from fedsim.simulation.worker import simulate
from support import assignment_for, draw_cohort, final_weights, fitted_inputs, run_arm


@pytest.fixture
def replies(monkeypatch):
    seen, pull = [], LocalGrid.pull_messages

    def spy(grid, message_ids):
        messages = pull(grid, message_ids)
        seen.extend(messages)
        return messages

    monkeypatch.setattr(LocalGrid, "pull_messages", spy)
    return seen


def test_replies_hold_no_id_and_no_generator(tmp_path, replies):
    weights = final_weights(run_arm(tmp_path, draw_cohort(), {"arrival": "incremental", "memory": "replay"}))
    contents = [packed_content(reply.content) for reply in replies]
    assert not any(b"patient-" in content or b"stay-" in content for content in contents)
    sent = {name.split("/")[-1] for content in contents for name in Packet.from_bytes(content).arrays}
    moments, groups, scores = (
        {"series", "static", "summaries"},
        {"sums", "counts", "members"},
        {"histogram", "cells"},
    )
    assert sent - set(weights) == moments | groups | scores | {"stays", "attention", "confidence"}


def test_an_exceptions_text_stays_at_the_site(tmp_path, replies, monkeypatch):
    def fail(*_):
        raise ValueError("patient-17 has a rare disease")

    monkeypatch.setattr("fedsim.clients.training.Trainer.epoch", fail)
    assignment = assignment_for(tmp_path, draw_cohort(), {})
    failure = simulate(assignment)
    assert "site A" in failure and "patient-17" not in failure
    assert replies[-1].has_error() and not replies[-1].error.reason


def test_a_sum_needs_min_cell_patients_not_stays():
    values = np.full((12, 1, 3), np.nan, np.float32)
    patients = np.array([0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6])
    values[:9, 0, 0] = 2  # nine stays of four patients
    values[6:11, 0, 1] = 3  # five patients
    values[:, 0, 2] = np.arange(12) == 7  # a flag that one patient has
    np.testing.assert_array_equal(moments(values, patients, 5)[1:].T, [[0, 0, 0], [5, 15, 45], [0, 0, 0]])


@pytest.mark.parametrize("seed", range(25))
def test_groups_cover_each_patient_once_and_none_is_small(seed):
    random = np.random.default_rng(seed)
    min_cell = int(random.integers(1, 8))
    patients = np.r_[np.arange(min_cell), random.integers(0, 90, random.integers(0, 120))]
    positions = random.standard_cauchy((len(patients), 3))  # far outliers would form groups of one
    groups = group_sums(positions, patients, 8, min_cell, seed)
    assert groups["counts"].min() >= min_cell and groups["counts"].sum() == len(set(patients))
    total = sum(positions[patients == patient].mean(0) for patient in set(patients))
    np.testing.assert_allclose(groups["sums"].sum(0), total)


def test_a_prototypes_small_count_is_withheld():
    nearest, patients = np.array([0] * 5 + [1] * 6), np.array([*range(5), 5, 5, 5, 6, 7, 8])
    assert member_counts(nearest, patients, 3, 5).tolist() == [5, 0, 0]


@pytest.mark.parametrize("model", ["knn-svm", "knn-lightgbm"])
def test_a_deployed_site_refuses_to_fit_a_model_that_holds_records(model, tmp_path):
    cohort = draw_cohort()
    task = assignment_for(tmp_path, cohort, {"scope": "local", "model": model}).job.task(0)
    weights = fitted_inputs(task.model, cohort.samples)[0].weights()
    assert Site("A", cohort, tmp_path, "cpu").answer(Action.FIT, task, weights).arrays
    with pytest.raises(PermissionError):
        Site("A", cohort, tmp_path, "cpu", deployed=True).answer(Action.FIT, task, weights)
