"""The rounds of one period: train at the sites, aggregate, average over rounds, and stop."""

import math
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from fedsim.core.arrays import Arrays, under_prefix, with_prefix
from fedsim.core.seeding import derive_seed
from fedsim.metrics import MIN_VALIDATION_EVENTS, log_loss
from fedsim.models.layers.site_heads import as_site_head, is_site_head
from fedsim.protocol.messages import Action, Task
from fedsim.server.checkpoints import RoundState
from fedsim.server.prototypes import PROTOTYPE_ARRAYS, merge_prototypes
from fedsim.server.replies import BadReply, Form, forms_of
from fedsim.server.scoring import validation_histogram
from fedsim.server.sites import Sites
from fedsim.server.strategies.base import Strategy, Update, weighted_mean
from fedsim.study.arm import Arm

_LOSS_TOLERANCE = 0.15


class Rounds:
    def __init__(
        self, sites: Sites, members: Sequence[str], arm: Arm, task: Task, learned: Sequence[str]
    ) -> None:
        """`learned` names the arrays that local training changes."""
        self._strategy = cast(Strategy, arm.strategy)
        self._sites, self._members, self._arm, self._task, self._learned = sites, members, arm, task, learned

    def run(self, state: RoundState, after_round: Callable[[float], None]) -> Arrays:
        """Advances `state` to the period's end, and returns the weights to keep."""
        while state.rounds < (limit := self._limit(state)):
            task = self._task.model_copy(
                update={"round": state.rounds, "untrained": state.untrained and state.rounds == 0}
            )
            self._aggregate(state, self._updates(state, task))
            state.rounds += 1
            self._average(state)
            if self._arm.arrival == "all-at-once" and len(state.validation_losses) == state.rounds - 1:
                self._validate(state, task)
            after_round(state.rounds / limit)
        return state.best or state.averaged

    def _limit(self, state: RoundState) -> int:
        training = self._arm.training
        if self._arm.arrival == "incremental":
            return training.first_period_rounds if state.untrained else training.period_rounds
        if not state.validation_losses:
            return min(training.rounds, training.fixed_rounds)
        return min(training.rounds, state.best_round + training.patience)

    def _updates(self, state: RoundState, task: Task) -> list[Update]:
        learned = {name: state.current[name] for name in self._learned}
        forms = forms_of(with_prefix("weights", learned))
        if state.current.get("prototypes.active", 0) > 0:
            forms["members"] = Form(np.int64, (len(state.current[PROTOTYPE_ARRAYS[0]]),))
        control = self._strategy.control(learned, state.strategy) if len(state.samples) > 1 else {}
        forms |= forms_of(with_prefix("gradient", control))
        chosen = self._strategy.participants(
            sorted(state.samples), derive_seed(task.seed, task.period, task.round)
        )
        task = task.model_copy(update={"proximal": self._strategy.pull})
        updates, refusals = [], []
        for reply in self._sites.ask(
            chosen, Action.TRAIN, task, state.current | with_prefix("control", control)
        ):
            try:
                arrays = reply.arrays(forms)
            except BadReply as refusal:
                refusals.append(refusal)
                continue
            weights, gradient = under_prefix("weights", arrays), under_prefix("gradient", arrays)
            share = state.samples[reply.site] / sum(state.samples.values())
            updates.append(Update(reply.site, weights, share, arrays.get("members"), gradient))
        if refusals and not (self._strategy.robust and len(updates) > len(refusals)):
            raise refusals[0]
        state.rejected += map(str, refusals)
        return updates

    def _aggregate(self, state: RoundState, updates: list[Update]) -> None:
        # A faulty site could claim any count, so a robust strategy combines the prototypes as well.
        prototypes = {} if self._strategy.robust else merge_prototypes(updates)
        encoder = {name: state.current[name] for name in self._learned if name not in prototypes}
        encoder, state.strategy = self._strategy.aggregate(encoder, updates, state.strategy)
        state.current = state.current | encoder | prototypes
        if self._strategy.site_heads:
            for update in updates:
                state.current |= as_site_head(update.site, update.weights)

    def _average(self, state: RoundState) -> None:
        """An exponential average of the rounds so far, which is steadier than the last round."""
        decay = self._arm.training.averaging
        newest = (1 - decay) / (1 - decay**state.rounds)
        earlier = state.averaged or state.current
        state.averaged = state.current | {
            name: weighted_mean([earlier[name], state.current[name]], [1 - newest, newest])
            for name in earlier
            if name in self._learned or is_site_head(name)
        }

    def _validate(self, state: RoundState, task: Task) -> None:
        histogram = validation_histogram(self._sites, self._members, task, state.averaged)
        if histogram.events >= MIN_VALIDATION_EVENTS:
            state.validation_losses.append(log_loss(histogram))
            # Few events make a noisy loss, so a later round is kept unless it is clearly worse than the best.
            tolerance = _LOSS_TOLERANCE / math.sqrt(histogram.events)
            if state.validation_losses[-1] <= min(state.validation_losses) * (1 + tolerance):
                state.best, state.best_round = state.averaged, state.rounds
