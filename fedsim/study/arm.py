"""An arm with every setting resolved: a model, a scope, an arrival and a memory."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from fedsim.core.settings import Settings, key_error
from fedsim.models.settings import ModelSettings
from fedsim.study.memories import Memory
from fedsim.study.registry import MEMORIES, MODELS, STRATEGIES, Registry
from fedsim.study.strategies import Strategy

Scope = Literal["federated", "centralized", "local"]
Arrival = Literal["all-at-once", "incremental"]


class Training(Settings):
    rounds: int = Field(default=300, ge=1, le=10_000)
    patience: int = Field(default=5, ge=1)
    # In place of early stopping, given too few validation events.
    fixed_rounds: int = Field(default=20, ge=1)
    first_period_rounds: int = Field(default=15, ge=1, le=10_000)
    period_rounds: int = Field(default=6, ge=1, le=10_000)
    local_epochs: int = Field(default=1, ge=1, le=1_000)
    averaging: float = Field(default=0.85, ge=0, lt=1)


class Deployment(Settings):
    """How long a real coordinator waits for its sites. A simulation's always answer."""

    wait_minutes: float = Field(default=60, gt=0)
    quorum: int | None = Field(default=None, ge=1)  # by default, every site


def _from(registry: Registry) -> Callable[[Any], Any]:
    def choose(given: Any) -> Any:
        return registry.load(given["name"]).model_validate(given) if isinstance(given, dict) else given

    return choose


AnyModel = Annotated[SerializeAsAny[ModelSettings], BeforeValidator(_from(MODELS))]
AnyMemory = Annotated[SerializeAsAny[Memory], BeforeValidator(_from(MEMORIES))]
AnyStrategy = Annotated[SerializeAsAny[Strategy], BeforeValidator(_from(STRATEGIES))]


class Arm(Settings):
    model: AnyModel
    scope: Scope
    arrival: Arrival
    memory: AnyMemory | None
    strategy: AnyStrategy
    training: Training
    # A digest of a user's own model file, so that a run is not resumed after that file has changed.
    model_code: str | None = None

    @property
    def learner(self) -> str:
        """A solver forgets where it began, so it does not suit a memory that builds on the last model."""
        continues = self.memory is not None and self.memory.builds_on_last_model
        return (self.model.solver if self.strategy.is_free and not continues else None) or self.model.learner

    @model_validator(mode="after")
    def _choices_fit(self) -> Self:
        if self.arrival == "incremental" and self.memory is None:
            raise key_error("arrival", f"an incremental arm needs a memory: {', '.join(MEMORIES.entries)}.")
        if self.arrival == "all-at-once" and self.memory is not None:
            raise key_error("memory", "only an incremental arm has a memory. Add 'arrival: incremental'.")
        if self.model.averageable:
            return self
        if self.scope == "federated":
            raise key_error("scope", f"{self.model.name} cannot be averaged. Use centralized or local.")
        if self.memory is not None and self.memory.needs_neural_model:
            raise key_error(
                "memory",
                f"{self.model.name} cannot be trained further. Use frozen, retrain, buffer or cumulative.",
            )
        return self
