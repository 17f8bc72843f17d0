"""One loop for every arm and model: a set of sites learns, period by period."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fedsim.core.arrays import Arrays
from fedsim.core.seeding import derive_seed
from fedsim.models.base import Model
from fedsim.models.randomness import seeded
from fedsim.protocol.messages import Action, Attendance, Consolidation, Query, Task
from fedsim.server.checkpoints import Checkpoints, RoundState, StageResult
from fedsim.server.evaluation import assess
from fedsim.server.job import Job
from fedsim.server.learners import LEARNERS
from fedsim.server.scaling import ScalingSums
from fedsim.server.sites import Meter, Sites


class Federation:
    def __init__(self, job: Job, sites: Sites, members: Sequence[str], checkpoints: Checkpoints) -> None:
        self._job, self._sites, self._members, self._checkpoints = job, sites, members, checkpoints

    def run(self, report_stages_done: Callable[[float], None]) -> Iterator[StageResult]:
        weights: Arrays = {}
        for stage in range(len(self._job.stages)):
            result = self._checkpoints.load(StageResult, stage)
            if result is None:
                result = self._stage(self._job.task(stage), weights, report_stages_done)
                self._checkpoints.save(stage, result)
            weights = result.weights
            report_stages_done(stage + 1)
            yield result

    def _stage(self, task: Task, weights: Arrays, report: Callable[[float], None]) -> StageResult:
        sites = self._sites
        sites.meter = Meter()
        log: dict[str, Any] = {"sites": list(self._members), "period": task.period}
        if not weights or task.memory is None or task.memory.learns_after_first_period:
            weights, learning = self._learn(task, weights, report)
            log |= learning
        task = task.at(round=log.get("kept_round", 1) - 1)
        if task.memory is not None and task.memory.keeps_state:
            replies = sites.each(self._members, Query(Action.CONSOLIDATE, task, weights))
            gates = {each.site: each.fields(Consolidation).model_dump(exclude_none=True) for each in replies}
            log["gate"] = {site: gate for site, gate in gates.items() if gate}
        weights, scores = assess(self._job, sites, self._members, task, weights)
        return StageResult(weights, scores, log | sites.meter.read())

    def _learn(
        self, task: Task, weights: Arrays, report: Callable[[float], None]
    ) -> tuple[Arrays, dict[str, Any]]:
        with seeded(derive_seed(task.seed, "first weights")):
            model = task.model.build(self._job.features)
        state = self._checkpoints.load(RoundState, task.stage)
        if state is None:
            state = self._open_period(model, task, weights)
        else:
            self._sites.meter = Meter(state.cost)
        log = {"samples": state.samples, "sat_out": state.sat_out}
        if not state.samples:
            return weights, log

        def checkpoint(share_done: float) -> None:
            state.cost = self._sites.meter.read()
            self._checkpoints.save(task.stage, state)
            report(task.stage + share_done)

        if self._job.deployed:  # or a restart could find other sites, and ask for the same sums again
            checkpoint(0)
        members = self._job.taking_part(self._members, task.stage)
        learner = LEARNERS[task.learner](self._sites, members, task, model, state, checkpoint)
        weights = learner.learn()
        if state.rounds:
            self._checkpoints.share(task.stage, state)
        return weights, log | learner.log()

    def _open_period(self, model: Model, task: Task, weights: Arrays) -> RoundState:
        """Learns who takes part, and fits the preprocessing from their sums."""
        untrained = not weights or (task.memory is not None and task.memory.starts_afresh)
        if not untrained:
            model.load_weights(weights)
        replies = self._sites.each(
            self._job.taking_part(self._members, task.stage), Query(Action.DESCRIBE, task)
        )
        attendance = {reply.site: reply.fields(Attendance) for reply in replies}
        samples = {site: counts.samples for site, counts in attendance.items() if counts.samples}
        if not (new_samples := sum(counts.new_samples for counts in attendance.values())):
            return RoundState({}, list(attendance), untrained, {})
        arriving = [
            [site for site in samples if index in attendance[site].periods]
            for index in range(len(task.periods))
        ]
        min_cell = max(counts.min_cell for counts in attendance.values())
        sums = ScalingSums(self._sites, task, model.inputs, min_cell, arriving, self._job.scaling_sums)
        model.inputs.absorb(sums.moments(), new_samples, min_cell)
        return RoundState(
            samples, [site for site in attendance if site not in samples], untrained, model.weights()
        )
