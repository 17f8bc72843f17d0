"""Every arm is trained to its end, whatever the number and size of its sites."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fedsim.clients.site import Site
from fedsim.data.cache import prepared
from fedsim.data.cohort import open_cohort
from fedsim.protocol.messages import Action
from fedsim.saved_model import open_model
from fedsim.simulation.worker import simulate
from fedsim.study.registry import MEMORIES
from fedsim.study.scenario import load_scenario
from hospitals import Hospitals
from support import assignment_for, draw_cohort, final_weights, run_arm, same_arrays

MANY_SITES = tuple(f"site-{number}" for number in range(24))


def scikit_learns(model, cohort, **options):
    """Its elastic net on the model's own terms, and those terms."""
    terms = model.terms(model.inputs.encode(model.inputs.measure(cohort.samples)).summaries).double().numpy()
    training = (cohort.stays["split"] == "train").to_numpy()
    ridge, lasso = model.penalty, model.settings.lasso * training.sum() ** 0.5
    solver = LogisticRegression(
        C=1 / (ridge + lasso), l1_ratio=lasso / (ridge + lasso), solver="saga", random_state=0, **options
    )
    return solver.fit(terms[training], cohort.stays["label"][training]), terms


@pytest.mark.parametrize("scope", ["centralized", "federated"])
def test_logistic_regression_is_scikit_learns_elastic_net(scope, tmp_path):
    cohort = draw_cohort(900, sites=MANY_SITES[:12], periods=("1",))
    _, model = open_model(run_arm(tmp_path, cohort, {"scope": scope, "model": "logistic"}).model())
    expected, _ = scikit_learns(model, cohort, tol=1e-7, max_iter=5_000)
    np.testing.assert_allclose(model.output.weight.detach(), expected.coef_, atol=5e-4)
    assert model.output.bias.item() == pytest.approx(expected.intercept_[0], abs=2e-3)
    assert ((model.output.weight == 0).numpy() == (expected.coef_ == 0)).mean() > 0.97


def test_on_challenge_2012_federated_logistic_regression_equals_pooled_and_scikit_learns(real_data, tmp_path):
    cohort = open_cohort(prepared(load_scenario("challenge2012_icus", real_data / "challenge-2012").data))
    aurocs = []
    for scope in ("federated", "centralized"):
        folder = run_arm(tmp_path / scope, cohort, {"scope": scope, "model": "logistic"})
        predictions = pd.read_parquet(folder.predictions)
        aurocs.append(roc_auc_score(predictions["label"], predictions["risk"]))
    expected, terms = scikit_learns(open_model(folder.model())[1], cohort, tol=1e-3, max_iter=1_000)
    log_odds = expected.decision_function(terms[cohort.stays["split"] == "test"])
    assert np.ptp([*aurocs, roc_auc_score(predictions["label"], log_odds)]) < 0.001


def test_a_solver_that_was_stopped_retraces_its_steps(tmp_path, monkeypatch):
    cohort, arm = draw_cohort(), {"model": {"name": "logistic", "penalty": 1}}
    whole, assignment = (
        run_arm(tmp_path / "whole", cohort, arm),
        assignment_for(tmp_path / "cut", cohort, arm),
    )
    answer, asked = Site.answer, []

    def stop_once(site, action, task, arrays):
        if action == Action.SOLVE and site.name == "A":
            asked.append(task.round)
            assert asked != list(range(26))
        return answer(site, action, task, arrays)

    monkeypatch.setattr(Site, "answer", stop_once)
    assert simulate(assignment) is not None and simulate(assignment) is None
    assert asked[25:27] == [25, 20]
    assert same_arrays(final_weights(assignment.job.folder), final_weights(whole))


def test_a_solver_that_loses_a_site_reaches_the_optimum_of_the_others(tmp_path):
    cohort, arm = (
        draw_cohort(600, sites=("A", "B", "C"), periods=("1",)),
        {"model": {"name": "logistic", "lasso": 0}},
    )
    hospitals = Hospitals(assignment_for(tmp_path, cohort, arm), tmp_path / "sites", quorum=2)
    hospitals.is_late = lambda site, _: site == "C" and len(hospitals.exchanges) > 50
    _, model = open_model(hospitals.run().model())
    model.penalty *= (cohort.stays.query("split == 'train'")["site"] != "C").mean()
    cohort.stays.loc[cohort.stays["site"] == "C", "split"] = "test"
    expected, _ = scikit_learns(model, cohort, tol=1e-7, max_iter=5_000)
    np.testing.assert_allclose(model.output.weight.detach(), expected.coef_, atol=5e-4)


def test_a_shared_step_is_the_step_of_the_pooled_batch(tmp_path):
    """With one batch for all, neither the groups nor the order of the patients matter."""
    cohort = draw_cohort(150, sites=MANY_SITES[:6], periods=("1",))
    model = {"name": "lstm", "dropout": 0, "batch_size": 512}
    pooled = final_weights(run_arm(tmp_path / "pooled", cohort, {"scope": "centralized", "model": model}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "fedsim.server.learners.gradient.GradientRounds._groups", lambda *_: [list(MANY_SITES[:6])]
        )
        shared = final_weights(run_arm(tmp_path / "shared", cohort, {"model": model}))
    for name in (name for name in pooled if not name.startswith("calibration.")):
        np.testing.assert_allclose(shared[name], pooled[name], atol=2e-4, rtol=1e-4, err_msg=name)


def test_small_sites_share_steps_in_groups_of_three_or_more_and_masks_change_no_weight(tmp_path, monkeypatch):
    cohort = draw_cohort(720, sites=MANY_SITES, periods=("1",))
    arm, answer, groups = {"training": {"rounds": 2}}, Site.answer, {0: set(), 1: set()}

    def spy(site, action, task, arrays):
        assert action != Action.TRAIN
        if action == Action.STEP:
            groups[task.round].add(task.among)
        return answer(site, action, task, arrays)

    monkeypatch.setattr(Site, "answer", spy)
    simulated = final_weights(run_arm(tmp_path / "simulated", cohort, arm))
    deployed = Hospitals(assignment_for(tmp_path / "deployed", cohort, arm), tmp_path / "sites").run()
    assert same_arrays(simulated, final_weights(deployed))
    assert groups[0] != groups[1]
    for dealt in groups.values():
        assert len(dealt) == 7 and min(map(len, dealt)) >= 3
        assert sorted(site for group in dealt for site in group) == sorted(MANY_SITES)


@pytest.mark.parametrize(("learning_rate", "fewest", "most"), [(3e-3, 61, 299), (3e-2, 6, 60)])
def test_training_goes_on_until_the_validation_loss_has_settled(learning_rate, fewest, most, tmp_path):
    model = {"name": "logistic", "learning_rate": learning_rate}
    arm = {"scope": "centralized", "model": model, "strategy": "fedavg"}
    (stage,) = json.loads(run_arm(tmp_path, draw_cohort(900), arm, training={}).log.read_text())["stages"]
    losses = stage["validation_losses"]
    assert fewest <= stage["rounds"] <= most
    assert min(losses[:-5]) < 1.003 * min(losses)


def test_prism_learns_a_rare_outcome(tmp_path):
    cohort = draw_cohort(4_000, periods=("1",))
    stays = cohort.stays.assign(split=np.where(cohort.stays.index < 3_000, "train", "test"))
    common = stays.index[(stays["split"] == "train") & (stays["label"] == 1)][7:]
    stays.loc[common, "split"] = "test"
    arm = {"scope": "centralized", "training": {"rounds": 8}}
    predictions = pd.read_parquet(
        run_arm(tmp_path, dataclasses.replace(cohort, stays=stays), arm).predictions
    )
    assert roc_auc_score(predictions["label"], predictions["risk"]) > 0.85


ARMS = [{"arrival": "incremental", "memory": memory} for memory in MEMORIES.entries]
ARMS += [{}, {"scope": "local"}, {"model": "logistic"}, {"strategy": {"site_heads": True}}]
ARMS += [{"scope": "centralized", "model": "lightgbm"}]


@pytest.mark.parametrize("arm", ARMS, ids=str)
def test_with_the_rounds_fixed_validation_labels_change_no_learned_weight(arm, tmp_path):
    """Under 25 validation events, no arm stops early."""
    cohort = draw_cohort(180, periods=("1", "2"))
    stays, site = cohort.stays, "A" if arm.get("scope") == "local" else None
    validating = stays["split"] == "validation"
    others = np.random.default_rng(0).random(len(stays)) < 0.5
    changed = dataclasses.replace(
        cohort, stays=stays.assign(label=stays["label"].mask(validating, others.astype("int8")))
    )
    first, second = (
        final_weights(run_arm(tmp_path / name, each, arm), site)
        for name, each in (("a", cohort), ("b", changed))
    )
    differing = {name for name in first if not np.array_equal(first[name], second[name])}
    assert differing and all(name.startswith("calibration.") for name in differing)


@pytest.mark.parametrize("model", ["logistic", "lightgbm"])
def test_a_site_where_all_had_one_outcome_is_not_certain_of_it(model, tmp_path):
    cohort = draw_cohort(60)
    cohort.stays["label"] = np.int8(0)
    risks = pd.read_parquet(run_arm(tmp_path, cohort, {"scope": "local", "model": model}).predictions)["risk"]
    assert risks.between(1e-4, 0.05).all()
