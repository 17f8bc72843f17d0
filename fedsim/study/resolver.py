"""Fills in an outline: each source, model, memory and strategy checks its own options."""

import difflib
import hashlib
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from fedsim.core.errors import FedsimError
from fedsim.core.settings import Settings, find_spelling, not_one_of
from fedsim.data.source import Source
from fedsim.study.arm import Arm, Training
from fedsim.study.document import Document, with_value
from fedsim.study.outline import ArmOutline, Options, Outline
from fedsim.study.registry import MEMORIES, MODELS, SOURCES, STRATEGIES, Registry, is_import_path
from fedsim.study.sweep import Sweep, variant_count, variants

MAX_JOBS = 10_000
_WIDEST, _WIDEST_PER_FEATURE = 1_024, 256

_FIRST_DIGESTS: dict[type, str] = {}
# For each choice of an arm: its registry, and the section that holds options shared between arms.
_CHOICES: dict[str, tuple[Registry, str]] = {
    "model": (MODELS, "models"),
    "memory": (MEMORIES, "memories"),
    "strategy": (STRATEGIES, "strategies"),
}

Place = tuple[str, ...]


@dataclass(frozen=True)
class Variant:
    name: str
    arm: Arm
    values: Options  # of the swept keys
    source: Source | None  # if a data key is swept


class Resolver:
    def __init__(self, document: Document, outline: Outline) -> None:
        self._document, self._outline = document, outline
        self._shared: dict[tuple[str, str], Options] = {}
        for choice, (registry, section) in _CHOICES.items():
            for typed, options in getattr(outline, section).items():
                with document.checking(section, typed):
                    name = registry.spell(typed)
                    _require_trainable(registry.load(name).model_validate(options | {"name": name}))
                self._shared[choice, name] = options

    def source(self, options: Options | None = None, written_at: Place = ()) -> Source:
        document, options = self._document, options or self._outline.data
        if "source" not in options and (mistyped := difflib.get_close_matches("source", options, 1)):
            with document.checking("data", mistyped[0]):
                raise ValueError(not_one_of("key", mistyped[0], ["source"]))
        with document.checking("data", "source", written_at=written_at):
            if "source" not in options:
                raise ValueError(f"this key is missing. Name one of: {', '.join(SOURCES.entries)}.")
            name = SOURCES.spell(options["source"])
        with document.checking("data", written_at=written_at):
            source = cast(Source, SOURCES.load(name).model_validate(options | {"source": name}))
        paths = {}
        for key, value in source:
            if isinstance(value, Path):
                # A path in a file is relative to that file; one on the command line, to the working folder.
                base = Path() if document.was_assigned("data", key) else document.folder
                paths[key] = (base / value.expanduser()).resolve()
        return source.model_copy(update=paths)

    def require_few_jobs(self, arms: Iterable[str]) -> None:
        """Counts without making the variants, which takes a millisecond each."""
        variants = 0
        for name in arms:
            with self._document.checking(*self._sweep_place(name)):
                variants += variant_count(name, self._sweep(name))
        if (jobs := variants * len(self._outline.seeds)) > MAX_JOBS:
            raise FedsimError(
                f"{self._document.place('arms')}: the arms, their variants and the seeds make {jobs:,} "
                f"trainings, and the limit is {MAX_JOBS:,}. Sweep less, or use fewer seeds."
            )

    def _sweep(self, name: str) -> Sweep:
        arm = self._outline.arms[name]
        return _keys_for(arm, self._outline.sweep | arm.sweep)

    def _sweep_place(self, name: str) -> Place:
        return ("arms", name, "sweep") if self._outline.arms[name].sweep else ("sweep",)

    def variants(self, name: str) -> Iterator[Variant]:
        """An arm without a sweep is its own only variant."""
        outline, place = self._outline.arms[name], self._sweep_place(name)
        with self._document.checking(*place):
            named = variants(name, self._sweep(name))
        plain = self._arm(name, outline)
        for variant, values in named.items():
            if not values:
                yield Variant(variant, plain, values, None)
                continue
            options = outline.model_dump(exclude={"sweep"}) | {"data": self._outline.data}
            with self._document.checking(*place):
                for key, value in values.items():
                    options = with_value(options, key, value)
                data = options.pop("data")
                changed = ArmOutline.model_validate(options)
            swept_data = any(key.startswith("data.") for key in values)
            yield Variant(
                variant,
                self._arm(name, changed, place),
                values,
                self.source(data, place) if swept_data else None,
            )

    def _arm(self, name: str, outline: ArmOutline, written_at: Place = ()) -> Arm:
        document = self._document
        resolved: dict[str, Any] = {"scope": outline.scope, "arrival": outline.arrival, "memory": None}
        for choice, (registry, _) in _CHOICES.items():
            if (options := getattr(outline, choice)) is not None:
                with document.checking("arms", name, choice, written_at=written_at):
                    merged = self._shared.get((choice, options["name"]), {}) | options
                    resolved[choice] = registry.load(options["name"]).model_validate(merged)
                    _require_trainable(resolved[choice])
        if is_import_path(resolved["model"].name):
            resolved["model_code"] = _code_digest(type(resolved["model"]))
        with document.checking("arms", name, "training", written_at=written_at):
            resolved["training"] = Training.model_validate(
                self._outline.training.model_dump() | outline.training
            )
        with document.checking("arms", name, written_at=written_at):
            return Arm.model_validate(resolved)


def _require_trainable(settings: Settings) -> None:
    """Checked here and not in the settings, so that a stored model of any size still opens."""
    options = dict(settings)
    widest = _WIDEST_PER_FEATURE if options["name"] == "concare" else _WIDEST
    for key in () if is_import_path(options["name"]) else ("hidden", "width", "summary_hidden", "kernels"):
        if (options.get(key) or 0) > widest:
            raise ValueError(
                f"{key} is {options[key]:,}, and the limit is {widest:,}. The weights grow with its square, "
                "so use a smaller one."
            )


def _code_digest(settings: type) -> str:
    """Workers import the file afresh, so this process may not go on with an older version of it."""
    digest = hashlib.sha256(Path(inspect.getfile(settings)).read_bytes()).hexdigest()
    if digest != _FIRST_DIGESTS.setdefault(settings, digest):
        raise FedsimError(
            f"{inspect.getfile(settings)} has changed since Python imported it. "
            "Reload it with importlib.reload, or restart Python."
        )
    return digest


def _keys_for(arm: ArmOutline, sweep: Sweep) -> Sweep:
    """Makes `models.prism.hidden` into `model.hidden` for an arm with that model, and drops it for others."""
    choices = {section: choice for choice, (_, section) in _CHOICES.items()}
    relative = {}
    for key, values in sweep.items():
        section, _, rest = key.partition(".")
        if section not in choices:
            relative[key] = values
            continue
        choice, (typed, _, option) = choices[section], rest.partition(".")
        name = _CHOICES[choice][0].spell(typed)
        if find_spelling(name, [(getattr(arm, choice) or {}).get("name", "")]):
            relative[f"{choice}.{option}"] = values
    return relative
