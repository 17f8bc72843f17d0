"""From a scenario's name or file to its resolved settings."""

import os
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, cast

from pydantic import SerializeAsAny

from fedsim.data.source import Source
from fedsim.errors import FedsimError
from fedsim.models.settings import Settings, not_one_of
from fedsim.registry import MEMORIES, MODELS, SOURCES, STRATEGIES, Registry
from fedsim.scenario.arm import Arm, Training
from fedsim.scenario.document import Document
from fedsim.scenario.outline import ArmOutline, Options, Outline

PathLike = str | os.PathLike[str]

# For each choice of an arm: its registry, and the section that holds options shared between arms.
_CHOICES: dict[str, tuple[Registry, str]] = {
    "model": (MODELS, "models"),
    "memory": (MEMORIES, "memories"),
    "strategy": (STRATEGIES, "strategies"),
}


class Scenario(Settings):
    name: str
    description: str
    seeds: tuple[int, ...]
    min_cell: int
    data: SerializeAsAny[Source]
    arms: dict[str, Arm]


def bundled_scenarios() -> dict[str, Path]:
    folder = Path(str(resources.files("fedsim.scenarios")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_scenario(name: PathLike) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    bundled = bundled_scenarios()
    # The documented `scenarios/NAME.yaml` also works outside a checkout.
    if path.parent in (Path(), Path("scenarios")) and path.suffix in ("", ".yaml") and path.stem in bundled:
        return bundled[path.stem]
    raise FedsimError(f"{name}: no such file, and {not_one_of('bundled scenario', path.stem, bundled)}")


def load_scenario(
    name: PathLike,
    data: PathLike | None = None,
    arms: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
) -> Scenario:
    document = Document(find_scenario(name))
    document.assign(overrides or {})
    if data is not None:
        if not os.fspath(data):
            raise FedsimError("--data is empty. Give the folder that holds the data.")
        document.assign({"data.path": os.fspath(data)})
    with document.checking():
        outline = Outline.model_validate(document.content)
    for arm in arms:
        if arm not in outline.arms:
            raise FedsimError(f"--arm {arm}: {not_one_of('arm', arm, outline.arms)}")
    if len({arm.lower() for arm in outline.arms}) < len(outline.arms):
        raise FedsimError(f"{document.place('arms')}: two arms differ only in letter case. Rename one.")
    source = _source(document, outline.data)
    shared = _shared_options(document, outline)
    resolved = {
        name: _arm(document, name, arm, shared, outline.training) for name, arm in outline.arms.items()
    }
    return Scenario(
        name=document.path.stem,
        description=outline.description,
        seeds=outline.seeds,
        min_cell=outline.min_cell,
        data=source,
        arms={name: arm for name, arm in resolved.items() if name in arms or not arms},
    )


def _source(document: Document, options: Options) -> Source:
    with document.checking("data", "source"):
        if "source" not in options:
            stray = next((key for key in options if key not in Source.model_fields), "")
            raise ValueError(
                f"this key is missing{f' (is it mistyped as {stray!r}?)' if stray else ''}. "
                f"Name one of: {', '.join(SOURCES.entries)}."
            )
        name = SOURCES.spell(options["source"])
    with document.checking("data"):
        source = cast(Source, SOURCES.load(name).model_validate(options | {"source": name}))
    # A path in a file is relative to that file; one on the command line, to the working folder.
    paths = {
        key: (
            (Path() if document.was_assigned("data", key) else document.path.parent) / value.expanduser()
        ).resolve()
        for key, value in source
        if isinstance(value, Path)
    }
    return source.model_copy(update=paths)


def _shared_options(document: Document, outline: Outline) -> dict[tuple[str, str], Options]:
    shared = {}
    for choice, (registry, section) in _CHOICES.items():
        for typed, options in getattr(outline, section).items():
            with document.checking(section, typed):
                name = registry.spell(typed)
                registry.load(name).model_validate(options | {"name": name})
            shared[choice, name] = options
    return shared


def _arm(
    document: Document, name: str, arm: ArmOutline, shared: dict[tuple[str, str], Options], training: Training
) -> Arm:
    resolved: dict[str, Any] = {"scope": arm.scope, "arrival": arm.arrival, "memory": None}
    for choice, (registry, _) in _CHOICES.items():
        if (options := getattr(arm, choice)) is not None:
            with document.checking("arms", name, choice):
                merged = shared.get((choice, options["name"]), {}) | options
                resolved[choice] = registry.load(options["name"]).model_validate(merged)
    with document.checking("arms", name, "training"):
        resolved["training"] = Training.model_validate(training.model_dump() | arm.training)
    with document.checking("arms", name):
        return Arm.model_validate(resolved)
