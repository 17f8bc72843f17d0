"""HRP-OG's state, rewards, priorities and loss, against worked examples."""

import math

import numpy as np
import pytest
import torch

from fedsim.clients.learners.gradient import Trainer
from fedsim.core.schema import Feature, Schema
from fedsim.models.batch import Batch
from fedsim.models.hrpog.experience import Experience, next_visits, rewards
from fedsim.models.hrpog.settings import HrpOgSettings
from fedsim.models.randomness import seeded

VISITS = Schema(series=(Feature(name="pressure"),), static=(Feature(name="age"),), step="visit", max_length=3)


def visits(*histories):
    series = torch.tensor([[*history, 9, 9][:3] for history in histories], dtype=torch.float32)[..., None]
    count = len(histories)
    return Batch(
        series=series,
        gaps=torch.zeros_like(series),
        static=torch.full((count, 1), 0.25),
        static_observed=torch.ones(count, 1, dtype=torch.bool),
        summaries=torch.zeros(count, 0),
        times=torch.arange(3.0).expand(count, -1),
        lengths=torch.tensor([len(history) for history in histories]),
    )


def agent(schema=VISITS, **options):
    """Its Q-values are -x and x, for a pressure x at the current visit."""
    model = HrpOgSettings(name="hrp-og", hidden=1, dropout=0, **options).build(schema)
    model.features = lambda batch: batch.at_last_step(batch.series)
    for layer, weight in ((model.output, 4.0), (model.value, 0.0)):
        layer.load_state_dict({"weight": torch.tensor([[weight]]), "bias": torch.zeros(1)})
    return model


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


def second_reward(pressure, label):
    present = sigmoid(2 * pressure)
    return sigmoid(1 / math.hypot(present - label, (1 - present) - (1 - label)))


def test_the_state_is_the_current_visit_beside_the_mean_of_the_earlier_ones():
    state = agent().state(visits([1], [1, 4], [1, 4, -2]))
    assert state.tolist() == [[1, 0.25, 0], [4, 0.25, 1], [-2, 0.25, 2.5]]


def test_rewards():
    # Probabilities (0.2, 0.8) lie 0.2828 from the truth (0, 1), and 1.1314 from (1, 0).
    q_values = torch.tensor([[0.2, 0.8]]).log().expand(4, 2)
    found = rewards(q_values, torch.tensor([1, 0, 1, 0]), torch.tensor([1.0, 1, 0, 0]))
    assert found.tolist() == pytest.approx([1 + 0.97168, -1 + 0.97168, -1 + 0.70763, 1 + 0.70763], abs=1e-5)


def test_a_certain_and_right_prediction_earns_two():
    assert rewards(torch.tensor([[-200.0, 200]]), torch.tensor([1]), torch.tensor([1.0])).item() == 2


def test_priorities_are_a_softmax_of_absolute_gaps_within_each_buffer():
    experience = Experience(torch.zeros(5), torch.zeros(5), torch.tensor([True, False, True, False, False]))
    gaps = torch.tensor([0, math.log(2), -math.log(3), -math.log(2), math.log(4)])
    assert experience.chances(gaps).tolist() == pytest.approx([1 / 8, 1 / 8, 3 / 8, 1 / 8, 1 / 4])


def test_an_empty_buffer_leaves_every_draw_to_the_other():
    experience = Experience(torch.zeros(2), torch.zeros(2), torch.tensor([True, True]))
    assert experience.chances(torch.tensor([0, math.log(3)])).tolist() == pytest.approx([1 / 4, 3 / 4])


@pytest.mark.parametrize(("exploration", "share"), [(0, 0), (0.4, 0.2), (1, 0.5)])
def test_exploration_is_the_share_of_random_actions(exploration, share):
    with seeded(0):
        experience = Experience.gather(torch.eye(2)[[1] * 5_000], torch.ones(5_000), 0.0, exploration)
    assert (experience.actions == 0).float().mean() == pytest.approx(share, abs=0.02)
    assert torch.equal(experience.right, experience.actions == 1)


def test_a_visit_leads_to_the_sample_that_continues_its_history():
    assert next_visits(visits([1, 2], [5], [1, 2, 3], [1], [6, 2], [2])).tolist() == [2, -1, -1, 0, -1, -1]


def test_generated_features_are_terminal_transitions():
    # The greedy actions are 1, 1 and 0, so the second transition is alone in the buffer of wrong ones.
    right = np.array([1 + second_reward(0.5, 1) - 0.5, 1 + second_reward(-2, 0) - 2])
    wrong = -1 + second_reward(1, 0) - 1
    priorities = np.exp(abs(right)) / np.exp(abs(right)).sum()
    loss = agent(exploration=0).loss(torch.tensor([[0.5], [1], [-2]]), torch.tensor([1.0, 0, 0]))
    assert loss.item() == pytest.approx((priorities @ right**2 + wrong**2) / 2, rel=1e-5)


@pytest.mark.parametrize(("step", "future"), [("visit", 0.9 * 2), ("hour", 0)])
def test_the_loss_takes_its_targets_from_the_network_as_the_pass_began(step, future):
    model = agent(VISITS.model_copy(update={"step": step}), exploration=0, discount=0.9)
    batch, labels = visits([0.5], [0.5, -2]), torch.tensor([1.0, 1])
    targets = torch.tensor([1 + second_reward(0.5, 1) + future, -1 + second_reward(-2, 1)])
    with seeded(0):
        for shift, (rows, loss) in enumerate(model.draw_steps(batch, labels, torch.zeros(2, 16))):
            assert set(rows.tolist()) == {0, 1}
            gaps = targets - (torch.tensor([0.5, 2]) + shift)
            assert loss(model.features(batch.take(rows))).item() == pytest.approx(gaps[rows].square().mean())
            torch.nn.init.constant_(model.value.bias, shift + 1)  # as a training step might


def test_draws_follow_the_latest_gaps():
    model, batch = agent(exploration=0), visits([0.5], [1.5], [-1])
    gaps = np.array([1 + second_reward(pressure, 1) - pressure for pressure in (0.5, 1.5)])
    with seeded(0):
        steps = model.draw_steps(batch, torch.ones(3), torch.zeros(2, 20_000))
        for shift in (0, 3):
            rows, loss = next(steps)
            priorities = np.exp(abs(gaps - shift))
            expected = [*(priorities / priorities.sum() / 2), 1 / 2]
            assert (rows.bincount() / len(rows)).tolist() == pytest.approx(expected, abs=0.01)
            torch.nn.init.constant_(model.value.bias, 3)
            loss(model.features(batch.take(rows)))


def test_the_head_learns_log_odds_when_both_actions_are_tried_alike():
    settings = HrpOgSettings(name="hrp-og", dropout=0, batch_size=512, exploration=1)
    truth = torch.tensor([-2.0, -0.7, 0.7, 2])
    batch = visits(*([value] for value in truth.tolist() * 1_000))
    labels = (torch.arange(4_000) // 4 < 1_000 * truth.sigmoid().repeat(1_000)).float()
    with seeded(0):
        trainer = Trainer(settings.build(VISITS), settings)
        for _ in range(25):
            trainer.epoch(batch, labels)
    np.testing.assert_allclose(trainer.model.log_odds(batch)[:4], truth, atol=0.35)
