"""For a faulty site (Yin et al. 2018). Each site counts once, whatever size it claims."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from pydantic import Field

from fedsim.core.arrays import Arrays
from fedsim.server.strategies.base import Strategy, Update


class _Trimming(Strategy):
    robust: ClassVar[bool] = True

    @abstractmethod
    def trimmed(self, sites: int) -> int:
        """How many values to leave out at each end."""

    def aggregate(self, current: Arrays, updates: Sequence[Update], state: Arrays) -> tuple[Arrays, Arrays]:
        cut = min(self.trimmed(len(updates)), (len(updates) - 1) // 2)
        ordered = {name: np.sort([update.weights[name] for update in updates], axis=0) for name in current}
        return {
            name: np.asarray(values[cut : len(updates) - cut].mean(0)) for name, values in ordered.items()
        }, state


class TrimmedMean(_Trimming):
    # A count, since a share of a few hospitals would round down to none.
    faulty_sites: int = Field(default=1, ge=1)

    def trimmed(self, sites: int) -> int:
        return self.faulty_sites


class Median(_Trimming):
    def trimmed(self, sites: int) -> int:
        return sites
