import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import trim_mean
from sklearn.metrics import roc_auc_score

from fedsim.clients.learners.gradient import GradientCorrection
from fedsim.clients.site import Site
from fedsim.core.errors import FedsimError
from fedsim.models.adamw import AdamW
from fedsim.models.layers.site_heads import for_site
from fedsim.prediction import load_model
from fedsim.protocol.messages import TRAINING, Action
from fedsim.simulation.worker import simulate
from fedsim.study.registry import STRATEGIES
from fedsim.study.strategies import Median
from support import assignment_for, draw_cohort, final_weights, run_arm, same_arrays

SHARES = np.array([0.1, 0.2, 0.3, 0.15, 0.25])


def strategy(name, **options):
    return STRATEGIES.load(name).model_validate({"name": name, **options})


def combine(chosen, current, updates, state):
    """A round's new weights and state, from the sites' weights."""
    if isinstance(chosen, Median):
        return chosen.middle(updates), state
    shares = SHARES[: len(updates)]
    mean = {
        key: np.asarray(np.average([update[key] for update in updates], 0, shares), array.dtype)
        for key, array in current.items()
    }
    return chosen.step(current, mean, state)


def updates_of(rows):
    return [{"w": row} for row in rows]


def draw(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("name", STRATEGIES.entries)
class TestEveryStrategy:
    def test_keeps_shapes_and_types_and_leaves_its_inputs_alone(self, name):
        current = {"matrix": draw(2, 3), "scalar": draw()}
        updates = [{key: np.asarray(array + site) for key, array in current.items()} for site in range(3)]
        before = {key: array.copy() for key, array in current.items()}
        weights, state = combine(strategy(name), current, updates, {})
        weights, state = combine(strategy(name), weights, updates, state)
        assert same_arrays(current, before)
        assert all(isinstance(array, np.ndarray) for array in [*weights.values(), *state.values()])
        assert {key: (array.shape, array.dtype) for key, array in weights.items()} == {
            key: (array.shape, array.dtype) for key, array in current.items()
        }

    def test_stays_put_when_no_site_moves(self, name):
        current = {"w": draw(4)}
        weights, _ = combine(strategy(name), current, updates_of([current["w"]] * 5), {})
        np.testing.assert_allclose(weights["w"], current["w"], atol=1e-6)

    def test_learns(self, name, tmp_path):
        arm = {
            "model": {"name": "logistic", "penalty": 10, "learning_rate": 0.02},
            "strategy": name,
            "training": {"rounds": 8},
        }
        predictions = pd.read_parquet(run_arm(tmp_path, draw_cohort(sites=("A", "B", "C")), arm).predictions)
        assert roc_auc_score(predictions["label"], predictions["risk"]) > 0.85


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("median", lambda rows: np.median(rows, 0)),
        ("trimmed-mean", lambda rows: trim_mean(rows, 0.2)),
    ],
)
def test_averages(name, expected):
    rows = draw(5, 7)
    weights, _ = combine(strategy(name), {"w": draw(7)}, updates_of(rows), {})
    np.testing.assert_allclose(weights["w"], expected(rows), atol=1e-6)


@pytest.mark.parametrize("name", ["fedavgm", "fedadam", "fedyogi"])
def test_server_optimisers_follow_their_papers(name):
    chosen, current, state = strategy(name), {"w": draw(7)}, {}
    x, m, v = current["w"].astype(float), 0, getattr(chosen, "tau", 0) ** 2
    for step in range(1, 4):
        rows = current["w"] + 0.02 * draw(5, 7, seed=step)
        current, state = combine(chosen, current, updates_of(rows), state)
        delta = np.average(rows, 0, SHARES) - x
        if name == "fedavgm":
            m = chosen.momentum * m + delta
            x = x + m
        else:
            m = chosen.beta1 * m + (1 - chosen.beta1) * delta
            v = v - (1 - chosen.beta2) * (
                delta**2 * np.sign(v - delta**2) if name == "fedyogi" else v - delta**2
            )
            x = x + chosen.learning_rate * m / (np.sqrt(v) + chosen.tau)
        np.testing.assert_allclose(current["w"], x, atol=1e-5)


def test_a_correction_adds_the_proximal_term_and_the_shift_and_reports_the_plain_gradient():
    layer = torch.nn.Linear(3, 1, bias=False)
    correction, moved = {"weight": draw(1, 3)}, torch.tensor([[1.0, 0.0, -2.0]])
    optimiser = AdamW([{"params": [layer.weight], "lr": 0.0}])
    corrected = GradientCorrection(layer, optimiser, 0.5, correction)
    layer.weight.data += moved
    steered = [torch.full((3,), x) for x in (1.0, 3.0)]
    for gradient in steered:
        optimiser.steer(gradient)
    np.testing.assert_allclose(steered[0][None], 1 + correction["weight"] + 0.5 * moved.numpy(), atol=1e-6)
    np.testing.assert_allclose(corrected.mean_gradient()["weight"], [[2, 2, 2]])


def test_partial_participation_trains_a_changing_share_of_the_sites(tmp_path, monkeypatch):
    trained, answer = {}, Site.answer

    def spy(site, action, task, weights):
        if action == Action.TRAIN:
            trained.setdefault(task.round, []).append(site.name)
        return answer(site, action, task, weights)

    monkeypatch.setattr(Site, "answer", spy)
    arm = {"model": "logistic", "strategy": {"participation": 0.5}, "training": {"rounds": 6}}
    run_arm(tmp_path, draw_cohort(sites=tuple("ABCD")), arm)
    assert [len(sites) for sites in trained.values()] == [2] * 6
    assert len(set(map(tuple, trained.values()))) > 1


def test_site_heads_learn_each_sites_own_rate_over_one_encoder(tmp_path):
    cohort = draw_cohort(600)
    cohort.stays.loc[(cohort.stays["site"] == "B") & (cohort.stays.index % 3 > 0), "label"] = 1
    folder = run_arm(tmp_path, cohort, {"strategy": {"site_heads": True}})
    own = [for_site(final_weights(folder), site) for site in "AB"]
    differing = [name for name in own[0] if not np.array_equal(own[0][name], own[1][name])]
    assert differing and all("output." in name for name in differing)
    risks = pd.read_parquet(folder.predictions).groupby("site")["risk"].mean()
    assert risks["B"] - risks["A"] > 0.25
    rows = cohort.stays.query("site == 'B' and split == 'test'").index.to_numpy()
    assert load_model(folder.model(), "B").model.risks(cohort.samples.take(rows)).mean() == pytest.approx(
        risks["B"]
    )
    with pytest.raises(FedsimError, match="Use one of: A, B"):
        load_model(folder.model(), "C")


def test_the_global_weights_are_the_sites_weighted_by_their_samples(tmp_path):
    cohort = draw_cohort()
    arm = {"model": "logistic", "strategy": "fedavg", "training": {"rounds": 1}}
    own, answer = {}, Site.answer

    def spy(site, action, task, weights):
        if action == Action.TRAIN:
            own[site.name] = answer(site, Action.UPDATE, task, weights).arrays["output.weight"]
        return answer(site, action, task, weights)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Site, "answer", spy)
        weights = final_weights(run_arm(tmp_path, cohort, arm))
    samples = cohort.stays.query("split == 'train'")["site"].value_counts()
    expected = np.average([own[site] for site in samples.index], 0, samples)
    np.testing.assert_allclose(weights["output.weight"], expected, atol=1e-8)


def output_weight(arrays):
    return next(name for name in sorted(arrays, reverse=True) if name.endswith("output.weight"))


def with_nan(arrays):
    arrays[output_weight(arrays)][0, 0] = np.nan


def with_wrong_shape(arrays):
    arrays[output_weight(arrays)] = np.zeros((1, 1))


def without_an_array(arrays):
    del arrays[output_weight(arrays)]


def spoil_site_b(monkeypatch, spoil):
    answer = Site.answer

    def faulty(site, action, task, weights):
        packet = answer(site, action, task, weights)
        if action in TRAINING and site.name == "B" and task.round == 1:
            spoil(packet.arrays)
        return packet

    monkeypatch.setattr(Site, "answer", faulty)


@pytest.mark.parametrize("spoil", [with_nan, with_wrong_shape, without_an_array])
def test_a_bad_reply_stops_the_arm_and_never_enters_its_checkpoint(spoil, tmp_path, monkeypatch):
    cohort, arm = draw_cohort(), {"model": "logistic", "strategy": "scaffold"}
    assignment = assignment_for(tmp_path / "faulty", cohort, arm)
    with monkeypatch.context() as patch:
        spoil_site_b(patch, spoil)
        failure = simulate(assignment)
    assert "site B" in failure and "round 2" in failure
    assert not assignment.job.folder.model().exists()
    assert simulate(assignment) is None
    assert same_arrays(
        final_weights(assignment.job.folder), final_weights(run_arm(tmp_path / "sound", cohort, arm))
    )


@pytest.mark.parametrize("spoil", [with_nan, lambda arrays: arrays["output.weight"].fill(1e6)])
def test_a_robust_strategy_goes_on_past_a_faulty_site(spoil, tmp_path, monkeypatch):
    spoil_site_b(monkeypatch, spoil)
    folder = run_arm(
        tmp_path, draw_cohort(sites=("A", "B", "C")), {"model": "logistic", "strategy": "median"}
    )
    assert np.abs(final_weights(folder)["output.weight"]).max() < 1
    assert ("site B sent NaN" in folder.log.read_text()) == (spoil is with_nan)
