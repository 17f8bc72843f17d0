"""Paired differences between arms that differ in one choice."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fedsim.data.cohort import ALL
from fedsim.results.bootstrap import UNDEFINED, Estimate
from fedsim.results.estimates import OVER_TIME, Estimates
from fedsim.results.measures import RANKING
from fedsim.results.run_folder import Record
from fedsim.results.sweeps import rivals

COMPARED = (*RANKING, "brier", *OVER_TIME)
COLUMNS = ["arm", "reference", "choice", "site", "metric", "arm_value", "reference_value", "difference"]
COLUMNS += ["low", "high", "sd", "verdict", "n", "events"]
BETTER, WORSE, UNCLEAR = "better", "worse", "no clear difference"
TOO_FEW, NO_MODEL, OTHER_PATIENTS = "too few events to tell", "no model to compare", "other test patients"
_LOWER_IS_BETTER = ("brier", "forgetting")
_SCOPES = ("local", "centralized", "federated")


def compare(record: Record, estimates: Mapping[str, Estimates]) -> pd.DataFrame:
    """`estimates` holds the arms that stand in verdicts."""
    rows = []
    for arm, reference, choice in pairs(record, list(estimates)):
        by_hospital = choice == "scope" and record["scenario"]["arms"][reference]["scope"] == "local"
        for key, estimate in estimates[arm].items():
            by, site, metric = key
            wanted = by == "site" and metric in COMPARED and (site == ALL or by_hospital)
            if wanted and (metric not in OVER_TIME or key in estimates[reference]):
                difference = _difference(estimate, estimates[reference].get(key, UNDEFINED), metric)
                names = {"arm": arm, "reference": reference, "choice": choice, "site": site, "metric": metric}
                rows.append(names | difference)
    return pd.DataFrame(rows, columns=COLUMNS)


def pairs(record: Record, arms: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Each arm, its reference, and the one choice that they differ in.

    The reference is each narrower scope, all data at once, fine-tuning, or else the arm listed first.
    """
    settings, choices, contests = record["scenario"]["arms"], _choices(record), rivals(record)
    # Arms tuned over the same grid made the same choice, whichever values their validation picked.
    grids = {
        arm: {choice: {choices[rival][choice] for rival in contests[arm]} for choice in choices[arm]}
        for arm in arms
    }

    def precedence(arm: str) -> tuple[int, bool, bool]:
        memory = settings[arm]["memory"]
        return (
            _SCOPES.index(settings[arm]["scope"]),
            bool(memory),
            bool(memory and memory["name"] != "finetune"),
        )

    ranked = sorted(arms, key=precedence)
    for arm in arms:
        references = defaultdict(list)
        for other in ranked[: ranked.index(arm)]:
            differing = [
                choice
                for choice, value in choices[arm].items()
                if value != choices[other][choice]
                and (grids[arm][choice] != grids[other][choice] or choice in ("scope", "arrival"))
            ]
            if len(differing) <= 1 or differing == ["arrival", "memory"]:
                references[differing[0] if differing else "none"].append(other)
        for choice, others in references.items():
            yield from ((arm, other, choice) for other in (others if choice == "scope" else others[:1]))


def _choices(record: Record) -> dict[str, dict[str, str]]:
    return {
        name: {
            "model": json.dumps(arm["model"], sort_keys=True),
            "scope": arm["scope"],
            "arrival": arm["arrival"],
            **{
                choice: json.dumps(arm[choice], sort_keys=True)
                for choice in ("memory", "strategy", "training")
            },
            "data": json.dumps(
                record["scenario"]["arm_data"].get(name, record["scenario"]["data"]), sort_keys=True
            ),
        }
        for name, arm in record["scenario"]["arms"].items()
    }


def _difference(estimate: Estimate, reference: Estimate, metric: str) -> dict[str, Any]:
    paired = estimate.stays == reference.stays
    columns = estimate.minus(reference if paired else UNDEFINED).columns()
    difference = columns.pop("value")
    if not paired:
        verdict = OTHER_PATIENTS
    elif np.isnan(columns["low"]):
        verdict = NO_MODEL if np.isnan(difference) and estimate.rarer_units else TOO_FEW
    elif columns["low"] <= 0 <= columns["high"]:
        verdict = UNCLEAR
    else:
        verdict = BETTER if (columns["high"] < 0) == (metric in _LOWER_IS_BETTER) else WORSE
    values = {"arm_value": estimate.value, "reference_value": reference.value, "difference": difference}
    return values | columns | {"verdict": verdict}
