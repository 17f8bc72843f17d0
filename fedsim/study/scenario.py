"""From a scenario's name or file to its resolved settings."""

import os
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import SerializeAsAny

from fedsim.core.errors import FedsimError
from fedsim.core.settings import Settings, not_one_of
from fedsim.data.source import Source
from fedsim.study.arm import Arm, Deployment
from fedsim.study.document import Document
from fedsim.study.outline import Options, Outline
from fedsim.study.resolver import Resolver

PathLike = str | os.PathLike[str]
ScenarioLike = PathLike | Mapping[str, Any]  # a file, a bundled scenario's name, or what a file would hold


class Scenario(Settings):
    name: str
    description: str
    seeds: tuple[int, ...]
    min_cell: int
    margin: float
    data: SerializeAsAny[Source]
    deployment: Deployment
    arms: dict[str, Arm]  # a swept arm appears as its variants
    sweeps: dict[str, dict[str, dict[str, Any]]]  # by arm and variant, the swept keys' values
    arm_data: dict[str, SerializeAsAny[Source]]  # for the variants that sweep a data key


def bundled_scenarios() -> dict[str, Path]:
    folder = Path(str(resources.files("fedsim.scenarios")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def import_folders(scenario: ScenarioLike) -> tuple[Path, ...]:
    """Where a model of the user's own may be."""
    beside = [] if isinstance(scenario, Mapping) else [find_scenario(scenario).parent.resolve()]
    return (*beside, Path.cwd())


def find_scenario(name: PathLike) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise FedsimError(f"The scenario is a {type(name).__name__}. Give a file, a bundled name or a dict.")
    path = Path(name).expanduser()
    if path.is_file():
        return path
    bundled = bundled_scenarios()
    # The documented `scenarios/NAME.yaml` also works outside a checkout.
    if path.parent in (Path(), Path("scenarios")) and path.suffix in ("", ".yaml") and path.stem in bundled:
        return bundled[path.stem]
    raise FedsimError(f"{name}: no such file, and {not_one_of('bundled scenario', path.stem, bundled)}")


def load_scenario(
    name: ScenarioLike,
    data: PathLike | None = None,
    arms: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
) -> Scenario:
    document = Document(name if isinstance(name, Mapping) else find_scenario(name))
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
    resolver = Resolver(document, outline)
    resolver.require_few_jobs(arms or outline.arms)
    source = resolver.source()
    resolved: dict[str, Arm] = {}
    sweeps: dict[str, dict[str, Options]] = {}
    arm_data, folders = {}, set()
    for arm in outline.arms:
        if arms and arm not in arms:
            continue
        for variant in resolver.variants(arm):
            if variant.name.lower() in folders:
                raise FedsimError(
                    f"{document.place('arms', arm)}: two arms are named {variant.name}. Rename one."
                )
            folders.add(variant.name.lower())
            resolved[variant.name] = variant.arm
            if variant.values:
                sweeps[arm] = sweeps.get(arm, {}) | {variant.name: variant.values}
            if variant.source is not None:
                arm_data[variant.name] = variant.source
    return Scenario(
        name=document.path.stem if document.path else "study",
        description=outline.description,
        seeds=outline.seeds,
        min_cell=outline.min_cell,
        margin=outline.margin,
        deployment=outline.deployment,
        data=source,
        arms=resolved,
        sweeps=sweeps,
        arm_data=arm_data,
    )
