"""The sites' weights, averaged by their numbers of samples."""

from collections.abc import Sequence

from pydantic import Field

from fedsim.core.arrays import Arrays
from fedsim.server.strategies.base import Strategy, Update, weighted_mean


def average(current: Arrays, updates: Sequence[Update]) -> Arrays:
    shares = [update.share for update in updates]
    return {name: weighted_mean([update.weights[name] for update in updates], shares) for name in current}


class FedAvg(Strategy):
    """McMahan et al. 2017."""

    def aggregate(self, current: Arrays, updates: Sequence[Update], state: Arrays) -> tuple[Arrays, Arrays]:
        return average(current, updates), state


class FedProx(FedAvg):
    """Li et al. 2020: the local loss adds mu / 2 times the squared distance from the global weights."""

    mu: float = Field(default=0.1, ge=0)

    @property
    def pull(self) -> float:
        return self.mu
