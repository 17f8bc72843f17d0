"""What a hospital does about earlier periods."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from fedsim.core.arrays import Array
from fedsim.core.seeding import uniform_by_key
from fedsim.core.settings import Settings


class Memory(Settings):
    name: str
    learns_after_first_period: ClassVar[bool] = True
    starts_afresh: ClassVar[bool] = False
    needs_neural_model: ClassVar[bool] = False
    builds_on_last_model: ClassVar[bool] = False  # which alone carries what most earlier records taught
    keeps_state: ClassVar[bool] = False  # at the site, from one period to the next

    def rows(self, past: Array, new: Array, stays: Array, seed: int) -> Array:
        """The rows to train on in this period. `stays` holds every row's id."""
        return new


class Frozen(Memory):
    """Learns from the first period alone."""

    learns_after_first_period: ClassVar[bool] = False


class Retrain(Memory):
    """Starts from scratch on each period."""

    starts_afresh: ClassVar[bool] = True


class Finetune(Memory):
    """Trains further on each period."""

    needs_neural_model: ClassVar[bool] = True
    builds_on_last_model: ClassVar[bool] = True


class Buffer(Memory):
    """Trains on the new period together with a few stored records."""

    builds_on_last_model: ClassVar[bool] = True

    size: int = Field(default=100, ge=1)  # records per site

    def rows(self, past: Array, new: Array, stays: Array, seed: int) -> Array:
        if len(new) == 0:
            return new
        # Keeping the lowest fixed draws is reservoir sampling: a record once dropped never returns.
        draws = uniform_by_key(stays[past], "buffer", seed)
        return np.concatenate([past[draws.argsort()[: self.size]], new])


class Cumulative(Memory):
    """Trains further on every record so far."""

    def rows(self, past: Array, new: Array, stays: Array, seed: int) -> Array:
        return np.concatenate([past, new])


class Replay(Memory):
    """HRP-OG: rehearses generated features in place of past records. A site's part is `clients.replay`."""

    needs_neural_model: ClassVar[bool] = True
    builds_on_last_model: ClassVar[bool] = True
    keeps_state: ClassVar[bool] = True

    replay_weight: float = Field(default=1.0, ge=0)
    distillation_weight: float = Field(default=0.05, ge=0)
    gate: bool = True
    generator_steps: int = Field(default=10, ge=0, le=100_000)
