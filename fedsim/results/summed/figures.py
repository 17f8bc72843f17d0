"""scores.json: a deployment's figures as they are stored, and as the tables and the report read them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import logit

from fedsim.core.arrays import Array, Arrays
from fedsim.core.seeding import derive_seed
from fedsim.core.settings import Settings
from fedsim.core.storage import read_json, write_json
from fedsim.data.cohort import ALL
from fedsim.metrics import Histogram, risk_bins
from fedsim.protocol.scoring import BAND, EVERYONE, LEAST_BAND, PERIOD, VALIDATING, Cell, Plan
from fedsim.results.estimates import (
    NO_PAIRS,
    REPLICATES,
    SIZE_BANDS,
    UNDEFINED,
    WITHIN,
    Estimate,
    Estimates,
    Key,
    PairCounts,
    overall,
)
from fedsim.results.hospitals import HospitalFigures
from fedsim.results.measures import MEASURES, RANKING
from fedsim.results.score_rows import BY_GROUP, reading
from fedsim.results.summed.steps import ALERT_NOISE, SUMMED_SCORES
from fedsim.study.job_folder import WITHHELD
from fedsim.study.record import RunRecord
from fedsim.subgroups import column_of, kinds

FORMAT_VERSION = 1
SCORES_FILE = "scores.json"

Parts = list[tuple[float, Cell, str]]  # a figure is a weighted sum of cells' scores


def figures_of(cells: Iterable[Cell], periods: Sequence[str]) -> dict[tuple[str, int], dict[Key, Parts]]:
    """By arm and seed, the figures that get an interval."""
    jobs: dict[tuple[str, int], dict[Key, Parts]] = defaultdict(dict)
    by_period: dict[tuple[str, int], dict[tuple[str, str], Cell]] = defaultdict(dict)
    for cell in cells:
        if cell.by == PERIOD:
            by_period[cell[:2]][cell.stage, cell.group] = cell
        elif cell.by != VALIDATING and cell.stage == periods[-1]:
            scores = {EVERYONE: SUMMED_SCORES, BAND: [WITHIN]}.get(cell.by, _BY_SUBGROUP)
            jobs[cell[:2]] |= {(cell.by, cell.group, score): [(1, cell, score)] for score in scores}
    for job, own in by_period.items():
        ahead = [own[place] for place in pairwise(periods) if place in own]
        lost = [
            (own[period, period], own[periods[-1], period])
            for period in periods[:-1]
            if (period, period) in own and (periods[-1], period) in own
        ]
        over_time: dict[str, Parts] = {
            "next_period_auroc": [(1 / len(ahead), cell, "auroc") for cell in ahead],
            "forgetting": [
                (sign / len(lost), cell, "auroc")
                for ends in lost
                for sign, cell in zip((1, -1), ends, strict=True)
            ],
        }
        jobs[job] |= {overall(name): parts for name, parts in over_time.items() if parts}
    return dict(jobs)


_BY_SUBGROUP = [score for score in BY_GROUP if score in SUMMED_SCORES]


def covariance_axes(cells: Collection[Cell], periods: Sequence[str]) -> tuple[list[Key], list[str]]:
    """The figures, each with a matrix of arms by arms."""
    keys = {key for figures in figures_of(cells, periods).values() for key in figures}
    return sorted(keys), sorted({cell.arm for cell in cells})


class Scored(Settings):
    cell: Cell
    n: int
    events: int
    patients: int
    scores: dict[str, float]  # those that are defined
    alerts: tuple[int, int] = (0, 0)  # with noise, on stays without and with the outcome
    curve: Sequence[tuple[float, float]] = ()  # mean risk and fitted outcome rate, in equal shares


class StoredScores(Settings):
    arms: tuple[str, ...]  # that had finished
    plan: Plan
    cells: tuple[Scored, ...]
    covariances: tuple[tuple[tuple[float, ...], ...], ...]  # of means over seeds, along `covariance_axes`
    hospitals: dict[str, tuple[dict[str, Any], ...]] = Field(default={})  # the rows of HospitalFigures
    notes: Sequence[tuple[str, Sequence[str]]] = ()  # for the caveats: what happened, and where

    @classmethod
    def read(cls, folder: Path) -> Self:
        with reading(folder / SCORES_FILE, "Delete it and repeat the server's command") as path:
            content = read_json(path, FORMAT_VERSION)
            del content["format_version"]
            return cls.model_validate(content)

    def write(self, folder: Path) -> None:
        write_json(folder / SCORES_FILE, {"format_version": FORMAT_VERSION, **self.model_dump(mode="json")})

    def hospital_figures(self) -> HospitalFigures:
        return HospitalFigures(
            **{
                name: pd.DataFrame(
                    [{key: np.nan if value is None else value for key, value in row.items()} for row in rows]
                )
                for name, rows in self.hospitals.items()
            }
        )


class PooledSums:
    """`results.pooled.Pooled` for a deployment, where every arm is scored on the same hospitals."""

    def __init__(self, folder: Path, record: RunRecord, arm: str, seed: int) -> None:
        stored, self._periods = StoredScores.read(folder), record.cohort.periods
        self._kinds = set(map(column_of, kinds(record.cohort.features)))
        self._cells = {each.cell: each for each in stored.cells if each.cell[:2] == (arm, seed)}
        self._figures = figures_of(self._cells, self._periods).get((arm, seed), {})
        self._final, self._bands = Cell(arm, seed, self._periods[-1]), list(stored.plan.bands.values())
        keys, self._arms = covariance_axes([each.cell for each in stored.cells], self._periods)
        self._covariances = dict(zip(keys, stored.covariances, strict=True))

    def gaps(self) -> frozenset[tuple[str, str]]:
        return frozenset()

    def estimates(self, without: object) -> Estimates:
        found = {key: self._estimate(key) for key in self._figures if key[0] == EVERYONE}
        if self._final in self._cells:
            found |= _alert_estimates(self._cells[self._final], MEASURES)
        return dict.fromkeys(map(overall, MEASURES), UNDEFINED) | found

    def pair_counts(self, without: object) -> dict[int, PairCounts]:
        counts = {}
        for cell, scored in self._cells.items():
            if cell.by == BAND:
                auroc, band = self._estimate((BAND, cell.group, WITHIN)), int(cell.group)
                pairs = np.full(1 + REPLICATES, scored.scores["pairs"])
                units = [
                    round(part * scored.patients / scored.n)
                    for part in (scored.events, scored.n - scored.events)
                ]
                concordant = pairs * np.nan_to_num(auroc.replicates)
                counts[band] = PairCounts(
                    concordant, pairs, self._bands.count(band), scored.n, scored.events, *units
                )
        return counts | ({SIZE_BANDS[0]: NO_PAIRS} if LEAST_BAND in counts else {})  # for the label

    def subgroups(self) -> Estimates:
        found = {key: self._estimate(key) for key in self._figures if key[0] in self._kinds}
        for by in dict.fromkeys(key[0] for key in list(found)):
            groups = [scored for cell, scored in self._cells.items() if cell.by == by]
            for scored in groups:
                found |= _alert_estimates(scored, BY_GROUP)
            everyone = self._cells[self._final]
            rest = (
                everyone.n - sum(each.n for each in groups),
                everyone.events - sum(each.events for each in groups),
            )
            found[by, WITHHELD, "auroc"] = replace(UNDEFINED, stays=(rest,))
        return found

    def metrics(self) -> pd.DataFrame:
        return pd.DataFrame(self._metric_rows())

    def _metric_rows(self) -> Iterator[dict[str, Any]]:
        for cell, scored in self._cells.items():
            if cell.by in (EVERYONE, PERIOD):
                place = {"trained_through": cell.stage, "site": ALL, "period": cell.group}
                alerts = _alert_scores(_alert_counts(scored)) if cell == self._final else {}
                for metric in MEASURES if cell == self._final else (*RANKING, "log_loss"):
                    value = float(alerts.get(metric, scored.scores.get(metric, np.nan)))
                    yield place | {"metric": metric, "value": value, "n": scored.n, "events": scored.events}

    def validation(self) -> dict[str, float]:
        scored = self._cells.get(self._final._replace(by=VALIDATING))
        return {
            name: scored.scores.get(name, np.nan) if scored else np.nan
            for name in (WITHIN, "auroc", "log_loss")
        }

    def histogram(self) -> Histogram:
        if (scored := self._cells.get(self._final)) is None:
            return Histogram.pooled([])
        risks, rates = np.transpose(scored.curve)
        negatives, positives = (
            np.diff((part.cumsum() * count / part.sum()).round(), prepend=0).astype(np.int64)
            for part, count in ((1 - rates, scored.n - scored.events), (rates, scored.events))
        )
        table = np.column_stack([risk_bins(logit(risks), len(risks)), negatives, positives])
        return Histogram.from_table(table[negatives + positives > 0])

    def first_risks(self) -> "pd.Series[float]":
        first = [each for cell, each in self._cells.items() if cell[2:4] == (self._periods[0], PERIOD)]
        return pd.Series({each.cell.group: each.scores["risk"] for each in first}, list(self._periods), float)

    def _estimate(self, key: Key) -> Estimate:
        """Replicates are normal, with the arms' covariance: they pair as a bootstrap's do."""
        parts = self._figures[key]
        value = sum(weight * self._cells[cell].scores.get(score, np.nan) for weight, cell, score in parts)
        variances, axes = np.linalg.eigh(self._covariances[key])
        root = (axes * np.sqrt(variances.clip(min=0))) @ axes[self._arms.index(self._final.arm)]
        replicates = value + _normal_draws(key, len(root)) @ root
        strata = [self._cells[cell] for weight, cell, _ in parts if weight > 0]
        bounded = key[2] in (*RANKING, WITHIN, "next_period_auroc")
        return _estimate(replicates.clip(0, 1) if bounded else replicates, strata)


def _normal_draws(key: tuple[str, ...], columns: int) -> Array:
    """[replicate, column]: zeros for the score itself, then draws with exactly the identity as covariance."""
    half = np.linalg.qr(np.random.default_rng(derive_seed(*key)).normal(size=(REPLICATES // 2, columns))).Q
    return np.asarray(np.vstack([np.zeros(columns), half, -half]) * np.sqrt(len(half)))


def _estimate(replicates: Array, strata: Sequence[Scored]) -> Estimate:
    stays = sum(each.n for each in strata), sum(each.events for each in strata)
    rarer = sum(round(min(each.events, each.n - each.events) * each.patients / each.n) for each in strata)
    return Estimate(replicates, replicates[:1], (stays,), rarer, len(strata))


def _alert_counts(scored: Scored) -> Array:
    false, true = scored.alerts
    return np.array([true, false, scored.events - true, scored.n - scored.events - false], float)


def _alert_scores(counts: Array) -> Arrays:
    true, false, missed, quiet = counts
    shares = {
        "sensitivity": (true, true + missed),
        "specificity": (quiet, quiet + false),
        "precision": (true, true + false),
        "alert_rate": (true + false, counts.sum(axis=0)),
        "accuracy": (true + quiet, counts.sum(axis=0)),
        "f1": (2 * true, 2 * true + false + missed),
    }
    return {name: part / np.where(whole > 0, whole, np.nan) for name, (part, whole) in shares.items()}


def _alert_estimates(scored: Scored, wanted: Collection[str]) -> Estimates:
    """From the counts alone, since summed influences would take the noise out of them again."""
    counts, (by, group) = _alert_counts(scored), scored.cell[3:]
    spread = np.sqrt(counts * scored.n / scored.patients + ALERT_NOISE**2)
    scores = _alert_scores((counts + _normal_draws((by, group), 4) * spread).clip(min=0).T)
    return {(by, group, name): _estimate(each, [scored]) for name, each in scores.items() if name in wanted}
