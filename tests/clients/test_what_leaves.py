"""What leaves a site."""

import ast
from importlib import resources
from pathlib import Path

import numpy as np
import pytest

from fedsim.clients.audit import Audit
from fedsim.clients.clustering import group_sums, member_counts
from fedsim.clients.release import Release
from fedsim.clients.site import Site
from fedsim.models.inputs.scaling import moments
from fedsim.protocol.flower import Message, act_as_server, packed_content, to_content
from fedsim.protocol.messages import Action, Packet
from fedsim.simulation.grid import LocalGrid
from fedsim.simulation.worker import simulate
from support import assignment_for, draw_cohort, fitted_inputs, run_arm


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
    run_arm(tmp_path, draw_cohort(), {"arrival": "incremental", "memory": "replay"})
    contents = [packed_content(reply.content) for reply in replies]
    assert not any(b"patient-" in content or b"stay-" in content for content in contents)
    sent = {name for content in contents for name in Packet.from_bytes(content).arrays}
    groups, scores = {"sums", "counts", "members"}, {"histogram", "cells", "stays", "attention", "confidence"}
    assert sent == {"summand", "pairs"} | groups | scores


def test_every_reply_of_a_job_was_built_by_release(tmp_path, replies, monkeypatch):
    built, build = [], Release._reply
    monkeypatch.setattr(Release, "_reply", lambda *given: built.append(build(*given)) or built[-1])
    run_arm(tmp_path, draw_cohort(), {"arrival": "incremental", "memory": "replay"})
    assert replies and set(map(id, replies)) == set(map(id, built))


def test_no_other_code_at_a_hospital_can_build_a_reply():
    folders = [Path(str(resources.files(f"fedsim.{name}"))) for name in ("clients", "deployment.hospital")]
    building = {
        path.name
        for folder in folders
        for path in folder.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func).split(".")[-1] in ("Message", "to_content", "Error")
    }
    assert building == {"release.py"}


def test_an_exceptions_text_stays_at_the_site(tmp_path, replies, monkeypatch):
    def fail(*_):
        raise ValueError("patient-17 has a rare disease")

    monkeypatch.setattr("fedsim.clients.learners.gradient.Trainer.epoch", fail)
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
    fit = Site("A", cohort, tmp_path, "cpu").answer
    act_as_server(1, 1)
    request = Message(to_content(Packet(task.model_dump(mode="json"), weights)), 2, Action.FIT.value)
    assert Release("A").answer(request, fit).has_content()
    assert Release("A", audit=Audit(tmp_path, "study")).answer(request, fit).has_error()
