"""Rounds of gradient steps: train at the sites, combine, average over rounds, and stop."""

import math
from typing import Any, cast

import numpy as np

from fedsim.core.arrays import Arrays, moving_average, under_prefix, with_prefix
from fedsim.core.seeding import derive_seed
from fedsim.metrics import MIN_VALIDATION_EVENTS
from fedsim.models.base import NeuralModel
from fedsim.models.randomness import seeded
from fedsim.protocol.messages import Action, Form, Query, Task, forms_of
from fedsim.server.evaluation.validation import validation_loss
from fedsim.server.learners.base import Learner
from fedsim.server.sites import BadReply
from fedsim.study.strategies import Median

_LOSS_TOLERANCE = 0.15


class GradientRounds(Learner):
    def learn(self) -> Arrays:
        state, learned = self.state, list(self.model.learned_weights())
        if state.untrained and state.rounds == 0:
            self._start(cast(NeuralModel, self.model))
        while state.rounds < (limit := self._limit()):
            task = self.task.at(round=state.rounds)
            self._round(task, {name: state.current[name] for name in learned})
            state.rounds += 1
            # An average of the rounds so far is steadier than the last round.
            state.averaged = state.current | moving_average(
                state.averaged,
                {name: state.current[name] for name in learned},
                task.training.averaging,
                state.rounds,
            )
            if task.memory is None and len(state.validation_losses) == state.rounds - 1:
                self._validate(task)
            self.checkpoint(state.rounds / limit)
        return state.best or state.averaged

    def log(self) -> dict[str, Any]:
        state = self.state
        return {
            "rounds": state.rounds,
            "kept_round": state.kept_round,
            "validation_losses": state.validation_losses,
            "rejected": state.rejected,
        }

    def _start(self, model: NeuralModel) -> None:
        forms = forms_of(model.blank_start_sums()) | dict.fromkeys(("samples", "events"), Form(np.int64, ()))
        total = self.sites.sum(self.state.samples, Query(Action.START, self.task, self.state.current, forms))
        model.load_weights(self.state.current)
        model.start_from((total["events"] + 0.5) / (total["samples"] + 1))
        with seeded(derive_seed(self.task.seed, "start")):
            model.start_from_sums(total, int(total["samples"]))
        self.state.current = model.weights()

    def _limit(self) -> int:
        state, training = self.state, self.task.training
        if self.task.memory is not None:
            return training.first_period_rounds if state.untrained else training.period_rounds
        if not state.validation_losses:
            return min(training.rounds, training.fixed_rounds)
        return min(training.rounds, state.best_round + training.patience)

    def _round(self, task: Task, learned: Arrays) -> None:
        state, strategy = self.state, task.strategy
        chosen = strategy.participants(sorted(state.samples), derive_seed(task.seed, task.period, task.round))
        if isinstance(strategy, Median):
            state.current = state.current | strategy.middle(self._own_updates(chosen, task, learned))
            return
        control = {}
        if strategy.corrects_gradients and len(state.samples) > 1:
            control = state.control or {name: np.zeros_like(array) for name, array in learned.items()}
        parts = with_prefix("weights", learned) | with_prefix("gradient", control) | {"share": np.zeros(())}
        forms = {name: Form(np.float32, array.shape) for name, array in parts.items()}
        task, request = task.at(samples=sum(state.samples.values())), with_prefix("control", control)
        total = self.sites.sum(chosen, Query(Action.TRAIN, task, state.current | request, forms))
        mean = {name: np.asarray(total[name] / total["share"], array.dtype) for name, array in parts.items()}
        state.control = under_prefix("gradient", mean)
        weights, state.strategy = strategy.step(learned, under_prefix("weights", mean), state.strategy)
        state.current = state.current | weights

    def _own_updates(self, chosen: list[str], task: Task, learned: Arrays) -> list[Arrays]:
        """Goes on without a minority of unusable replies."""
        updates, refusals = [], []
        for reply in self.sites.each(
            chosen, Query(Action.UPDATE, task, self.state.current, forms_of(learned))
        ):
            try:
                updates.append(reply.arrays())
            except BadReply as refusal:
                refusals.append(refusal)
        if len(updates) <= len(refusals):
            raise refusals[0]
        self.state.rejected += map(str, refusals)
        return updates

    def _validate(self, task: Task) -> None:
        state = self.state
        loss = validation_loss(self.sites, self.members, task, state.averaged)
        if loss.events >= MIN_VALIDATION_EVENTS:
            state.validation_losses.append(loss.mean)
            # Few events make a noisy loss, so a later round is kept unless it is clearly worse than the best.
            tolerance = _LOSS_TOLERANCE / math.sqrt(loss.events)
            if state.validation_losses[-1] <= min(state.validation_losses) * (1 + tolerance):
                state.best, state.best_round = state.averaged, state.rounds
