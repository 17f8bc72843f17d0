"""The interface of a strategy."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedsim.models.samples import Array, Arrays
from fedsim.scenario.arm import StrategySettings


@dataclass(frozen=True)
class Update:
    """A site's checked reply to a training round."""

    weights: Arrays
    samples: int
    members: Array | None  # patients per prototype; 0 where the site withholds the count


class Strategy(StrategySettings):
    @abstractmethod
    def aggregate(self, current: Arrays, updates: Sequence[Update], state: Arrays) -> tuple[Arrays, Arrays]:
        """New values for the arrays in `current`, and the state for the period's next round.

        The updates come in order of site name, so that sums repeat bit for bit.
        """


def weighted_mean(arrays: Sequence[Array], weights: Sequence[float | Array]) -> Array:
    """Summed in double precision, so that the mean of a single array is that array."""
    total = sum(array.astype(np.float64) * weight for array, weight in zip(arrays, weights, strict=True))
    return np.asarray(total / sum(weights), arrays[0].dtype)
