"""A model's calibration and alert threshold, from the pooled validation histogram."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from fedsim.core.arrays import Array
from fedsim.metrics import BINS_PER_LOG_ODDS, MIN_VALIDATION_EVENTS, Histogram, risk_bins

# A positive slope keeps the ranking, whatever a few validation patients say.
_SLOPES = (0.05, 20.0)
# The pull towards no change is worth at most this many events: it steadies a few patients, not many.
_PULL = 2.0


def fit_calibration(raw: Histogram) -> tuple[float, float]:
    """Slope and intercept of a logistic regression on the raw log odds. Few events leave the slope at 1."""
    if raw.size == 0:
        return 1.0, 0.0
    stays = raw.negatives + raw.positives
    centre = float((stays * raw.log_odds).sum() / raw.size)
    spread = raw.log_odds - centre

    def loss_and_gradient(change: Array) -> tuple[float, Array]:
        log_odds = raw.log_odds + change[0] * spread + change[1]
        excess, pull = stays * expit(log_odds) - raw.positives, np.hypot(1, _PULL * change)
        loss = (stays * np.logaddexp(0, log_odds) - raw.positives * log_odds).sum() + pull.sum()
        return loss, np.array([(excess * spread).sum(), excess.sum()]) + _PULL**2 * change / pull

    enough = min(raw.events, raw.size - raw.events) >= MIN_VALIDATION_EVENTS
    bounds = [(_SLOPES[0] - 1, _SLOPES[1] - 1) if enough else (0, 0), (None, None)]
    steeper, shift = minimize(loss_and_gradient, np.zeros(2), jac=True, method="L-BFGS-B", bounds=bounds).x
    return float(1 + steeper), float(shift - steeper * centre)


def calibrated(raw: Histogram, slope: float, intercept: float) -> Histogram:
    bins = risk_bins(slope * raw.log_odds + intercept, len(raw.bins))
    return Histogram.from_table(np.column_stack([bins, raw.negatives, raw.positives]))


def choose_threshold(histogram: Histogram) -> float:
    """The log odds above which alerts have the best F1. Without both outcomes, a risk of one half."""
    lower = upper = 0
    if histogram.rankable:
        found = histogram.positives[::-1].cumsum()[::-1]
        alerts = (histogram.positives + histogram.negatives)[::-1].cumsum()[::-1]
        first = int(np.argmax(found / (alerts + histogram.events)))
        upper = histogram.bins[first]
        lower = histogram.bins[first - 1] if first else upper - 2 * BINS_PER_LOG_ODDS
    # On the border between two bins, so that a histogram and the exact risks give the same alerts.
    return ((lower + upper) // 2 + 0.5) / BINS_PER_LOG_ODDS
