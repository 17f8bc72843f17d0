"""Rounds of gradient steps: train at the sites, combine, average over rounds, and stop."""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch

from fedsim.core.arrays import Arrays, moving_average, under_prefix, with_prefix
from fedsim.core.seeding import derive_seed, uniform_by_key
from fedsim.metrics import MIN_VALIDATION_EVENTS
from fedsim.models.base import NeuralModel
from fedsim.models.randomness import seeded
from fedsim.models.settings import NeuralSettings
from fedsim.protocol.messages import Action, Form, Query, Task, forms_of
from fedsim.server.evaluation.validation import validation_loss
from fedsim.server.learners.base import Learner
from fedsim.server.sites import BadReply
from fedsim.study.strategies import Median

_LOSS_TOLERANCE = 0.15
_SMALLEST_GAIN = 0.003  # as a share of the validation loss
_FEWEST_SITES_IN_A_STEP = 3  # with two, each could work out the other's part


class GradientRounds(Learner):
    def learn(self) -> Arrays:
        state, learned = self.state, list(self.model.learned_weights())
        if state.untrained and state.rounds == 0:
            self._start(cast(NeuralModel, self.model))
        while state.rounds < (limit := self._limit()):
            task = self.task.at(round=state.rounds, samples=sum(state.samples.values()))
            if groups := self._groups(task):
                self._shared_steps(task, groups)
            else:
                self._local_steps(task, {name: state.current[name] for name in learned})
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
        # However slow it is, training has converged once its later half has brought no gain.
        losses = np.array(state.validation_losses)
        converged = 1 + int(np.argmax(losses <= losses.min() * (1 + _SMALLEST_GAIN)))
        enough = max(2 * converged, converged + training.patience, training.fixed_rounds)
        return min(training.rounds, state.best_round + training.patience, enough)

    def _groups(self, task: Task) -> list[list[str]]:
        """The sites that share each step of this round, or none if they take more steps by themselves.

        Sites with one batch each would make a round one step, where pooled training takes dozens.
        """
        samples, settings = self.state.samples, cast(NeuralSettings, task.model)
        count = min(settings.steps(task.samples), len(samples) // _FEWEST_SITES_IN_A_STEP)
        own_steps = sum(settings.steps(each) * each for each in samples.values()) / task.samples
        if not task.strategy.is_free or count <= own_steps:
            return []
        sites = sorted(samples)
        draws = uniform_by_key(sites, task.seed, task.period, task.round)
        # Dealt from the largest down, give or take, so that the groups are of about one size.
        order = (np.log([samples[site] for site in sites]) + draws).argsort()[::-1]
        groups: list[list[str]] = [[] for _ in range(count)]
        random = np.random.default_rng(derive_seed(task.seed, task.period, task.round))
        for hand in np.split(order, range(count, len(order), count)):
            for group, site in zip(random.permutation(count), hand, strict=False):
                groups[group].append(sites[site])
        return groups

    def _shared_steps(self, task: Task, groups: list[list[str]]) -> None:
        """As pooled training, with each group's patients for a batch."""
        state, model = self.state, cast(NeuralModel, self.model)
        model.load_weights(state.current)
        optimiser = model.optimiser(cast(NeuralSettings, task.model))
        parameters = {name: each for name, each in model.named_parameters() if each.requires_grad}
        for group in groups * task.training.local_epochs:
            mean = self._mean(group, Query(Action.STEP, task, model.weights()), model.learned_weights())
            # A loss whose gradient is the sites'.
            products = [(each * torch.from_numpy(mean.pop(name))).sum() for name, each in parameters.items()]
            optimiser.step(torch.stack(products).sum())
            if mean:
                model.load_weights(model.weights() | mean)
        state.current = model.weights()

    def _mean(self, sites: list[str], query: Query, like: Arrays) -> Arrays:
        forms = {name: Form(np.float32, array.shape) for name, array in like.items()}
        total = self.sites.sum(sites, replace(query, reply=forms | {"share": Form(np.float32, ())}))
        return {name: np.asarray(total[name] / total["share"], array.dtype) for name, array in like.items()}

    def _local_steps(self, task: Task, learned: Arrays) -> None:
        state, strategy = self.state, task.strategy
        chosen = strategy.participants(sorted(state.samples), derive_seed(task.seed, task.period, task.round))
        if isinstance(strategy, Median):
            state.current = state.current | strategy.middle(self._own_updates(chosen, task, learned))
            return
        control = {}
        if strategy.corrects_gradients and len(state.samples) > 1:
            control = state.control or {name: np.zeros_like(array) for name, array in learned.items()}
        query = Query(Action.TRAIN, task, state.current | with_prefix("control", control))
        mean = self._mean(chosen, query, with_prefix("weights", learned) | with_prefix("gradient", control))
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
