"""Paired differences between arms that differ in one choice."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from fedsim.data.cohort import ALL
from fedsim.results.estimates import OVER_TIME, Estimates, difference, overall
from fedsim.results.measures import RANKING
from fedsim.study.record import StoredScenario

COMPARED = (*RANKING, "brier", *OVER_TIME)
COLUMNS = ["arm", "reference", "choice", "site", "metric", "arm_value", "reference_value", "difference"]
COLUMNS += ["low", "high", "sd", "verdict", "n", "events"]
BETTER, WORSE, UNCLEAR = "better", "worse", "no clear difference"
_LOWER_IS_BETTER = ("brier", "forgetting")
_CHOICES = ("model", "scope", "arrival", "memory", "strategy", "training", "data")
_SCOPES = ("local", "centralized", "federated")


def chosen_arms(scenario: StoredScenario, validation_losses: Mapping[str, float]) -> list[str]:
    """An arm without rivals is chosen. Among rivals without validation patients, none is."""
    losses = pd.Series(validation_losses, dtype=float)
    return [
        arm
        for arm in validation_losses
        if len(rivals := scenario.rivals(arm)) == 1
        or (pd.notna(losses[arm]) and losses.reindex(rivals).idxmin() == arm)
    ]


def hospital_pairs(scenario: StoredScenario, arms: Sequence[str]) -> list[tuple[str, str]]:
    """The arms and references that are also compared at each hospital."""
    return [
        (arm, reference)
        for arm, reference, choice in pairs(scenario, arms)
        if choice == "scope" and scenario.arms[reference].scope == "local"
    ]


def compare(
    scenario: StoredScenario, estimates: Mapping[str, Estimates], hospitals: pd.DataFrame
) -> pd.DataFrame:
    """`estimates` holds the arms that stand in verdicts, and `hospitals` their own differences."""
    rows = []
    for arm, reference, choice in pairs(scenario, list(estimates)):
        ours, theirs = estimates[arm], estimates[reference]
        found = [
            {"site": ALL, "metric": metric} | difference(ours[key], theirs[key])
            for metric in COMPARED
            if (key := overall(metric)) in ours and key in theirs
        ]
        if len(hospitals):
            found += hospitals[(hospitals["arm"] == arm) & (hospitals["reference"] == reference)].to_dict(
                "records"
            )  # type: ignore[arg-type]
        found.sort(key=lambda row: row["metric"] in OVER_TIME)
        names = {"arm": arm, "reference": reference, "choice": choice}
        rows += [row | names | {"verdict": _verdict(row)} for row in found]
    return pd.DataFrame(rows, columns=COLUMNS)


def pairs(scenario: StoredScenario, arms: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Each arm, its reference, and the one choice that they differ in.

    The reference is each narrower scope, all data at once, fine-tuning, or else the arm listed first.
    """

    def precedence(arm: str) -> tuple[int, bool, bool]:
        scope, memory = scenario.arms[arm].scope, scenario.arms[arm].memory
        return _SCOPES.index(scope), bool(memory), bool(memory and memory.name != "finetune")

    ranked = sorted(arms, key=precedence)
    for arm in arms:
        references = defaultdict(list)
        for other in ranked[: ranked.index(arm)]:
            differing = _differing(scenario, arm, other)
            if len(differing) <= 1 or differing == ["arrival", "memory"]:
                references[differing[0] if differing else "none"].append(other)
        for choice, others in references.items():
            yield from ((arm, other, choice) for other in (others if choice == "scope" else others[:1]))


def _differing(scenario: StoredScenario, arm: str, other: str) -> list[str]:
    """Arms tuned over the same grid made the same choice, whichever values their validation picked."""

    def made(name: str, choice: str) -> object:
        return scenario.data_of(name) if choice == "data" else getattr(scenario.arms[name], choice)

    def same_grid(choice: str) -> bool:
        ours, theirs = ([made(rival, choice) for rival in scenario.rivals(name)] for name in (arm, other))
        return all(each in theirs for each in ours) and all(each in ours for each in theirs)

    return [
        choice
        for choice in _CHOICES
        if made(arm, choice) != made(other, choice)
        and (choice in ("scope", "arrival") or not same_grid(choice))
    ]


def _verdict(row: Mapping[str, Any]) -> str:
    if row["obstacle"] or row["low"] <= 0 <= row["high"]:
        return str(row["obstacle"] or UNCLEAR)
    return BETTER if (row["high"] < 0) == (row["metric"] in _LOWER_IS_BETTER) else WORSE
