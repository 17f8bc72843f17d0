"""The memories that only choose which periods to train on."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from fedsim.clients.memories.base import Memory
from fedsim.core.arrays import Array

if TYPE_CHECKING:
    from fedsim.clients.shard import Arrival, Shard


class Frozen(Memory):
    """Learns from the first period alone."""

    learns_after_first_period: ClassVar[bool] = False


class Retrain(Memory):
    """Starts from scratch on each period."""

    starts_afresh: ClassVar[bool] = True


class Finetune(Memory):
    """Trains further on each period."""

    needs_neural_model: ClassVar[bool] = True


class Cumulative(Memory):
    """Trains further on every record so far."""

    def rows(self, shard: "Shard", arrival: "Arrival", seed: int) -> Array:
        return np.concatenate([arrival.past, arrival.new])
