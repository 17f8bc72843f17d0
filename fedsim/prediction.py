"""`fedsim.load_model`: risks for new patients, whose outcome is not known yet."""

import re
import shlex
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet
from scipy.special import expit

from fedsim.compute import repeatable
from fedsim.core.errors import FedsimError
from fedsim.core.settings import find_spelling, not_one_of
from fedsim.core.storage import write_file
from fedsim.data.cohort.unlabelled import Unlabelled, prepare_unlabelled
from fedsim.data.inspection.departures import Departure, departures
from fedsim.data.reading.cells import Spelling
from fedsim.data.reading.frames import Data, as_path
from fedsim.data.source import Source
from fedsim.models.base import Model
from fedsim.models.batch import Batch
from fedsim.models.prism.explanation import explain
from fedsim.results.csv_files import write_csv
from fedsim.results.wording import origin_text
from fedsim.saved_model import ModelCard, open_model
from fedsim.study.registry import allowing_import_paths
from fedsim.study.scenario import PathLike, ScenarioLike, import_folders, load_scenario

_FIRST_COLUMNS = ["stay", "patient", "risk", "alert"]
_UNCERTAIN_INPUTS = 3


def load_model(folder: PathLike, site: str | None = None) -> "Predictor":
    """Opens a run's `arms/ARM/seed-K/model`. Raises FedsimError if that holds no model.

    For an arm with `site_heads`, `site` picks a hospital's head in place of their average.
    """
    with allowing_import_paths(Path.cwd()):
        return Predictor(*open_model(Path(folder).expanduser(), site))


@dataclass(frozen=True)
class Predictor:
    card: ModelCard
    model: Model

    @property
    def threshold(self) -> float:
        """The risk above which a stay gets an alert."""
        return float(expit(float(self.model.calibration.threshold)))

    def predict(
        self,
        data: Data,
        scenario: ScenarioLike | None = None,
        tell: Callable[[str], object] = warnings.warn,
        *,
        overrides: Mapping[str, Any] | None = None,
        as_is: Collection[str] = (),
    ) -> pd.DataFrame:
        """A row per stay in `data`, which is read as in training, or else as `scenario` reads its data.

        `data` is a path, a DataFrame, or several by name. `overrides` changes data settings, as `--set` does.
        `tell` hears of excluded stays, unknown columns, and features that are empty or unlike those in
        training. One that is plainly in another unit is refused, unless `as_is` names it.
        """
        with as_path(data) as path:
            source = self._source(path, scenario, overrides or {})
            with _advising_on_settings():
                new = prepare_unlabelled(source, self.card.features)
        inputs = self.model.inputs
        measured = inputs.measure(new.samples)
        unusual = departures(inputs, measured, new)
        self._refuse_other_units(unusual, [as_is] if isinstance(as_is, str) else as_is)
        for note in self._notes(new, unusual):
            tell(note)
        with repeatable("cpu", cores=None):
            batch = inputs.encode(measured)
            risks = expit(self.model.log_odds(batch))
            reasons = self._reasons(batch) if self.card.model.explains_itself else {}
        origin = origin_text(self.card.provenance)
        table = new.stays.assign(risk=risks, alert=risks > self.threshold, **reasons, trained_on=origin)
        return table.reset_index(drop=True)

    def _source(self, path: PathLike, scenario: ScenarioLike | None, overrides: Mapping[str, Any]) -> Source:
        if others := [key for key in overrides if not key.lower().startswith("data.")]:
            raise FedsimError(f"--set {others[0]}: the model is trained. Only keys below data can change.")
        if scenario is None:
            spelling = Spelling.model_validate(self.card.data.get("spelling", {})).remembered()
            scenario = {"data": self.card.data | {"spelling": spelling.model_dump()}, "arms": {"any": {}}}
        with allowing_import_paths(*import_folders(scenario)):
            return load_scenario(scenario, path, overrides=overrides).data

    def _refuse_other_units(self, unusual: list[Departure], as_is: Collection[str]) -> None:
        names = [feature.name for feature in self.card.features.features]
        if unknown := [typed for typed in as_is if not find_spelling(typed, names)]:
            raise FedsimError(f"--as-is: {not_one_of('feature', unknown[0], names)}")
        if refused := [
            each for each in unusual if each.other_unit and not find_spelling(each.feature, as_is)
        ]:
            findings = " ".join(
                f"{each.feature} seems to be in another unit: {each.finding}." for each in refused
            )
            options = " ".join(f"--as-is {shlex.quote(each.feature)}" for each in refused)
            raise FedsimError(
                f"{findings} Convert the values, or if they are right, give {options} (as_is in Python)."
            )

    def _notes(self, new: Unlabelled, unusual: list[Departure]) -> list[str]:
        counts = zip(self.card.features.features, new.value_counts, strict=True)
        lists = {
            "Stays without a risk": [
                f"{before - left:,} {reason}"
                for (_, before), (reason, left) in pairwise(new.funnel)
                if left < before
            ],
            "Measurements dropped": [f"{count:,} {reason}" for reason, count in new.dropped.items() if count],
            "Unknown to the model, and not used": list(new.unused),
            "Missing in every stay": [feature.name for feature, count in counts if count == 0],
            "Unlike the training patients": [f"{each.feature} ({each.finding})" for each in unusual],
        }
        return [
            *new.assumptions,
            *(f"{title}: {'; '.join(items)}." for title, items in lists.items() if items),
        ]

    def _reasons(self, batch: Batch) -> dict[str, Any]:
        explanation = explain(self.model, batch)
        reasons: dict[str, Any] = {}
        if explanation.nearest_prototype is not None:
            reasons["prototype"] = explanation.nearest_prototype
        if explanation.calibrated:
            # Confidence also falls with attention, and a value just measured is not what a reader doubts.
            stale = np.column_stack([batch.at_last_step(batch.gaps) > 0, ~batch.static_observed])
            ranked = np.where(stale, explanation.confidence, np.inf).argsort(axis=1, kind="stable")
            names = [feature.name for feature in self.card.features.features]
            reasons["least_certain_inputs"] = [
                "; ".join(names[index] for index in order[: min(count, _UNCERTAIN_INPUTS)])
                for order, count in zip(ranked, stale.sum(axis=1), strict=True)
            ]
        return reasons


@contextmanager
def _advising_on_settings() -> Iterator[None]:
    """The readers' advice names keys of a scenario, which someone who has only the model cannot edit."""
    try:
        yield
    except FedsimError as error:
        key = re.search(r"(?:[Ss]et|in|change|Change) (data(?:\.[a-z_]+)+)", str(error))
        if key is None:
            raise
        raise FedsimError(f"{error} Here that is --set {key[1]}=VALUE (overrides in Python).") from None


def check_destination(path: Path) -> None:
    """Only earlier risks are ever replaced."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise FedsimError(f"--out {path}: give a file that ends in .csv or .parquet.")
    if path.exists() and _columns(path)[: len(_FIRST_COLUMNS)] != _FIRST_COLUMNS:
        raise FedsimError(f"{path} exists, and fedsim predict did not write it. Choose another --out.")


def _columns(path: Path) -> list[str]:
    try:
        if path.suffix.lower() == ".csv":
            return list(pd.read_csv(path, nrows=0).columns)
        return list(pyarrow.parquet.read_schema(path).names)
    except (ValueError, OSError):
        return []


def write_risks(path: Path, risks: pd.DataFrame) -> None:
    if path.suffix.lower() == ".csv":
        write_csv(path, risks, shared=False)
    else:
        write_file(path, risks.to_parquet(index=False))
