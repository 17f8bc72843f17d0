"""Server optimisers, which take the sites' mean change as a gradient (Hsu et al. 2019; Reddi et al. 2021)."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from fedsim.core.arrays import Array, Arrays
from fedsim.server.strategies.base import Strategy, Update
from fedsim.server.strategies.fedavg import average


class FedAvgM(Strategy):
    learning_rate: float = Field(default=1.0, gt=0)
    momentum: float = Field(default=0.5, ge=0, lt=1)

    def aggregate(self, current: Arrays, updates: Sequence[Update], state: Arrays) -> tuple[Arrays, Arrays]:
        velocity = {
            name: np.asarray(self.momentum * state.get(name, np.zeros_like(mean)) + mean - current[name])
            for name, mean in average(current, updates).items()
        }
        return {
            name: np.asarray(current[name] + self.learning_rate * velocity[name]) for name in current
        }, velocity


class FedAdam(Strategy):
    learning_rate: float = Field(default=0.01, gt=0)
    beta1: float = Field(default=0.5, ge=0, lt=1)
    beta2: float = Field(default=0.99, ge=0, lt=1)
    tau: float = Field(default=0.005, gt=0)

    def second_moment(self, earlier: Array, squared: Array) -> Array:
        return self.beta2 * earlier + (1 - self.beta2) * squared

    def aggregate(self, current: Arrays, updates: Sequence[Update], state: Arrays) -> tuple[Arrays, Arrays]:
        weights, moments = {}, {}
        for name, mean in average(current, updates).items():
            change = mean - current[name]
            first, second = state.get(name, (np.zeros_like(change), np.full_like(change, self.tau**2)))
            first, second = (
                self.beta1 * first + (1 - self.beta1) * change,
                self.second_moment(second, change**2),
            )
            weights[name] = np.asarray(
                current[name] + self.learning_rate * first / (np.sqrt(second) + self.tau)
            )
            moments[name] = np.stack([first, second])
        return weights, moments


class FedYogi(FedAdam):
    def second_moment(self, earlier: Array, squared: Array) -> Array:
        return np.asarray(earlier - (1 - self.beta2) * squared * np.sign(earlier - squared))
