"""How scores and names are written, in the terminal and the report alike."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from fedsim.data.cohort import Provenance

HEADINGS = {
    "within_site_auroc": "Within-site AUROC",
    "held_out_auroc": "Held-out AUROC",
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "next_period_auroc": "Next-period AUROC",
    "forgetting": "Forgetting",
    "brier": "Brier score",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "alert_rate": "Alert rate",
    "accuracy": "Accuracy",
    "f1": "F1",
}
_NAMES_SHOWN = 12

Row = Mapping[Any, Any]


def number(value: float, style: str = "z.3f") -> str:
    return "" if math.isnan(value) else format(value, style)


def span(low: float, high: float, style: str = ".3f") -> str:
    return "" if math.isnan(low) else f"{low:{style}} to {high:{style}}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + rest


def origin_text(provenance: Provenance) -> str:
    """What is real in a run, in a few words."""
    made_up = "synthetic" in provenance.notes.get("data", "")  # and not real data with injected changes
    parts = {"data": "synthetic" if made_up else provenance.data}
    origins = parts | provenance.model_dump(include={"sites", "periods"})
    return "; ".join(f"{origin} {part}" for part, origin in origins.items() if origin)
