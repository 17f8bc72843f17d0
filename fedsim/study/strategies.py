"""How a federation turns its sites' training into the next global weights."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from pydantic import Field

from fedsim.core.arrays import Array, Arrays
from fedsim.core.seeding import uniform_by_key
from fedsim.core.settings import Settings


class Strategy(Settings):
    """By itself FedAvg (McMahan et al. 2017): the sites' weights, averaged by their numbers of samples."""

    name: str
    participation: float = Field(default=1.0, gt=0, le=1)  # the share of the sites that train in a round
    site_heads: bool = False  # each site keeps its own last layer
    # Each site's gradients are corrected towards the federation's.
    corrects_gradients: ClassVar[bool] = False

    def participants(self, sites: Sequence[str], seed: int) -> list[str]:
        # Never one alone, whose update would be the total.
        count = max(2, round(self.participation * len(sites)))
        return [sites[index] for index in uniform_by_key(sites, "participation", seed).argsort()[:count]]

    @property
    def is_free(self) -> bool:
        """Whether it leaves the way of training to the learner."""
        return False

    @property
    def pull(self) -> float:
        """How strongly local training is drawn back to the global weights."""
        return 0.0

    def step(self, current: Arrays, mean: Arrays, state: Arrays) -> tuple[Arrays, Arrays]:
        """From the sites' mean weights to the new global ones, and the state for the period's next round."""
        return mean, state


class Scaffold(Strategy):
    """Karimireddy et al. 2020. The control is the mean gradient of the last round's sites.

    The paper keeps a running sum of changes instead, which one lost reply would put wrong for good.
    """

    corrects_gradients: ClassVar[bool] = True


class Auto(Scaffold):
    """Whatever comes closest to pooled training: a solver, steps shared by small sites, or else SCAFFOLD."""

    @property
    def is_free(self) -> bool:
        return self.participation == 1 and not self.site_heads


class FedProx(Strategy):
    """Li et al. 2020: the local loss adds mu / 2 times the squared distance from the global weights."""

    mu: float = Field(default=0.1, ge=0)

    @property
    def pull(self) -> float:
        return self.mu


class FedAvgM(Strategy):
    """Hsu et al. 2019."""

    learning_rate: float = Field(default=1.0, gt=0)
    momentum: float = Field(default=0.5, ge=0, lt=1)

    def step(self, current: Arrays, mean: Arrays, state: Arrays) -> tuple[Arrays, Arrays]:
        velocity = {
            name: np.asarray(self.momentum * state.get(name, np.zeros_like(array)) + array - current[name])
            for name, array in mean.items()
        }
        moved = {name: np.asarray(current[name] + self.learning_rate * velocity[name]) for name in mean}
        return moved, velocity


class FedAdam(Strategy):
    """Reddi et al. 2021."""

    learning_rate: float = Field(default=0.01, gt=0)
    beta1: float = Field(default=0.5, ge=0, lt=1)
    beta2: float = Field(default=0.99, ge=0, lt=1)
    tau: float = Field(default=0.005, gt=0)

    def second_moment(self, earlier: Array, squared: Array) -> Array:
        return self.beta2 * earlier + (1 - self.beta2) * squared

    def step(self, current: Arrays, mean: Arrays, state: Arrays) -> tuple[Arrays, Arrays]:
        weights, moments = {}, {}
        for name, array in mean.items():
            change = array - current[name]
            first, second = state.get(name, (np.zeros_like(change), np.full_like(change, self.tau**2)))
            first = self.beta1 * first + (1 - self.beta1) * change
            second = self.second_moment(second, change**2)
            weights[name] = np.asarray(
                current[name] + self.learning_rate * first / (np.sqrt(second) + self.tau)
            )
            moments[name] = np.stack([first, second])
        return weights, moments


class FedYogi(FedAdam):
    def second_moment(self, earlier: Array, squared: Array) -> Array:
        return np.asarray(earlier - (1 - self.beta2) * squared * np.sign(earlier - squared))


class Median(Strategy):
    """For a faulty site (Yin et al. 2018). It needs each site's own update, and counts each once."""

    def trimmed(self, sites: int) -> int:
        """How many values to leave out at each end."""
        return sites

    def middle(self, updates: Sequence[Arrays]) -> Arrays:
        cut = min(self.trimmed(len(updates)), (len(updates) - 1) // 2)
        ordered = {name: np.sort([update[name] for update in updates], axis=0) for name in updates[0]}
        return {name: np.asarray(rows[cut : len(updates) - cut].mean(0)) for name, rows in ordered.items()}


class TrimmedMean(Median):
    # A count, since a share of a few hospitals would round down to none.
    faulty_sites: int = Field(default=1, ge=1)

    def trimmed(self, sites: int) -> int:
        return self.faulty_sites
