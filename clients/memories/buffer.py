"""Trains on the new period together with a few stored records."""

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from fedsim.clients.memories.base import Memory
from fedsim.core.arrays import Array
from fedsim.core.seeding import uniform_by_key

if TYPE_CHECKING:
    from fedsim.clients.shard import Arrival, Shard


class Buffer(Memory):
    size: int = Field(default=100, ge=1)  # records per site

    def rows(self, shard: "Shard", arrival: "Arrival", seed: int) -> Array:
        if len(arrival.new) == 0:
            return arrival.new
        # Keeping the lowest fixed draws is reservoir sampling: a record once dropped never returns.
        draws = uniform_by_key(shard.stays[arrival.past], "buffer", seed)
        return np.concatenate([arrival.past[draws.argsort()[: self.size]], arrival.new])
