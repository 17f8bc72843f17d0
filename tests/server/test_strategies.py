import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import trim_mean
from sklearn.metrics import roc_auc_score

from fedsim.clients.site import Site
from fedsim.clients.steering import Steering
from fedsim.core.errors import FedsimError
from fedsim.models.adamw import AdamW
from fedsim.models.layers.site_heads import for_site
from fedsim.prediction import load_model
from fedsim.protocol.messages import Action
from fedsim.server.prototypes import first_prototypes, merge_prototypes
from fedsim.server.strategies.base import Update
from fedsim.simulation.worker import simulate
from fedsim.study.registry import STRATEGIES
from support import assignment_for, draw_cohort, final_weights, run_arm, same_arrays

SHARES = np.array([0.1, 0.2, 0.3, 0.15, 0.25])


def strategy(name, **options):
    return STRATEGIES.load(name).model_validate({"name": name, **options})


def updates_of(rows):
    return [
        Update(str(site), {"w": row}, share)
        for site, (row, share) in enumerate(zip(rows, SHARES, strict=True))
    ]


def draw(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("name", STRATEGIES.entries)
class TestEveryStrategy:
    def test_keeps_shapes_and_types_and_leaves_its_inputs_alone(self, name):
        current = {"matrix": draw(2, 3), "scalar": draw()}
        updates = [
            Update(str(site), {key: np.asarray(array + site) for key, array in current.items()}, 1 / 3)
            for site in range(3)
        ]
        before = {key: array.copy() for key, array in current.items()}
        weights, state = strategy(name).aggregate(current, updates, {})
        weights, state = strategy(name).aggregate(weights, updates, state)
        assert same_arrays(current, before)
        assert all(isinstance(array, np.ndarray) for array in [*weights.values(), *state.values()])
        assert {key: (array.shape, array.dtype) for key, array in weights.items()} == {
            key: (array.shape, array.dtype) for key, array in current.items()
        }

    def test_stays_put_when_no_site_moves(self, name):
        current = {"w": draw(4)}
        weights, _ = strategy(name).aggregate(current, updates_of([current["w"]] * 5), {})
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
        ("fedavg", lambda rows: np.average(rows, 0, SHARES)),
        ("median", lambda rows: np.median(rows, 0)),
        ("trimmed-mean", lambda rows: trim_mean(rows, 0.2)),
    ],
)
def test_averages(name, expected):
    rows = draw(5, 7)
    weights, _ = strategy(name).aggregate({"w": draw(7)}, updates_of(rows), {})
    np.testing.assert_allclose(weights["w"], expected(rows), atol=1e-6)


@pytest.mark.parametrize("name", ["fedavgm", "fedadam", "fedyogi"])
def test_server_optimisers_follow_their_papers(name):
    chosen, current, state = strategy(name), {"w": draw(7)}, {}
    x, m, v = current["w"].astype(float), 0, getattr(chosen, "tau", 0) ** 2
    for step in range(1, 4):
        rows = current["w"] + 0.02 * draw(5, 7, seed=step)
        current, state = chosen.aggregate(current, updates_of(rows), state)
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


def test_steering_adds_the_proximal_term_and_the_correction_and_reports_the_plain_gradient():
    layer = torch.nn.Linear(3, 1, bias=False)
    correction, moved = {"weight": draw(1, 3)}, torch.tensor([[1.0, 0.0, -2.0]])
    optimiser = AdamW([{"params": [layer.weight], "lr": 0.0}])
    steering = Steering(layer, optimiser, 0.5, correction)
    layer.weight.data += moved
    steered = [torch.full((3,), x) for x in (1.0, 3.0)]
    for gradient in steered:
        optimiser.steer(gradient)
    np.testing.assert_allclose(steered[0][None], 1 + correction["weight"] + 0.5 * moved.numpy(), atol=1e-6)
    np.testing.assert_allclose(steering.mean_gradient()["weight"], [[2, 2, 2]])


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


def test_a_prototype_is_averaged_by_its_patients_and_a_withheld_count_weighs_little():
    def update(centres, members):
        rows = np.array(centres, np.float32)[:, None]
        return Update(
            "", {"prototypes.centres": rows, "prototypes.confidences": rows}, 0.5, np.array(members)
        )

    merged = merge_prototypes([update([0, 0, 0], [30, 0, 0]), update([4, 21, 6], [10, 10, 0])])
    np.testing.assert_allclose(merged["prototypes.centres"][:, 0], [1, 20, 3])


def test_first_prototypes_are_the_clusters_across_sites_and_their_number_fits_the_data():
    counts = np.array([10, 10]), np.array([15, 5])
    means = np.array([[0.0], [100.0]]), np.array([[104.5], [3.0]])
    groups = [
        {"sums": mean * count[:, None], "counts": count} for mean, count in zip(means, counts, strict=True)
    ]
    np.testing.assert_allclose(np.sort(first_prototypes(groups, 256, 0)[:, 0]), [1, 102.7])


def with_nan(arrays):
    arrays["weights/output.weight"][0, 0] = np.nan


def with_wrong_shape(arrays):
    arrays["weights/output.weight"] = arrays["weights/output.weight"][:, :1]


def without_an_array(arrays):
    del arrays["weights/output.bias"]


def spoil_site_b(monkeypatch, spoil):
    answer = Site.answer

    def faulty(site, action, task, weights):
        packet = answer(site, action, task, weights)
        if action == Action.TRAIN and site.name == "B" and task.round == 1:
            spoil(packet.arrays)
        return packet

    monkeypatch.setattr(Site, "answer", faulty)


@pytest.mark.parametrize("spoil", [with_nan, with_wrong_shape, without_an_array])
def test_a_bad_reply_stops_the_arm_and_never_enters_its_checkpoint(spoil, tmp_path, monkeypatch):
    cohort, arm = draw_cohort(), {"model": "logistic"}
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


@pytest.mark.parametrize("spoil", [with_nan, lambda arrays: arrays["weights/output.weight"].fill(1e6)])
def test_a_robust_strategy_goes_on_past_a_faulty_site(spoil, tmp_path, monkeypatch):
    spoil_site_b(monkeypatch, spoil)
    folder = run_arm(
        tmp_path, draw_cohort(sites=("A", "B", "C")), {"model": "logistic", "strategy": "median"}
    )
    assert np.abs(final_weights(folder)["output.weight"]).max() < 1
    assert ("site B sent NaN" in folder.log.read_text()) == (spoil is with_nan)
