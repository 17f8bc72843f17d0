"""Which variant of a swept arm stands for it."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pandas as pd

from fedsim.results.run_folder import Record
from fedsim.results.wording import number

CHOICE_RULE = "The lowest log loss on validation patients is chosen, for each setting of the data."


def _data_values(values: Mapping[str, Any]) -> str:
    return json.dumps({key: values[key] for key in values if key.startswith("data.")}, sort_keys=True)


def rivals(record: Record) -> dict[str, list[str]]:
    """For each arm, the variants that it competes with, itself included. Other data is another contest."""
    contests = {arm: [arm] for arm in record["scenario"]["arms"]}
    for sweep in record["scenario"]["sweeps"].values():
        by_data: dict[str, list[str]] = defaultdict(list)
        for arm, values in sweep.items():
            contests[arm] = by_data[_data_values(values)]
            contests[arm].append(arm)
    return contests


def chosen_arms(record: Record, validation_losses: Mapping[str, float]) -> list[str]:
    """An arm without rivals is chosen. Among rivals without validation patients, none is."""
    contests, losses = rivals(record), pd.Series(validation_losses, dtype=float)
    return [
        arm
        for arm in validation_losses
        if len(contests[arm]) == 1
        or (pd.notna(losses[arm]) and losses.reindex(contests[arm]).idxmin() == arm)
    ]


def sweep_table(record: Record, summary: pd.DataFrame, arm: str) -> tuple[list[str], list[list[str]]]:
    """Headings, and a row for each variant that finished."""
    variants = record["scenario"]["sweeps"][arm]
    keys = list(next(iter(variants.values())))
    rows = [
        [str(variants[row["arm"]][key]) for key in keys]
        + [number(row["validation_log_loss"], ".4f"), number(row["validation_auroc"]), number(row["auroc"])]
        + ["chosen" if row["chosen"] else ""]
        for row in summary[summary["arm"].isin(variants)].to_dict("records")
    ]
    return [*keys, "Validation\nlog loss", "Validation\nAUROC", "Test\nAUROC", ""], rows
