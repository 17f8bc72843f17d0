"""Rounds of gradient steps: train at the sites, combine, average over rounds, and stop."""

import math
from typing import Any, cast

import numpy as np

from fedsim.core.arrays import Arrays, moving_average, under_prefix, with_prefix
from fedsim.core.seeding import derive_seed
from fedsim.metrics import MIN_VALIDATION_EVENTS
from fedsim.models.base import NeuralModel, PrototypeModel
from fedsim.models.layers.kmeans import kmeans
from fedsim.protocol.messages import Action, Form, Query, Task, forms_of
from fedsim.server.evaluation.validation import validation_loss
from fedsim.server.learners.base import Learner
from fedsim.server.sites import BadReply
from fedsim.study.strategies import Median

_LOSS_TOLERANCE = 0.15
_PATIENTS_PER_PROTOTYPE = 20


class GradientRounds(Learner):
    def learn(self) -> Arrays:
        state, learned = self.state, list(self.model.learned_weights())
        if state.untrained and state.rounds == 0 and cast(NeuralModel, self.model).prototype_capacity:
            self._place_prototypes(cast(PrototypeModel, self.model))
        while state.rounds < (limit := self._limit()):
            task = self.task.at(round=state.rounds, untrained=state.untrained and state.rounds == 0)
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

    def _place_prototypes(self, model: PrototypeModel) -> None:
        """Lloyd steps on the sites' sums and counts, for as many prototypes as the data can fill."""
        capacity, width = model.prototypes.centres.shape
        forms = {"sums": Form(np.float64, (None, width)), "counts": Form(np.int64, (None,))}
        groups = []
        for reply in self.sites.each(
            self.state.samples, Query(Action.CLUSTER, self.task, model.weights(), forms)
        ):
            groups.append(arrays := reply.arrays())
            if not 0 < len(arrays["sums"]) == len(arrays["counts"]) or arrays["counts"].min() < 1:
                raise reply.refuse("groups of patients that do not add up")
        sums, counts = (np.concatenate([site[name] for site in groups]) for name in forms)
        wanted = min(capacity, max(1, int(counts.sum()) // _PATIENTS_PER_PROTOTYPE))
        seed = derive_seed(self.task.seed, "first prototypes")
        model.prototypes.place(kmeans(sums / counts[:, None], counts, wanted, seed))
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
        # A prototype is averaged by the patients that each site assigned to it, and all else by samples.
        rows = [name for name in PrototypeModel.ROWS if state.current.get("prototypes.active", 0) > 0]
        parts = with_prefix("weights", learned) | with_prefix("gradient", control) | {"share": np.zeros(())}
        if rows:
            parts["members"] = learned[rows[0]][:, :1]
        request = state.current | with_prefix("control", control)
        task = task.at(samples=sum(state.samples.values()))
        total = self.sites.sum(chosen, Query(Action.TRAIN, task, request, forms_of(parts)))

        def mean(kind: str) -> Arrays:
            return {
                name: np.asarray(
                    summed / total["members" if kind == "weights" and name in rows else "share"],
                    learned[name].dtype,
                )
                for name, summed in under_prefix(kind, total).items()
            }

        weights, state.control = mean("weights"), mean("gradient")
        prototypes = {name: weights.pop(name) for name in rows}
        weights, state.strategy = strategy.step(learned, weights, state.strategy)
        state.current = state.current | weights | prototypes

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
