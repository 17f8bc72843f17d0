"""ROC, precision-recall and calibration curves, coarse enough to show no single patient."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from fedsim.metrics import Histogram
from fedsim.report.blocks import Block, Figure
from fedsim.report.charts import Plot, Points, lines
from fedsim.report.finished_run import FinishedRun
from fedsim.results.estimates import MIN_EVENTS

_GRID = np.linspace(0, 1, 51)
_RISK_GROUPS, _STAYS_PER_RISK_GROUP = 10, 20


def roc(histogram: Histogram) -> Points:
    false, true = (
        np.r_[0, part[::-1].cumsum()] / part.sum() for part in (histogram.negatives, histogram.positives)
    )
    return [(0, 0), *zip(_GRID, np.interp(_GRID, false, true), strict=True)]


def precision_recall(histogram: Histogram) -> Points:
    """At each recall, the precision of the highest threshold that reaches it."""
    found, alerts = (
        histogram.positives[::-1].cumsum(),
        (histogram.positives + histogram.negatives)[::-1].cumsum(),
    )
    reached = np.searchsorted(found / histogram.events, _GRID[1:] - 1e-12)
    return list(zip(_GRID[1:], (found / alerts)[reached], strict=True))


def calibration(histogram: Histogram, smallest_group: int) -> Points:
    """Mean risk and outcome rate in groups of equal size. Stays with one risk stay in one group.

    A group with too few of either outcome joins the next.
    """
    stays = histogram.negatives + histogram.positives
    count = min(_RISK_GROUPS, max(1, histogram.size // _STAYS_PER_RISK_GROUP))
    group = (stays.cumsum() - stays) * count // histogram.size
    parts = histogram.negatives, histogram.positives, stays * expit(histogram.log_odds)
    shown, waiting = [], np.zeros(3)
    for sums in np.column_stack([np.bincount(group, part) for part in parts]):
        waiting = waiting + sums
        if waiting[:2].min() >= smallest_group:
            shown.append(waiting)
            waiting = np.zeros(3)
    if shown:
        shown[-1] += waiting
    return [(risk / (others + events), events / (others + events)) for others, events, risk in shown]


def curves(run: FinishedRun) -> Iterator[Block]:
    histograms = {}
    for arm in run.drawn:
        histogram = run.pooled(arm).histogram()
        if histogram.scored and MIN_EVENTS <= histogram.events <= histogram.size - MIN_EVENTS:
            histograms[arm] = histogram
    if not histograms:
        if run.drawn:
            yield f"Curves need a model, {MIN_EVENTS} test stays with the outcome and as many without."
        return
    rocs = {arm: roc(histogram) for arm, histogram in histograms.items()}
    precisions = {arm: precision_recall(histogram) for arm, histogram in histograms.items()}
    risks = {arm: calibration(histogram, run.smallest_group) for arm, histogram in histograms.items()}
    rate = histograms[next(iter(histograms))].events / histograms[next(iter(histograms))].size
    top = min(1.0, 1.1 * max([rate, *(max(point) for points in risks.values() for point in points)]))
    plots = [
        Plot("ROC", "1 - specificity", "Sensitivity", rocs, (), (0, 1), [(0, 0), (1, 1)], markers=False),
        Plot(
            "Precision and recall",
            "Sensitivity",
            "Precision",
            precisions,
            (),
            (0, 1),
            [(0, rate), (1, rate)],
            markers=False,
        ),
        Plot("Calibration", "Predicted risk", "Observed rate", risks, (), (0, top), [(0, 0), (top, top)]),
    ]
    yield Figure(
        "curves",
        "The final models on all test stays. The dotted line is chance, or for calibration, perfect risks; "
        "each calibration dot is a group of stays of similar risk. Point at a name to single it out."
        + run.first_seed_note,
        lines(plots, run.by_interest),
    )
