"""The interface of a memory. A memory holds only settings; what it keeps is stored by the site."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedsim.study.arm import MemorySettings

if TYPE_CHECKING:  # checking a scenario imports the memories, and should not wait for torch
    from torch import Tensor

    from fedsim.clients.shard import Arrival, Shard
    from fedsim.core.arrays import Array, Arrays
    from fedsim.models.base import Model
    from fedsim.models.batch import Batch
    from fedsim.protocol.messages import Consolidation

# An extra loss, from a training batch's features and its positions among the period's training samples.
Rehearsal = Callable[["Tensor", "Tensor"], "Tensor"]


@dataclass(frozen=True)
class Revision:
    """How a period's training goes over the past."""

    rehearsal: Rehearsal
    # The whole loss is multiplied by this, so that steps keep their size however much the past weighs.
    loss_scale: float = 1.0


@dataclass(frozen=True)
class Lesson:
    """A period's training samples, encoded for a model."""

    model: Model
    batch: Batch
    labels: Tensor
    patients: Array


class Memory(MemorySettings):
    def rows(self, shard: Shard, arrival: Arrival, seed: int) -> Array:
        """The samples to train on in this period."""
        return arrival.new

    def revision(self, lesson: Lesson, kept: Arrays) -> Revision | None:
        """Called with the model as the last period left it, if `keeps_state` is set."""
        return None

    def consolidate(self, lesson: Lesson, kept: Arrays, min_cell: int) -> tuple[Arrays, Consolidation | None]:
        """Called with the aggregated model after a period's last round. Returns what to keep."""
        return kept, None
