"""A cell's scores from sums over all hospitals: what a hospital adds at each step, and what the totals tell.

No step sorts patients into bins with sharp edges. Two similar models would put all but a few patients into
the same bins, and the difference between their counts would be those few patients' outcomes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from fedsim.core.arrays import Array, Arrays
from fedsim.metrics import summed_log_losses
from fedsim.protocol.scoring import Step
from fedsim.results.estimates import RESAMPLED_WHOLE
from fedsim.risk_distribution import RiskDistribution, moments, scale_of, wave_sums

SUMMED_SCORES = ("auroc", "auprc", "log_loss", "brier", "calibration_slope", "calibration_intercept")
# An alert does have a sharp edge, so its counts get noise with this standard deviation, in stays.
ALERT_NOISE = 1.5
_MOST_BINS, _LEAST_OF_EACH_OUTCOME = 20, 15
_PAIRS_OF_A_SMALL_HOSPITAL = 100_000
_NEWTON_STEPS, _LONGEST_STEP, _CONVERGED = 15, 2.0, 1e-3


@dataclass(frozen=True)
class Stays:
    """One hospital's, in one cell."""

    log_odds: Array
    labels: Array
    alerts: Array
    units: Array


NO_STAYS = Stays(*[np.zeros(0, np.int64)] * 4)


class Curve:
    """The share of all stays at each log odds, and their outcome rate, as far as the totals tell."""

    def __init__(self, known: Arrays) -> None:
        self.distribution = RiskDistribution(known["scale"], known["waves"])
        self.log_odds, self.shares = self.distribution.grid
        line = _terms(self.log_odds, known) @ known["line"]
        rarer = self.shares * expit(-np.abs(line))
        self.bins = int(np.clip(known["stays"] * rarer.sum() // known["least"], 1, _MOST_BINS))
        # Each bin is expected to hold as many of the rarer outcome, and fades into its neighbours.
        self.places = (_below(rarer) / rarer.sum() * self.bins - 0.5).clip(0, self.bins - 1)
        if self.bins > 2:  # the line's far end is no guide to the highest risks, on which AUPRC hangs
            line = np.where(self.places == self.bins - 1, line[self.places.argmax()], line)
        self.rates = expit(line + np.interp(self.places, range(_MOST_BINS), known["bends"]))

    def at(self, stays: Stays, values: Array) -> Array:
        return np.asarray(np.interp(stays.log_odds, self.log_odds, values))

    def placements(self, stays: Stays) -> Array:
        """For each stay, the share of those with the other outcome that it is in the right order with."""
        events, others = self.shares * self.rates, self.shares * (1 - self.rates)
        return np.where(
            stays.labels,
            self.at(stays, _below(others) / others.sum()),
            1 - self.at(stays, _below(events) / events.sum()),
        )

    def precision_parts(self, stays: Stays, count: float) -> Array:
        """Their sum is that of the events' precisions, but for the square of this curve's error."""
        events = self.shares * self.rates
        above = (1 - _below(self.shares)).clip(min=0.5 / count)
        precision = ((events.sum() - _below(events)) / above).clip(0, 1)
        # An event counts in its own precision, and every stay changes that of the events below it.
        own = precision + (1 - precision) / (count * above + 0.5) + _below(events / above)
        return np.asarray(
            stays.labels * self.at(stays, own) - self.at(stays, _below(events * precision / above))
        )


def _below(shares: Array) -> Array:
    return np.asarray(shares.cumsum() - shares / 2)


def _terms(log_odds: Array, known: Arrays) -> Array:
    return np.column_stack([np.ones(len(log_odds)), (log_odds - known["scale"][0]) / known["scale"][1]])


def _count(stays: Stays, _known: Arrays) -> Arrays:
    return {"events": np.array(stays.labels.sum(), np.int64), "moments": moments(stays.log_odds)}


def _waves(stays: Stays, known: Arrays) -> Arrays:
    return {"waves": wave_sums(stays.log_odds, known["scale"])}


def _fit(stays: Stays, known: Arrays) -> Arrays:
    """For Newton steps: of the calibration `line`, and of the `shift` that keeps a slope of 1."""
    terms = _terms(stays.log_odds, known)
    risks, shifted = expit(terms @ known["line"]), expit(stays.log_odds + known["shift"])
    return {
        "gradient": np.append(terms.T @ (stays.labels - risks), (stays.labels - shifted).sum()),
        "curvature": terms.T * (risks * (1 - risks)) @ terms,
        "shift_curvature": np.array((shifted * (1 - shifted)).sum()),
    }


def _bins(stays: Stays, known: Arrays) -> Arrays:
    curve = Curve(known)
    inside = (1 - np.abs(curve.at(stays, curve.places) - np.arange(_MOST_BINS)[:, None])).clip(min=0)
    risks = curve.at(stays, curve.rates)
    sums = {"excess": inside @ (stays.labels - risks), "variance": inside @ (risks * (1 - risks))}
    return {name: part.astype(np.float32) for name, part in sums.items()}


def _losses(stays: Stays) -> Arrays:
    return {
        "log_loss": summed_log_losses(stays.log_odds, 1 - stays.labels, stays.labels),
        "brier": (expit(stays.log_odds) - stays.labels) ** 2,
    }


def _scores(stays: Stays, known: Arrays) -> Arrays:
    curve = Curve(known)
    parts = _losses(stays) | {
        "risk": expit(stays.log_odds),
        "event_ranks": curve.distribution.ranks(stays.log_odds[stays.labels == 1]),
        "precisions": curve.precision_parts(stays, float(known["stays"])),
    }
    alerts = np.bincount(stays.labels, stays.alerts, 2).astype(np.float64)
    return {name: np.array(part.sum(), np.float64) for name, part in parts.items()} | {"alerts": alerts}


def pair_parts(stays: Stays) -> Array:
    """[2, stay]: a stay's pairs within its hospital that are in the right order, and all of them."""
    parts = np.zeros((2, len(stays.labels)))
    for outcome, sign in enumerate((-1, 1)):
        own, others = stays.labels == outcome, np.sort(sign * stays.log_odds[stays.labels != outcome])
        ours = sign * stays.log_odds[own]
        below, not_above = others.searchsorted(ours, "left"), others.searchsorted(ours, "right")
        parts[0, own], parts[1, own] = (below + not_above) / 2, len(others)
    return parts


def _pairs(stays: Stays, _known: Arrays) -> Arrays:
    return {"pairs": pair_parts(stays).sum(axis=1) / 2}


STEPS: dict[Step, Callable[[Stays, Arrays], Arrays]] = {
    "count": _count,
    "waves": _waves,
    "fit": _fit,
    "bins": _bins,
    "scores": _scores,
    "pairs": _pairs,
}


def influences(stays: Stays, known: Arrays) -> Arrays:
    """How far each stay moves each of SUMMED_SCORES. Their squares add up to its variance."""
    curve, count, events, labels = Curve(known), known["stays"], known["events"], stays.labels
    terms = _terms(stays.log_odds, known)
    slope = terms @ np.linalg.pinv(known["curvature"])[1] / known["scale"][1]
    return {name: (losses - known[name]) / count for name, losses in _losses(stays).items()} | {
        "auroc": (curve.placements(stays) - known["auroc"]) / np.where(labels, events, count - events),
        "auprc": (curve.precision_parts(stays, float(count)) - known["auprc"] * labels) / events,
        "calibration_slope": (labels - expit(terms @ known["line"])) * slope,
        "calibration_intercept": (labels - expit(stays.log_odds + known["shift"])) / known["shift_curvature"],
    }


def pair_influences(stays: Stays, known: Arrays) -> tuple[Array, Array]:
    """Likewise for the within-site AUROC, of each stay and then of each pair.

    A bootstrap's variance holds both. The pairs' part matters at small hospitals alone.
    """
    (ordered, every), (concordant, pairs) = pair_parts(stays), known["pairs"].clip(min=1e-9)
    others, events = (stays.log_odds[stays.labels == outcome] for outcome in (0, 1))
    small = len(events) * len(others) <= _PAIRS_OF_A_SMALL_HOSPITAL
    in_order = (1 + np.sign(events[:, None] - others).ravel()) / 2 if small else np.zeros(0)
    of_stays, of_pairs = (
        (ordered - concordant / pairs * every) / pairs,
        (in_order - concordant / pairs) / pairs,
    )
    return (
        (0 * of_stays, of_pairs.sum(keepdims=True)) if len(every) < RESAMPLED_WHOLE else (of_stays, of_pairs)
    )


def score_cells(total: Callable[[Step, Arrays], Arrays], counts: Arrays, min_cell: int) -> Arrays:
    """The coordinator's half. Every array has a row for each cell, as `counts` has from the first step."""
    stays, events = counts["moments"][:, 0], counts["events"]
    known = {
        "stays": stays,
        "events": events,
        "least": np.full(len(stays), max(_LEAST_OF_EACH_OUTCOME, 3 * min_cell)),
        "scale": np.array([scale_of(each) for each in counts["moments"]]),
        "line": np.column_stack([logit(events / stays), np.zeros(len(stays))]),
        "shift": np.zeros(len(stays)),
        "bends": np.zeros((len(stays), _MOST_BINS)),
    }
    for _ in range(_NEWTON_STEPS):
        sums = total("fit", known)
        gradient, known["curvature"] = sums["gradient"], sums["curvature"]
        known["shift_curvature"] = sums["shift_curvature"].clip(min=1e-9)
        step = np.einsum("cij,cj->ci", np.linalg.pinv(known["curvature"]), gradient[:, :2])
        size, shift = np.abs(step).max(axis=1), gradient[:, 2] / known["shift_curvature"]
        known["line"] = known["line"] + step / (size / _LONGEST_STEP).clip(min=1)[:, None]
        known["shift"] = known["shift"] + shift.clip(-1, 1)
        if max(size.max(), np.abs(shift).max()) < _CONVERGED:
            break
    known |= total("waves", known)
    bins = total("bins", known)
    known["bends"] = (bins["excess"] / bins["variance"].clip(min=1)).clip(-_LONGEST_STEP, _LONGEST_STEP)
    sums = total("scores", known)
    # Risks that separate the outcomes have no slope, and nor has one risk for all.
    has_slope = (size < _CONVERGED) & (known["curvature"][:, 1, 1] > 1e-3)
    return known | {
        # The events' ranks among themselves average a half.
        "auroc": ((sums["event_ranks"] / events - events / stays / 2) / (1 - events / stays)).clip(0, 1),
        "auprc": (sums["precisions"] / events).clip(0, 1),
        **{name: sums[name] / stays for name in ("log_loss", "brier", "risk")},
        "calibration_slope": np.where(has_slope, known["line"][:, 1] / known["scale"][:, 1], np.nan),
        "calibration_intercept": np.where(np.abs(shift) < _CONVERGED, known["shift"], np.nan),
        "alerts": sums["alerts"].round().clip(0, np.column_stack([stays - events, events])),
    }


def of_cell(known: Arrays, index: int) -> Arrays:
    return {name: array[index] for name, array in known.items()}
