import numpy as np
import pytest
import torch

from fedsim.models.hrpog import gate
from fedsim.models.hrpog import generator as losses
from fedsim.models.hrpog.generator import ClassGaussian, Critic, trained_generator
from fedsim.models.randomness import seeded


@pytest.fixture(autouse=True)
def fixed_seed():
    with seeded(0):
        yield


def draw(count, shift=0.0, size=12):
    """Correlated features, whose means differ by 2 between the classes."""
    labels = (torch.rand(count) < 0.3).float()
    return torch.randn(count, size) + torch.randn(count, 1) + 2 * labels[:, None] + shift, labels


def test_losses_match_worked_examples():
    moved, earlier = torch.tensor([[3.0, 4.0], [0.0, 1.0]]), torch.zeros(2, 2)
    assert losses.distillation(moved, earlier) == (5 + 1) / 2
    assert losses.alignment(moved, earlier) == (25 + 1) / 2
    assert losses.generator_loss(torch.tensor([1.0, 3.0])) == -2
    assert losses.critic_loss(torch.tensor([1.0, 3.0]), torch.tensor([5.0])) == -3


def test_distillation_has_a_finite_gradient_before_the_encoder_has_moved():
    features = torch.ones(2, 3, requires_grad=True)
    losses.distillation(features, torch.ones(2, 3)).backward()
    assert features.grad.isfinite().all()


def test_absorbing_periods_in_turn_equals_fitting_them_at_once():
    parts = [draw(40), draw(30, shift=3), draw(20, shift=-1)]
    parts[0][1].zero_()  # a first period without events
    gaussian = ClassGaussian(12)
    for part in parts:
        gaussian.absorb(*part)
    features, labels = (np.concatenate(side) for side in zip(*parts, strict=True))
    classes = [features[labels == label] for label in (0, 1)]
    np.testing.assert_allclose(gaussian.means, [rows.mean(0) for rows in classes], atol=1e-5)
    np.testing.assert_allclose(
        gaussian.scatter, sum(np.cov(rows.T, ddof=0) * len(rows) for rows in classes), atol=1e-3
    )


def test_generated_features_resemble_the_real_ones_and_still_do_after_a_new_period():
    first, second = draw(600), draw(200, shift=4)
    generator = trained_generator(None, *first, steps=10)
    for label in (0.0, 1.0):
        generated = generator.sample(torch.full((4000,), label)).numpy()
        np.testing.assert_allclose(generated.mean(0), 2 * label, atol=0.35)
        np.testing.assert_allclose(np.cov(generated.T), np.eye(12) + 1, atol=0.45)
    updated = trained_generator(generator, *second, steps=10)
    assert float(updated.sample(torch.zeros(4000)).mean()) == pytest.approx(4 * 200 / 800, abs=0.3)


def test_the_critic_teaches_the_layers_what_a_gaussian_misses():
    skewed, labels = torch.empty(1000, 1).exponential_(), torch.zeros(1000)
    distances = []
    for steps in (0, 400):
        generated = trained_generator(None, skewed, labels, steps).sample(torch.zeros(20_000))
        distances.append((generated.sort(0).values[10::20] - skewed.sort(0).values).abs().mean())
    assert distances[1] < 0.9 * distances[0]


def test_the_critic_is_1_lipschitz():
    critic = Critic(5)
    for parameter in critic.parameters():
        parameter.data = 10 * torch.randn_like(parameter)
    critic.constrain()
    points = torch.randn(500, 5, requires_grad=True)
    critic(points, (torch.rand(500) < 0.5).float())[0].sum().backward()
    assert 0 < points.grad.norm(dim=1).max() <= 1


def test_the_gate_opens_with_drift_and_seldom_without():
    def share_open(shift):
        opened = []
        for _ in range(20):
            earlier = trained_generator(None, *draw(200), steps=3)
            opened.append(gate.compare(earlier, *draw(100, shift), torch.arange(100) < 30, steps=3).opens)
        return np.mean(opened)

    assert share_open(0.0) < 0.5 and share_open(1.0) > 0.9
