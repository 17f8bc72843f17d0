"""A job's figures over all hospitals. Each is a function of sums over them, so none needs a patient's row."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd
from scipy.special import expit

from fedsim.data.cohort import ALL
from fedsim.metrics import BINS_PER_LOG_ODDS, UNSCORED, Histogram
from fedsim.results.estimates import UNDEFINED, Estimate, Estimates, overall
from fedsim.results.hospitals import HospitalFigures, hospital_figures
from fedsim.results.measures import MEASURES, Measures
from fedsim.results.score_rows import BY_GROUP, grouped, metric_rows, read_rows
from fedsim.study.job_folder import JobFolder
from fedsim.study.record import RunRecord
from fedsim.subgroups import KINDS

VALIDATION = ("auroc", "log_loss")


class Pooled(Protocol):
    """Replicates resample the same patients in every job, so that differences are paired."""

    def estimates(self) -> Estimates:
        """`overall` MEASURES of the final model, and OVER_TIME for an arm that learns period by period."""

    def subgroups(self) -> Estimates:
        """BY_GROUP, for each sex and age band."""

    def metrics(self) -> pd.DataFrame:
        """The rows of metrics.csv for the site ALL."""

    def validation(self) -> dict[str, float]:
        """The final model's VALIDATION scores."""

    def histogram(self) -> Histogram:
        """The final model's risks, for curves. A few bins will do."""

    def first_risks(self) -> "pd.Series[float]":
        """By period, the mean risk from the model as it was after the first."""


def open_pooled(folder: Path, record: RunRecord, arm: str, seed: int) -> Pooled:
    incremental = record.scenario.arms[arm].arrival == "incremental"
    return PooledRows(JobFolder.of(folder, arm, seed), record.cohort.periods, incremental)


def open_hospitals(
    folder: Path, record: RunRecord, arms: Sequence[str], pairs: Sequence[tuple[str, str]]
) -> HospitalFigures:
    """Of the hospitals that give figures, which need not be all."""

    def rows_of(arm: str, seed: int) -> pd.DataFrame:
        return read_rows(JobFolder.of(folder, arm, seed).scores)

    return hospital_figures(rows_of, arms, record.scenario.seeds, record.cohort.periods, pairs)


class PooledRows:
    """From a job's files with a row for each stay."""

    def __init__(self, job: JobFolder, periods: Sequence[str], incremental: bool) -> None:
        self._job, self._periods, self._incremental = job, periods, incremental

    def _rows(self, trained_through: str | None = None) -> pd.DataFrame:
        rows = read_rows(self._job.scores)
        return rows if trained_through is None else rows[rows["trained_through"] == trained_through]

    def estimates(self) -> Estimates:
        return pooled_estimates(self._rows(), self._periods, self._incremental)

    def subgroups(self) -> Estimates:
        final = self._rows(self._periods[-1])
        return {key: value for kind in KINDS for key, value in grouped(final, kind, BY_GROUP).items()}

    def metrics(self) -> pd.DataFrame:
        return metric_rows(self._rows().assign(site=ALL), self._periods)

    def validation(self) -> dict[str, float]:
        rows = read_rows(self._job.validation).assign(unit=0, alert=False)
        if rows.empty:
            return dict.fromkeys(VALIDATION, np.nan)
        measures = Measures(rows, np.zeros(len(rows), int))
        return {score: measures.score(score).item() for score in VALIDATION}

    def histogram(self) -> Histogram:
        return Histogram.from_table(
            self._rows(self._periods[-1])[["bin", "negatives", "positives"]].to_numpy()
        )

    def first_risks(self) -> "pd.Series[float]":
        rows = self._rows(self._periods[0])
        stays = rows["negatives"] + rows["positives"]
        risks = (stays * expit(rows["bin"] / BINS_PER_LOG_ODDS)).mask(rows["bin"] == UNSCORED)
        means = risks.groupby(rows["period"]).sum(skipna=False) / stays.groupby(rows["period"]).sum()
        return pd.Series(means, list(self._periods), float)


def pooled_estimates(scores: pd.DataFrame, periods: Sequence[str], incremental: bool) -> Estimates:
    final = scores[scores["trained_through"] == periods[-1]]
    estimates = dict.fromkeys(map(overall, MEASURES), UNDEFINED)  # should no site have sent scores
    estimates |= grouped(final.assign(site=ALL), "site", MEASURES)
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


def _period_aurocs(scores: pd.DataFrame, model_for: Mapping[str, str]) -> dict[str, Estimate]:
    """A period with one class is left out for every arm alike.

    One that only this arm cannot score stays, undefined: a mean over other periods would not compare.
    """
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
