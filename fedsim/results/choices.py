"""Which arms are compared. Validation patients alone make these choices."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

import pandas as pd

from fedsim.results.estimates import WITHIN
from fedsim.study.record import StoredScenario

BEST = "best"  # in place of the one choice, for a headline's arms that differ in several
_CHOICES = ("model", "scope", "arrival", "memory", "strategy", "training", "data")
_SCOPES = ("local", "centralized", "federated")


class Question(Enum):
    ALONE = "Does training together beat training alone?"
    POOLED = "How close does it come to pooling all records?"
    BY_PERIOD = "How close does it come when the data arrives period by period?"


@dataclass(frozen=True)
class Headline:
    question: Question
    arm: str
    reference: str
    candidates: tuple[int, int]  # that each was the best of


@dataclass(frozen=True)
class Pair:
    arm: str
    reference: str
    choice: str
    headline: bool
    by_hospital: bool


def chosen_arms(scenario: StoredScenario, validation_losses: Mapping[str, float]) -> list[str]:
    """An arm without rivals is chosen. Among rivals without validation patients, none is."""
    losses = pd.Series(validation_losses, dtype=float)
    return [
        arm
        for arm in validation_losses
        if len(rivals := scenario.rivals(arm)) == 1
        or (pd.notna(losses[arm]) and losses.reindex(rivals).idxmin() == arm)
    ]


def standings(arms: pd.DataFrame) -> dict[str, float]:
    """What makes the best arm, from rows of summary.csv.

    A pooled AUROC or a log loss would also reward knowing which hospital is sicker. The pooled AUROC stands
    in only where no arm has a score within hospitals.
    """
    within = arms[f"validation_{WITHIN}"]
    scores = within if within.notna().any() else arms["validation_auroc"]
    return dict(zip(arms["arm"], scores.fillna(-math.inf), strict=True))


def headlines(scenario: StoredScenario, standing: Mapping[str, float]) -> list[Headline]:
    """The best arms of each kind against each other, for each setting of the data. Ties go to the first."""
    found, left = [], list(standing)
    while left:
        alike = [arm for arm in left if scenario.data_of(arm) == scenario.data_of(left[0])]
        left = [arm for arm in left if arm not in alike]
        local, pooled, federated = (
            [arm for arm in alike if scenario.arms[arm].scope == each] for each in _SCOPES
        )
        at_once = {arm for arm in alike if scenario.arms[arm].arrival == "all-at-once"}
        sides = {
            Question.ALONE: (federated, local),
            Question.POOLED: (federated, pooled),
            Question.BY_PERIOD: (
                [arm for arm in federated if arm not in at_once],
                [arm for arm in pooled if arm in at_once] or [arm for arm in federated if arm in at_once],
            ),
        }
        for question, (ours, theirs) in sides.items():
            if ours and theirs:
                arm, reference = (max(side, key=standing.__getitem__) for side in (ours, theirs))
                found.append(Headline(question, arm, reference, (len(ours), len(theirs))))
    return found


def compared_pairs(scenario: StoredScenario, standing: Mapping[str, float]) -> list[Pair]:
    best = [(headline.arm, headline.reference) for headline in headlines(scenario, standing)]
    choices = {(arm, reference): choice for arm, reference, choice in like_for_like(scenario, list(standing))}
    return [
        Pair(
            arm,
            reference,
            choices.get((arm, reference), BEST),
            headline=(arm, reference) in best,
            by_hospital=scenario.arms[reference].scope == "local" != scenario.arms[arm].scope,
        )
        for arm, reference in dict.fromkeys([*best, *choices])
    ]


def like_for_like(scenario: StoredScenario, arms: Sequence[str]) -> Iterator[tuple[str, str, str]]:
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
