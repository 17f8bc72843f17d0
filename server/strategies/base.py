"""The interface of a strategy."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from pydantic import Field

from fedsim.core.arrays import Array, Arrays
from fedsim.core.seeding import uniform_by_key
from fedsim.study.arm import StrategySettings


@dataclass(frozen=True)
class Update:
    """A site's checked reply to a training round."""

    site: str
    weights: Arrays
    share: float  # of the period's training samples, over all sites
    members: Array | None = None  # patients per prototype; 0 where the site withholds the count
    gradient: Arrays = field(default_factory=dict)  # its mean, if the strategy sent a control


class Strategy(StrategySettings):
    participation: float = Field(default=1.0, gt=0, le=1)  # the share of the sites that train in a round
    site_heads: bool = False  # each site keeps its own last layer
    # Goes on without a minority of unusable replies, where other strategies stop the arm.
    robust: ClassVar[bool] = False

    def participants(self, sites: Sequence[str], seed: int) -> list[str]:
        count = max(1, round(self.participation * len(sites)))
        return [sites[index] for index in uniform_by_key(sites, "participation", seed).argsort()[:count]]

    @property
    def pull(self) -> float:
        """How strongly local training is drawn back to the global weights."""
        return 0.0

    def control(self, current: Arrays, state: Arrays) -> Arrays:
        """An estimate of the global gradient for the sites to steer by, or nothing."""
        return {}

    @abstractmethod
    def aggregate(self, current: Arrays, updates: Sequence[Update], state: Arrays) -> tuple[Arrays, Arrays]:
        """New values for the arrays in `current`, and the state for the period's next round.

        The updates come in order of site name, so that sums repeat bit for bit.
        """


def weighted_mean(arrays: Sequence[Array], weights: Sequence[float | Array]) -> Array:
    """Summed in double precision, so that the mean of a single array is that array."""
    total = sum(array.astype(np.float64) * weight for array, weight in zip(arrays, weights, strict=True))
    return np.asarray(total / sum(weights), arrays[0].dtype)
