"""HRP-OG's replay as a memory. The work is in `generative`, so that checking a scenario needs no torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from fedsim.clients.memories.base import Lesson, Memory, Revision

if TYPE_CHECKING:
    from fedsim.core.arrays import Arrays
    from fedsim.protocol.messages import Consolidation


class Replay(Memory):
    needs_neural_model: ClassVar[bool] = True
    keeps_state: ClassVar[bool] = True

    replay_weight: float = Field(default=1.0, ge=0)
    distillation_weight: float = Field(default=0.05, ge=0)
    gate: bool = True
    generator_steps: int = Field(default=10, ge=0, le=100_000)

    def revision(self, lesson: Lesson, kept: Arrays) -> Revision:
        from fedsim.clients.memories.generative import revision

        return revision(self, lesson, kept)

    def consolidate(self, lesson: Lesson, kept: Arrays, min_cell: int) -> tuple[Arrays, Consolidation | None]:
        from fedsim.clients.memories.generative import consolidate

        return consolidate(self, lesson, kept, min_cell)
