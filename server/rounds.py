"""The rounds of one period: train at the sites, aggregate, average over rounds, and stop."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from fedsim.metrics import MIN_VALIDATION_EVENTS, log_loss
from fedsim.models.samples import Arrays, under_prefix, with_prefix
from fedsim.protocol.messages import Action, Task
from fedsim.scenario.arm import Arm
from fedsim.server.checkpoints import RoundState
from fedsim.server.prototypes import PROTOTYPE_ARRAYS, merge_prototypes
from fedsim.server.replies import Form, forms_of
from fedsim.server.scoring import validation_histogram
from fedsim.server.sites import Sites
from fedsim.server.strategies.base import Strategy, Update, weighted_mean


class Rounds:
    def __init__(
        self, sites: Sites, members: Sequence[str], arm: Arm, task: Task, learned: Sequence[str]
    ) -> None:
        """`learned` names the arrays that local training changes."""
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
        return min(training.rounds, kept_round(state) + training.patience)

    def _updates(self, state: RoundState, task: Task) -> list[Update]:
        forms = forms_of(with_prefix("weights", {name: state.current[name] for name in self._learned}))
        if state.current.get("prototypes.active", 0) > 0:
            forms["members"] = Form(np.int64, (len(state.current[PROTOTYPE_ARRAYS[0]]),))
        updates = []
        for reply in self._sites.ask(state.samples, Action.TRAIN, task, state.current):
            arrays = reply.arrays(forms)
            updates.append(
                Update(under_prefix("weights", arrays), state.samples[reply.site], arrays.get("members"))
            )
        return updates

    def _aggregate(self, state: RoundState, updates: list[Update]) -> None:
        prototypes = merge_prototypes(updates)
        encoder = {name: state.current[name] for name in self._learned if name not in prototypes}
        encoder, state.strategy = cast(Strategy, self._arm.strategy).aggregate(
            encoder, updates, state.strategy
        )
        state.current = state.current | encoder | prototypes

    def _average(self, state: RoundState) -> None:
        """An exponential average of the rounds so far, which is steadier than the last round."""
        decay = self._arm.training.averaging
        newest = (1 - decay) / (1 - decay**state.rounds)
        earlier = state.averaged or state.current
        state.averaged = state.current | {
            name: weighted_mean([earlier[name], state.current[name]], [1 - newest, newest])
            for name in self._learned
        }

    def _validate(self, state: RoundState, task: Task) -> None:
        histogram = validation_histogram(self._sites, self._members, task, state.averaged)
        if histogram.events >= MIN_VALIDATION_EVENTS:
            state.validation_losses.append(log_loss(histogram))
            if kept_round(state) == state.rounds:
                state.best = state.averaged


def kept_round(state: RoundState) -> int:
    return int(np.argmin(state.validation_losses)) + 1 if state.validation_losses else state.rounds
