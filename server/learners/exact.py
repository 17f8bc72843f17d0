"""Logistic regression, solved to its optimum from summed gradients. Federated then equals pooled."""

import itertools
from typing import Any, cast

import numpy as np
from scipy.optimize import minimize
from scipy.special import logit

from fedsim.core.arrays import Array, Arrays, with_prefix
from fedsim.models.baselines.logistic import Logistic
from fedsim.protocol.messages import ASKED, Action, Form, Query
from fedsim.server.learners.base import Learner

_LARGEST_GRADIENT = 1e-5  # of the mean loss, at the optimum
_MOST_SUMS, _USUAL_SUMS, _SUMS_PER_CHECKPOINT = 2_000, 50, 20
# Holds the intercept where all patients have one outcome. It is worth about a tenth of a patient.
_INTERCEPT_PENALTY = 0.02


class _SitesChanged(Exception):
    """A quorum went on without a site, or took it back, so the optimum is another."""


class ExactLogistic(Learner):
    def learn(self) -> Arrays:
        model, self._asked = cast(Logistic, self.model), itertools.count()
        model.load_weights(self.state.current)
        size = model.output.in_features
        blank = self._total(np.zeros(1 + size))
        # At a risk of one half, the intercept's gradient gives the number of events.
        self._usual_log_odds = logit((blank[0] / 2 - blank[2] + 0.5) / (blank[0] + 1))
        self._samples, self._latest = blank[0], np.r_[self._usual_log_odds, np.zeros(2 * size)]
        while not self._solve(model):
            pass
        model.set_coefficients(_coefficients(self._latest))
        return model.weights()

    def log(self) -> dict[str, Any]:
        return {"rounds": self.state.rounds, "kept_round": self.state.rounds}

    def _solve(self, model: Logistic) -> bool:
        """A weight is a positive part less a negative one, which makes the lasso smooth within bounds."""
        ridge, lasso = model.penalties()

        def loss_and_gradient(parts: Array) -> tuple[float, Array]:
            coefficients = _coefficients(parts)
            samples, loss, *gradient = self._total(coefficients)
            if samples != self._samples:
                self._samples = samples
                raise _SitesChanged
            shift, weights = parts[0] - self._usual_log_odds, coefficients[1:]
            loss = (loss + _INTERCEPT_PENALTY / 2 * shift**2) / samples + ridge / 2 * weights @ weights
            slopes = np.array(gradient[1:]) / samples + ridge * weights
            intercept = (gradient[0] + _INTERCEPT_PENALTY * shift) / samples
            return loss + lasso * parts[1:].sum(), np.r_[intercept, lasso + slopes, lasso - slopes]

        def keep(parts: Array) -> None:
            self._latest = parts.copy()

        bounds = [(None, None)] + [(0, None)] * (len(self._latest) - 1)
        options = {"gtol": _LARGEST_GRADIENT, "ftol": 0, "maxls": 8, "maxcor": 30}
        options["maxfun"] = _MOST_SUMS - self.state.rounds
        try:
            found = minimize(
                loss_and_gradient,
                self._latest,
                jac=True,
                method="L-BFGS-B",
                bounds=bounds,
                callback=keep,
                options=options,
            )
        except _SitesChanged:
            return self.state.rounds >= _MOST_SUMS
        keep(found.x)
        return True

    def _total(self, coefficients: Array) -> Array:
        """Samples, loss and gradient. After a resume, the solver retraces its steps from those stored."""
        state, number = self.state, next(self._asked)
        if number == state.rounds:
            forms = {"sums": Form(np.float64, (2 + len(coefficients),))}
            request = state.current | with_prefix(ASKED, {"coefficients": coefficients})
            query = Query(Action.SOLVE, self.task.at(round=number), request, forms)
            state.strategy[str(number)] = self.sites.sum(state.samples, query)["sums"]
            state.rounds += 1
            if state.rounds % _SUMS_PER_CHECKPOINT == 0:
                self.checkpoint(state.rounds / (state.rounds + _USUAL_SUMS))
        return state.strategy[str(number)]


def _coefficients(parts: Array) -> Array:
    """The intercept, then the weights."""
    positive, negative = np.split(parts[1:], 2)
    return np.concatenate([parts[:1], positive - negative])
