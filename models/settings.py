"""What a scenario says about a model."""

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar, Self

from pydantic import Field

from fedsim.core.schema import Schema
from fedsim.core.settings import Settings

if TYPE_CHECKING:
    from fedsim.models.base import Model

LARGEST_BATCH = 512  # that fedsim chooses by itself


class ModelSettings(Settings):
    """What a scenario says about a model. Importing a subclass should be cheap; `build` may be slow."""

    name: str
    # Weights that can be averaged and trained further, as federation, fine-tuning and replay need.
    averageable: ClassVar[bool] = False
    learner: ClassVar[str] = "fit"  # how it learns: a name in `fedsim.server.learners`
    solver: ClassVar[str | None] = None  # a learner that reaches the optimum, where the arm allows one
    uses_gpu: ClassVar[bool] = False
    explains_itself: ClassVar[bool] = False  # by PRISM's attention, confidence and prototypes
    # The trained model contains training records, so its file is as private as they are.
    holds_records: ClassVar[bool] = False

    @abstractmethod
    def build(self, schema: Schema) -> "Model":
        """An untrained model, drawn from torch's global random state."""


class NeuralSettings(ModelSettings):
    averageable: ClassVar[bool] = True
    learner: ClassVar[str] = "gradient"
    uses_gpu: ClassVar[bool] = True

    learning_rate: float = Field(default=2e-3, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    batch_size: int = Field(default=64, ge=1, le=65_536)
    # On a large shard the batches grow, so that a pass takes no more steps than this.
    steps_per_pass: int | None = Field(default=None, ge=1)

    def for_shard(self, samples: int) -> Self:
        grown = min(-(-samples // (self.steps_per_pass or samples)), LARGEST_BATCH)
        return self.model_copy(update={"batch_size": max(self.batch_size, grown)})

    def steps(self, samples: int) -> int:
        """In one pass."""
        return -(-samples // self.for_shard(samples).batch_size)
