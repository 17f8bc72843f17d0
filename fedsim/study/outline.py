"""A scenario as it is written. Checking it imports no model and no reader, so it is quick."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from fedsim.core.settings import Settings, plain_spelling
from fedsim.study.arm import Arrival, Deployment, Scope, Training
from fedsim.study.registry import MEMORIES, MODELS, STRATEGIES, Registry
from fedsim.study.sweep import Sweep, flatten

MARGIN = 0.01  # the loss of AUROC that `no worse` rules out

Options = dict[str, Any]


def _plain_keys(options: Any) -> Any:
    if options is None:
        return {}
    return (
        {plain_spelling(key): value for key, value in options.items()}
        if isinstance(options, dict)
        else options
    )


def _choice_from(registry: Registry, default: str | None = None) -> BeforeValidator:
    """Accepts `name` or `{name: ..., option: ...}`."""

    def read(given: Any) -> Any:
        if given is None and default is None:
            return None
        options = _plain_keys(given) if isinstance(given, dict) else {"name": given}
        if options.get("name", default) is None:
            raise ValueError(f"say which {registry.kind} this is, with 'name'.")
        return options | {"name": registry.spell(options.get("name", default))}

    return BeforeValidator(read)


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.=+-]{0,99}", name):
        raise ValueError(
            "this name becomes a folder. Use up to 100 letters, digits, hyphens and underscores."
        )
    return name


def _distinct(seeds: tuple[int, ...]) -> tuple[int, ...]:
    if len(set(seeds)) < len(seeds):
        raise ValueError("a seed is listed twice. Keep one.")
    return seeds


Section = Annotated[Options, BeforeValidator(_plain_keys)]
SweepSection = Annotated[Sweep, BeforeValidator(lambda given: flatten(given or {}))]
ArmName = Annotated[str, AfterValidator(_folder_name)]
Seeds = Annotated[tuple[Annotated[int, Field(ge=0)], ...], AfterValidator(_distinct)]


class ArmOutline(Settings):
    model: Annotated[Options, _choice_from(MODELS, "prism")] = Field(default={"name": "prism"})
    scope: Scope = "federated"
    arrival: Arrival = "all-at-once"
    memory: Annotated[Options | None, _choice_from(MEMORIES)] = None
    strategy: Annotated[Options, _choice_from(STRATEGIES, "auto")] = Field(default={"name": "auto"})
    training: Section = Field(default={})
    sweep: SweepSection = Field(default={})


class Outline(Settings):
    description: str = ""
    seeds: Seeds = Field(default=(0, 1, 2), min_length=1, max_length=1_000)
    min_cell: int = Field(default=5, ge=1)
    margin: float = Field(default=MARGIN, ge=0, lt=0.5)
    data: Section
    training: Training = Training()
    deployment: Deployment = Deployment()
    sweep: SweepSection = Field(default={})
    # Options by name, for every arm that makes that choice.
    models: dict[str, Section] = Field(default={})
    memories: dict[str, Section] = Field(default={})
    strategies: dict[str, Section] = Field(default={})
    arms: dict[ArmName, Annotated[ArmOutline, BeforeValidator(lambda given: given or {})]] = Field(
        min_length=1, max_length=1_000
    )
