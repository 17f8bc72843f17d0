"""`fedsim.load_model`: risks for new patients, whose outcome is not known yet."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow.parquet
from scipy.special import expit

from fedsim.compute import repeatable
from fedsim.core.errors import FedsimError
from fedsim.core.storage import write_file
from fedsim.data.cohort.unlabelled import Unlabelled, prepare_unlabelled
from fedsim.data.source import Source
from fedsim.models.base import Model
from fedsim.models.batch import Batch
from fedsim.models.prism.explanation import explain
from fedsim.results.csv_files import write_csv
from fedsim.results.wording import origin_text
from fedsim.saved_model import ModelCard, open_model
from fedsim.study.registry import SOURCES, allowing_import_paths
from fedsim.study.scenario import PathLike, find_scenario, load_scenario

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
        self, data: PathLike, scenario: PathLike | None = None, tell: Callable[[str], object] = warnings.warn
    ) -> pd.DataFrame:
        """A row per stay in `data`, which is read as in training, or else as `scenario` reads its data.

        `tell` hears of excluded stays, unknown columns and features without a value.
        """
        new, inputs = prepare_unlabelled(self._source(data, scenario), self.card.features), self.model.inputs
        for note in self._notes(new):
            tell(note)
        with repeatable("cpu", cores=None):
            batch = inputs.encode(inputs.measure(new.samples))
            risks = expit(self.model.log_odds(batch))
            reasons = self._reasons(batch) if self.card.model.explains_itself else {}
        origin = origin_text(self.card.provenance)
        table = new.stays.assign(risk=risks, alert=risks > self.threshold, **reasons, trained_on=origin)
        return table.reset_index(drop=True)

    def _source(self, data: PathLike, scenario: PathLike | None) -> Source:
        if data == "":
            raise FedsimError("--data is empty. Give the folder or file that holds the new patients.")
        if scenario is not None:
            with allowing_import_paths(find_scenario(scenario).parent.resolve(), Path.cwd()):
                return load_scenario(scenario, data).data
        settings = self.card.data | {"path": Path(data).expanduser().resolve()}
        return cast(Source, SOURCES.load(self.card.data["source"]).model_validate(settings))

    def _notes(self, new: Unlabelled) -> list[str]:
        series, static = new.samples.series, new.samples.static
        empty = np.r_[np.isnan(series).all(axis=(0, 1)), np.isnan(static).all(axis=0)]
        lists = {
            "Stays without a risk": [
                f"{before - left:,} {reason}"
                for (_, before), (reason, left) in pairwise(new.funnel)
                if left < before
            ],
            "Measurements dropped": [f"{count:,} {reason}" for reason, count in new.dropped.items() if count],
            "Unknown to the model, and not used": list(new.unused),
            "Missing in every stay": [
                self.card.features.features[index].name for index in np.flatnonzero(empty)
            ],
        }
        return [f"{title}: {'; '.join(items)}." for title, items in lists.items() if items]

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
