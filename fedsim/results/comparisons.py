"""Differences between arms, overall, by size and at each hospital, and the verdict on each."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from fedsim.data.cohort import ALL
from fedsim.results.choices import Pair
from fedsim.results.estimates import (
    HELD_OUT,
    HELD_OUT_BAND,
    NO_MODEL,
    NO_PAIRS,
    OVER_TIME,
    SIZE_BANDS,
    TOO_FEW,
    WITHIN,
    Estimate,
    Estimates,
    PairCounts,
    difference,
    over_seeds,
    overall,
    size_band,
)
from fedsim.results.measures import RANKING
from fedsim.results.pooled import Gaps, Pooled
from fedsim.results.sizes import shrunken, size_groups
from fedsim.study.record import RunRecord, StoredScenario

COMPARED = (WITHIN, *RANKING, "brier", HELD_OUT, *OVER_TIME)
_FIGURES = ["arm_value", "reference_value", "difference", "low", "high", "sd", "verdict", "n", "events"]
_SHRUNKEN = ["shrunken", "shrunken_low", "shrunken_high"]
COLUMNS = ["arm", "reference", "choice", "site", "metric", *_FIGURES, "headline", "se", "size", *_SHRUNKEN]
SIZE_COLUMNS = ["arm", "reference", "size", "hospitals", *_FIGURES, "headline"]

BETTER, WORSE, NO_WORSE, UNCLEAR = "better", "worse", "no worse", "no clear difference"
TOO_FEW_SEEDS = "too few seeds to tell"
BY_SIZE = {verdict: f"{verdict}, by size" for verdict in (BETTER, WORSE, NO_WORSE, UNCLEAR, TOO_FEW_SEEDS)}
_MOST_LUCK = 0.03  # that is assumed of a single seed, as one side of an interval
_LOWER_IS_BETTER = ("brier", "forgetting")

Figures = dict[Any, Any]


class ArmScores:
    """An arm's pooled figures as means over its seeds, on all its patients or without another arm's gaps."""

    def __init__(self, jobs: Sequence[Pooled]) -> None:
        self.jobs = jobs
        self.gaps: Gaps = frozenset().union(*(job.gaps() for job in jobs))
        self._estimates: dict[Gaps, Estimates] = {}
        self._counts: dict[Gaps, list[dict[int, PairCounts]]] = {}

    def counts(self, without: Gaps) -> list[dict[int, PairCounts]]:
        if without not in self._counts:
            self._counts[without] = [job.pair_counts(without) for job in self.jobs]
        return self._counts[without]

    def within(self, bands: Sequence[int], without: Gaps) -> Estimate:
        sums = [sum((seed.get(band, NO_PAIRS) for band in bands), NO_PAIRS) for seed in self.counts(without)]
        return Estimate.over_seeds([each.auroc() for each in sums])

    def estimates(self, without: Gaps) -> Estimates:
        if without not in self._estimates:
            found = over_seeds([job.estimates(without) for job in self.jobs])
            found[overall(WITHIN)] = self.within(SIZE_BANDS, without)
            if HELD_OUT_BAND in self.counts(without)[0]:
                found[overall(HELD_OUT)] = self.within([HELD_OUT_BAND], without)
            self._estimates[without] = found
        return self._estimates[without]


def compare(
    record: RunRecord, pairs: Iterable[Pair], arms: Mapping[str, ArmScores], hospitals: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """comparisons.csv and sizes.csv. `hospitals` holds the differences that hospitals have given."""
    scenario, rows, sizes = record.scenario, [], []
    own = defaultdict(list)
    for figures in hospitals.to_dict("records"):
        own[figures["arm"], figures["reference"]].append(figures)
    for pair in pairs:
        ours, theirs = arms[pair.arm], arms[pair.reference]
        without = ours.gaps | theirs.gaps  # both are scored on the patients for whom both have a model
        found = _overall(ours.estimates(without), theirs.estimates(without), bool(without), scenario)
        if pair.headline or pair.by_hospital:
            by_size = _by_size(ours, theirs, without, scenario)
            sizes += [row | vars(pair) for row in by_size]
            lacking = {site for period, site in without if period == record.cohort.periods[-1]}
            given = own[pair.arm, pair.reference]
            for row in given:
                if row["site"] in lacking or scenario.holds_out(pair.arm, row["site"]):
                    row["obstacle"] = NO_MODEL
            found += _by_hospital(given, by_size, scenario)
        rows += [row | vars(pair) for row in found]
    return pd.DataFrame(rows, columns=COLUMNS), pd.DataFrame(sizes, columns=SIZE_COLUMNS)


def _overall(ours: Estimates, theirs: Estimates, gaps: bool, scenario: StoredScenario) -> list[Figures]:
    rows = []
    for metric in COMPARED:
        if (key := overall(metric)) in ours and key in theirs:
            row = {"site": ALL, "metric": metric} | difference(ours[key], theirs[key])
            rows += judged([row | {"obstacle": NO_MODEL} if gaps and not row["n"] else row], scenario)
    return rows


def _by_size(ours: ArmScores, theirs: ArmScores, without: Gaps, scenario: StoredScenario) -> list[Figures]:
    counts = ours.counts(without)[0]
    rows = [
        {
            "size": size,
            "bands": bands,
            "hospitals": sum(counts[band].hospitals for band in bands),
            "metric": WITHIN,
        }
        | difference(ours.within(bands, without), theirs.within(bands, without))
        for size, bands in size_groups(counts).items()
    ]
    return judged(rows, scenario)


def _by_hospital(given: list[Figures], by_size: list[Figures], scenario: StoredScenario) -> list[Figures]:
    """A hospital with too few events of its own takes the verdict on those of its size, marked as such."""
    rows = [
        row
        for metric in COMPARED
        for row in judged([row for row in given if row["metric"] == metric], scenario)
    ]
    group_of = {band: group for group in by_size for band in group["bands"]}
    peers = []
    for row in rows:
        if row["obstacle"] in ("", TOO_FEW) and (
            group := group_of.get(row.get("band") or size_band(row["n"]))
        ):
            row["size"] = group["size"]
            if row["metric"] == "auroc" and not group["obstacle"] and group["hospitals"] > 1:
                peers.append((row, [row["difference"], row["se"], group["difference"], group["se"]]))
                if row["obstacle"]:
                    row["verdict"] = BY_SIZE[group["verdict"]]
    if peers:
        estimates = np.transpose(shrunken(*np.transpose([figures for _, figures in peers])))
        for (row, _), estimate in zip(peers, estimates, strict=True):
            row.update(zip(_SHRUNKEN, estimate, strict=True))
    return rows


def judged(family: Sequence[Figures], scenario: StoredScenario) -> list[Figures]:
    """Gives verdicts to differences that are looked at together, such as those of all hospitals.

    Their intervals widen by Benjamini and Yekutieli's rule, so that on average at most one in twenty of
    those that exclude zero is a false finding. One alone keeps its interval.
    """
    cautious = _with_room_for_luck if len(scenario.seeds) == 1 else dict
    tested = [row for row in family if not row["obstacle"]]

    def widened(row: Figures, findings: int) -> Figures:
        tail = 0.025 * findings / len(tested)
        more = stdtrit(row["freedom"], tail) / stdtrit(row["freedom"], 0.025) - 1
        return row | {end: row[end] + more * (row[end] - row["difference"]) for end in ("low", "high")}

    def with_verdict(row: Figures) -> Figures:
        plain, safe = (_read_interval(each, scenario.margin) for each in (row, cautious(row)))
        return row | {"verdict": TOO_FEW_SEEDS if safe == UNCLEAR != plain else safe}

    findings = len(tested)
    while findings > 1:
        intervals = [cautious(widened(row, findings)) for row in tested]
        clear = sum(not row["low"] <= 0 <= row["high"] for row in intervals)
        if clear >= findings:
            break
        findings = max(clear, 1)
    return [
        row | {"verdict": row["obstacle"]} if row["obstacle"] else with_verdict(widened(row, findings))
        for row in family
    ]


def _with_room_for_luck(row: Figures) -> Figures:
    """One seed cannot measure the luck of training, so assume enough to double a narrow interval."""
    sides = np.abs([row["low"] - row["difference"], row["high"] - row["difference"]])
    below, above = np.hypot(sides, np.minimum(np.sqrt(3) * sides, _MOST_LUCK))
    return row | {"low": row["difference"] - below, "high": row["difference"] + above}


def _read_interval(row: Figures, margin: float) -> str:
    least, most = (
        (-row["high"], -row["low"]) if row["metric"] in _LOWER_IS_BETTER else (row["low"], row["high"])
    )
    if least > 0:
        return BETTER
    if least > -margin and row["metric"] != "brier":  # which lies on another scale
        return NO_WORSE
    return WORSE if most < 0 else UNCLEAR
