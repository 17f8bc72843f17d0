"""A job's figures over all hospitals. Each is a function of sums over them, so none needs a patient's row."""

import functools
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd
from scipy.special import expit

from fedsim.core.arrays import Array
from fedsim.core.storage import read_json
from fedsim.data.cohort import ALL
from fedsim.metrics import BINS_PER_LOG_ODDS, UNITS, UNSCORED, Histogram
from fedsim.results.estimates import (
    HELD_OUT_BAND,
    NO_PAIRS,
    RESAMPLED_WHOLE,
    UNDEFINED,
    WITHIN,
    Estimate,
    Estimates,
    PairCounts,
    overall,
    size_band,
    unit_weights,
)
from fedsim.results.hospitals import HospitalFigures, hospital_figures
from fedsim.results.measures import MEASURES, Measures
from fedsim.results.score_rows import BY_GROUP, grouped, metric_rows, read_rows
from fedsim.results.summed.figures import SCORES_FILE, PooledSums, StoredScores
from fedsim.study.job_folder import JOB_FORMAT_VERSION, JobFolder
from fedsim.study.record import RunRecord
from fedsim.subgroups import column_of, kinds

VALIDATION = (WITHIN, "auroc", "log_loss")

Gaps = frozenset[tuple[str, str]]  # a period trained through, and a site that had no model after it


class Pooled(Protocol):
    """Held-out hospitals and the job's own gaps count in no figure, and nor do the gaps given as `without`.

    Replicates resample the same patients in every job, so that differences are paired.
    """

    def gaps(self) -> Gaps: ...

    def estimates(self, without: Gaps) -> Estimates:
        """`overall` MEASURES of the final model, and OVER_TIME for an arm that learns period by period."""

    def pair_counts(self, without: Gaps) -> dict[int, PairCounts]:
        """Of the final model, by each hospital's `size_band`. Those held out are HELD_OUT_BAND."""

    def subgroups(self) -> Estimates:
        """BY_GROUP, for each subgroup."""

    def metrics(self) -> pd.DataFrame:
        """The rows of metrics.csv for the site ALL."""

    def validation(self) -> dict[str, float]:
        """The final model's VALIDATION scores."""

    def histogram(self) -> Histogram:
        """The final model's risks, for curves. A few bins will do."""

    def first_risks(self) -> "pd.Series[float]":
        """By period, the mean risk from the model as it was after the first."""


def open_pooled(folder: Path, record: RunRecord, arm: str, seed: int) -> Pooled:
    return (PooledSums if (folder / SCORES_FILE).exists() else PooledRows)(folder, record, arm, seed)


def open_hospitals(
    folder: Path, record: RunRecord, arms: Sequence[str], pairs: Sequence[tuple[str, str]]
) -> HospitalFigures:
    """Of the hospitals that give figures, which need not be all."""
    if (folder / SCORES_FILE).exists():
        return StoredScores.read(folder).hospital_figures()

    def rows_of(arm: str, seed: int) -> pd.DataFrame:
        return read_rows(JobFolder.of(folder, arm, seed).scores)

    return hospital_figures(rows_of, arms, record.scenario.seeds, record.cohort.periods, pairs)


class PooledRows:
    """From a job's files with a row for each stay."""

    def __init__(self, folder: Path, record: RunRecord, arm: str, seed: int) -> None:
        self._job, self._periods = JobFolder.of(folder, arm, seed), record.cohort.periods
        self._incremental = record.scenario.arms[arm].arrival == "incremental"
        self._kinds = list(map(column_of, kinds(record.cohort.features)))
        self._holds_out = functools.partial(record.scenario.holds_out, arm)

    def _read(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The rows of the hospitals that take part, and of those held out."""
        rows = read_rows(self._job.scores)
        outside = rows["site"].isin([site for site in rows["site"].unique() if self._holds_out(site)])
        return rows[~outside], rows[outside]

    def _rows(self, without: Gaps = frozenset()) -> pd.DataFrame:
        rows, _ = self._read()
        return rows[(rows["bin"] != UNSCORED) & ~_in_gaps(rows, "trained_through", without)]

    def _final(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[rows["trained_through"] == self._periods[-1]]

    def gaps(self) -> Gaps:
        rows, _ = self._read()
        unscored = rows[rows["bin"] == UNSCORED]
        return frozenset(zip(unscored["trained_through"], unscored["site"], strict=True))

    def estimates(self, without: Gaps) -> Estimates:
        return pooled_estimates(self._rows(without), self._periods, self._incremental, without | self.gaps())

    def pair_counts(self, without: Gaps) -> dict[int, PairCounts]:
        bands: dict[int, PairCounts] = {}
        for counts in pairs_by_hospital(self._final(self._rows(without))):
            bands[size_band(counts.n)] = bands.get(size_band(counts.n), NO_PAIRS) + counts
        outside = self._final(self._read()[1])
        if held_out := pairs_by_hospital(outside[outside["bin"] != UNSCORED]):
            bands[HELD_OUT_BAND] = sum(held_out, NO_PAIRS)
        return bands

    def subgroups(self) -> Estimates:
        final = self._final(self._rows())
        return {key: value for kind in self._kinds for key, value in grouped(final, kind, BY_GROUP).items()}

    def metrics(self) -> pd.DataFrame:
        return metric_rows(self._rows().assign(site=ALL), self._periods)

    def validation(self) -> dict[str, float]:
        rows = read_rows(self._job.validation).assign(unit=0, alert=False)
        if rows.empty:
            return dict.fromkeys(VALIDATION, np.nan)
        measures = Measures(rows, np.zeros(len(rows), int))
        concordant, pairs = read_json(self._job.log, JOB_FORMAT_VERSION).get("validation_pairs", (0, 0))
        within = concordant / pairs if pairs else np.nan
        return {WITHIN: within} | {score: measures.score(score).item() for score in VALIDATION[1:]}

    def histogram(self) -> Histogram:
        return Histogram.from_table(self._final(self._rows())[["bin", "negatives", "positives"]].to_numpy())

    def first_risks(self) -> "pd.Series[float]":
        rows = self._rows()
        rows = rows[rows["trained_through"] == self._periods[0]]
        stays = rows["negatives"] + rows["positives"]
        risks = stays * expit(rows["bin"] / BINS_PER_LOG_ODDS)
        means = risks.groupby(rows["period"]).sum() / stays.groupby(rows["period"]).sum()
        return pd.Series(means, list(self._periods), float)


def _in_gaps(rows: pd.DataFrame, period: str, gaps: Gaps) -> Array:
    return pd.MultiIndex.from_frame(rows[[period, "site"]]).isin(gaps) if gaps else np.zeros(len(rows), bool)


def pairs_by_hospital(rows: pd.DataFrame) -> list[PairCounts]:
    if rows.empty:
        return []
    site = pd.factorize(rows["site"])[0]
    measures = Measures(rows, site, unit_weights())
    units, (concordant, pairs) = measures.units(), measures.pairs()
    # Resampling a handful of patients would count a pair's noise up to three times over.
    whole = measures.n < RESAMPLED_WHOLE
    weights = unit_weights()[np.bincount(site, rows["unit"]).astype(int)[whole] % UNITS]
    concordant[whole], pairs[whole] = concordant[whole, :1] * weights, pairs[whole, :1] * weights
    negatives, positives = np.where(whole, 1, units) * units.all(axis=0)
    counts = np.column_stack([measures.n, measures.events, positives, negatives]).tolist()
    return [PairCounts(concordant[index], pairs[index], 1, *sizes) for index, sizes in enumerate(counts)]


def pooled_estimates(
    scores: pd.DataFrame, periods: Sequence[str], incremental: bool, gaps: Gaps = frozenset()
) -> Estimates:
    final = scores[scores["trained_through"] == periods[-1]]
    estimates = dict.fromkeys(map(overall, MEASURES), UNDEFINED)  # should no site have sent scores
    estimates |= grouped(final.assign(site=ALL), "site", MEASURES)
    if incremental and len(periods) > 1:
        ahead = _period_aurocs(scores, {new: old for old, new in pairwise(periods)})
        learned = _period_aurocs(scores, {period: period for period in periods[:-1]})
        # A site that had no model after a period has nothing to forget of it.
        kept = _period_aurocs(
            final[~_in_gaps(final, "period", gaps)], dict.fromkeys(periods[:-1], periods[-1])
        )
        lost = [
            first.minus(last if first.stays == (last := kept.get(period, UNDEFINED)).stays else UNDEFINED)
            for period, first in learned.items()
        ]
        estimates[overall("next_period_auroc")] = _mean_over_periods(list(ahead.values()))
        estimates[overall("forgetting")] = _mean_over_periods(lost)
    return estimates


def _period_aurocs(scores: pd.DataFrame, model_for: Mapping[str, str]) -> dict[str, Estimate]:
    """A period with one class is left out."""
    cells = scores[scores["period"].map(model_for) == scores["trained_through"]]
    aurocs = grouped(cells, "period", ["auroc"])
    return {period: auroc for (_, period, _), auroc in aurocs.items() if auroc.rarer_units}


def _mean_over_periods(periods: Sequence[Estimate]) -> Estimate:
    if not periods:
        return UNDEFINED
    # A replicate can lose a small period's only event. It keeps that period's score, not a shorter mean.
    filled = [np.where(np.isnan(each.replicates), each.value, each.replicates) for each in periods]
    replicates, (n, events) = np.mean(filled, axis=0), np.sum([each.stays[0] for each in periods], axis=0)
    rarer = sum(each.rarer_units for each in periods)
    return Estimate(replicates, replicates[:1], ((int(n), int(events)),), rarer, len(periods))
