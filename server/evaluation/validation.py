"""What the validation patients say of a model, from sums: its loss, calibration and alert threshold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from fedsim.core.arrays import Array, Arrays, with_prefix
from fedsim.metrics import BINS_PER_LOG_ODDS, MIN_VALIDATION_EVENTS
from fedsim.protocol.messages import ASKED, Action, Form, Query, Task
from fedsim.risk_distribution import WAVE_SUMS, RiskDistribution, scale_of
from fedsim.server.sites import Sites

# A positive slope keeps the ranking, whatever a few validation patients say.
_SLOPES = (0.05, 20.0)
# The pull towards no change is worth at most this many events: it steadies a few patients, not many.
_PULL = 2.0
_MOST_STEPS, _LONGEST_STEP, _LAST_STEP = 30, 1.0, 0.05  # in log odds; what is left is about its square
_COUNT = Form(np.int64, ())
_FIT = {
    "events": _COUNT,
    "moments": Form(np.float64, (3,)),
    "gradient": Form(np.float64, (2,)),
    "curvature": Form(np.float64, (2, 2)),
}


@dataclass(frozen=True)
class ValidationLoss:
    summed: float
    stays: int
    events: int

    @property
    def mean(self) -> float:
        return self.summed / self.stays if self.stays else np.nan


def validation_loss(sites: Sites, members: Sequence[str], task: Task, weights: Arrays) -> ValidationLoss:
    forms = {"loss": Form(np.float64, ()), "stays": _COUNT, "events": _COUNT}
    total = sites.sum(members, Query(Action.VALIDATE, task, weights, forms))
    return ValidationLoss(float(total["loss"]), int(total["stays"]), int(total["events"]))


def calibrated(sites: Sites, members: Sequence[str], task: Task, weights: Arrays) -> Arrays:
    """Without validation patients, the weights keep the calibration that they have."""

    def ask(action: Action, asked: Arrays, forms: dict[str, Form]) -> Arrays:
        return sites.sum(members, Query(action, task, weights | with_prefix(ASKED, asked), forms))

    def fit_sums(line: Array, with_slope: bool) -> Arrays:
        return ask(Action.CALIBRATE, {"line": line, "with_slope": np.array(with_slope)}, _FIT)

    first = fit_sums(np.array([0.0, 1.0]), False)
    stays, fitted = int(first["moments"][0]), {"fitted": 1.0}
    if stays:
        intercept, slope = fit_calibration(first, fit_sums)
        threshold = 0.0
        if 0 < first["events"] < stays:
            scale = scale_of(first["moments"])
            waves = ask(Action.RANK, {"scale": scale}, {"waves": Form(np.float32, (WAVE_SUMS,))})["waves"]
            log_odds, shares = RiskDistribution(scale, waves).grid
            threshold = best_threshold(slope * log_odds + intercept, shares)
        # On the border between two bins, so that a histogram and the exact risks give the same alerts.
        threshold = (np.floor(threshold * BINS_PER_LOG_ODDS) + 0.5) / BINS_PER_LOG_ODDS
        fitted |= {"slope": slope, "intercept": intercept, "threshold": threshold}
    return weights | {f"calibration.{name}": np.array(value, np.float64) for name, value in fitted.items()}


def fit_calibration(first: Arrays, fit_sums: Callable[[Array, bool], Arrays]) -> Array:
    """Intercept and slope of a logistic regression on the raw log odds, by Newton steps.

    Few events leave the slope at 1. Its gradient is then never asked for: with one event, it would hold
    that patient's log odds.
    """
    stays, events = first["moments"][0], first["events"]
    with_slope = bool(min(events, stays - events) >= MIN_VALIDATION_EVENTS)
    centre, spread, _ = scale_of(first["moments"])
    # A change is a shift at the centre and a steepening about it.
    to_line, reach = np.array([[1, -centre], [0, 1]]), np.array([1, max(spread, 0.1)])
    change, line, sums = np.zeros(2), np.array([0.0, 1.0]), first
    for step in range(_MOST_STEPS):
        bounds = np.column_stack([change - _LONGEST_STEP / reach, change + _LONGEST_STEP / reach])
        bounds[1] = bounds[1].clip(_SLOPES[0] - 1, _SLOPES[1] - 1) if with_slope and step else 0
        gradient, curvature = to_line.T @ sums["gradient"], to_line.T @ sums["curvature"] @ to_line
        earlier, change = change, _newton_step(change, gradient, curvature, bounds)
        line = to_line @ change + [0, 1]
        if np.abs((change - earlier) * reach).max() < _LAST_STEP and (step or not with_slope):
            break
        sums = fit_sums(line, with_slope)
    return line


def _newton_step(start: Array, gradient: Array, curvature: Array, bounds: Array) -> Array:
    def loss_and_gradient(change: Array) -> tuple[float, Array]:
        step, pull = change - start, np.hypot(1, _PULL * change)
        loss = step @ (gradient + curvature @ step / 2) + pull.sum()
        return loss, gradient + curvature @ step + _PULL**2 * change / pull

    change: Array = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return change


def best_threshold(log_odds: Array, shares: Array) -> float:
    """Calibrated risks expect the best F1 from alerts above half of that F1, so no outcome is needed."""
    found = (shares * expit(log_odds))[::-1].cumsum()
    return float(logit(np.clip((found / (shares[::-1].cumsum() + found[-1])).max(), 1e-9, None)))
