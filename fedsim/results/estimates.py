"""An arm's scores with their bootstrap replicates: overall, by site and by subgroup."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from fedsim.data.cohort import ALL
from fedsim.results.bootstrap import UNDEFINED, Estimate, unit_weights
from fedsim.results.measures import MEASURES, RANKING, Measures
from fedsim.subgroups import KINDS

OVER_TIME = ("next_period_auroc", "forgetting")
_BY_GROUP = (*RANKING, "brier", "calibration_intercept", "sensitivity", "alert_rate")

Key = tuple[str, str, str]  # what the stays are grouped by, the group, and the score
Estimates = dict[Key, Estimate]


def overall(score: str) -> Key:
    return "site", ALL, score


def seed_estimates(scores: pd.DataFrame, periods: Sequence[str], incremental: bool) -> Estimates:
    final = scores[scores["trained_through"] == periods[-1]]
    estimates = dict.fromkeys(map(overall, MEASURES), UNDEFINED)  # should no site have sent scores
    estimates |= _grouped(final.assign(site=ALL), "site", MEASURES)
    for by in ("site", *KINDS):
        estimates |= _grouped(final, by, _BY_GROUP)
    if incremental and len(periods) > 1:
        ahead = _period_aurocs(scores, {new: old for old, new in pairwise(periods)})
        learned = _period_aurocs(scores, {period: period for period in periods[:-1]})
        kept = _period_aurocs(final, dict.fromkeys(periods[:-1], periods[-1]))
        lost = [
            first.minus(last if first.stays == (last := kept.get(period, UNDEFINED)).stays else UNDEFINED)
            for period, first in learned.items()
        ]
        estimates[overall("next_period_auroc")] = _mean_over_periods(list(ahead.values()))
        estimates[overall("forgetting")] = _mean_over_periods(lost)
    return estimates


def over_seeds(seeds: Sequence[Estimates]) -> Estimates:
    keys = dict.fromkeys(key for seed in seeds for key in seed)
    return {key: Estimate.over_seeds([seed.get(key, UNDEFINED) for seed in seeds]) for key in keys}


def _grouped(cells: pd.DataFrame, by: str, scores: Sequence[str]) -> Estimates:
    if cells.empty:
        return {}
    group, names = pd.factorize(cells[by], sort=True)
    measures = Measures(cells, group, unit_weights())
    values = {score: measures.score(score) for score in scores}
    counts = zip(names, measures.n.tolist(), measures.events.tolist(), measures.rarer_units(), strict=True)
    return {
        (by, name, score): Estimate(values[score][index], values[score][index, :1], ((n, events),), rarer)
        for index, (name, n, events, rarer) in enumerate(counts)
        for score in scores
    }


def _period_aurocs(scores: pd.DataFrame, model_for: Mapping[str, str]) -> dict[str, Estimate]:
    """A period with one class is left out for every arm alike.

    One that only this arm cannot score stays, undefined: a mean over other periods would not compare.
    """
    cells = scores[scores["period"].map(model_for) == scores["trained_through"]]
    aurocs = _grouped(cells, "period", ["auroc"])
    return {period: auroc for (_, period, _), auroc in aurocs.items() if auroc.rarer_units}


def _mean_over_periods(periods: Sequence[Estimate]) -> Estimate:
    if not periods:
        return UNDEFINED
    # A replicate can lose a small period's only event. It keeps that period's score, not a shorter mean.
    filled = [np.where(np.isnan(each.replicates), each.value, each.replicates) for each in periods]
    replicates, (n, events) = np.mean(filled, axis=0), np.sum([each.stays[0] for each in periods], axis=0)
    rarer = sum(each.rarer_units for each in periods)
    return Estimate(replicates, replicates[:1], ((int(n), int(events)),), rarer, len(periods))
