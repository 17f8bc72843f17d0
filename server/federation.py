"""One loop for every arm: a set of sites learns a model, stage by stage."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fedsim.core.arrays import Arrays
from fedsim.core.seeding import derive_seed
from fedsim.models.base import FittedModel, Model, PrototypeModel
from fedsim.models.randomness import seeded
from fedsim.protocol.messages import Action, Attendance, Consolidation, Task
from fedsim.server.checkpoints import Checkpoints, RoundState, StageResult
from fedsim.server.job import Job
from fedsim.server.meter import Meter
from fedsim.server.prototypes import first_prototypes
from fedsim.server.replies import Form, forms_of
from fedsim.server.rounds import Rounds
from fedsim.server.scoring import assess
from fedsim.server.sites import Sites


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
            weights = self._learn(task, weights, log, report)
        if task.memory is not None and task.memory.keeps_state:
            replies = sites.ask(self._members, Action.CONSOLIDATE, task, weights)
            reports = {
                reply.site: reply.fields(Consolidation).model_dump(exclude_none=True) for reply in replies
            }
            log["gate"] = {site: report for site, report in reports.items() if report}
        weights, scores = assess(sites, self._members, task, weights)
        return StageResult(weights, scores, log | sites.meter.read())

    def _learn(
        self, task: Task, weights: Arrays, log: dict[str, Any], report: Callable[[float], None]
    ) -> Arrays:
        with seeded(derive_seed(task.seed, "first weights")):
            model = task.model.build(self._job.features)
        state = self._checkpoints.load(RoundState, task.stage) or self._open_period(model, task, weights)
        self._sites.meter.add(state.cost)
        log |= {
            "samples": state.samples,
            "sat_out": [
                site for site in self._job.taking_part(self._members, task.stage) if site not in state.samples
            ],
        }
        if not state.samples:
            return weights
        if isinstance(model, FittedModel):
            (reply,) = self._sites.ask(state.samples, Action.FIT, task, state.current)
            return state.current | reply.arrays({"fitted": Form(np.uint8, (None,))})

        def after_round(share_done: float) -> None:
            state.cost = self._sites.meter.read()
            self._checkpoints.save(task.stage, state)
            report(task.stage + share_done)

        rounds = Rounds(self._sites, self._members, self._job.arm, task, list(model.learned_weights()))
        weights = rounds.run(state, after_round)
        self._checkpoints.share(task.stage, state)
        log |= {
            "rounds": state.rounds,
            "kept_round": state.best_round or state.rounds,
            "validation_losses": state.validation_losses,
            "rejected": state.rejected,
        }
        return weights

    def _open_period(self, model: Model, task: Task, weights: Arrays) -> RoundState:
        """Learns who takes part, and fits the preprocessing and the first prototypes from their sums."""
        untrained = not weights or (task.memory is not None and task.memory.starts_afresh)
        if not untrained:
            model.load_weights(weights)
        samples, new_samples, moments = {}, 0, model.inputs.blank_moments()
        for reply in self._sites.ask(self._job.taking_part(self._members, task.stage), Action.DESCRIBE, task):
            attendance = reply.fields(Attendance)
            if attendance.samples:
                samples[reply.site] = attendance.samples
            if attendance.new_samples:
                new_samples += attendance.new_samples
                moments = {
                    name: moments[name] + sums for name, sums in reply.arrays(forms_of(moments)).items()
                }
        if not new_samples:
            return RoundState({}, untrained, {})
        model.inputs.absorb(moments, new_samples)
        if untrained and isinstance(model, PrototypeModel) and len(model.prototypes.centres):
            self._place_prototypes(model, task, list(samples))
        return RoundState(samples, untrained, model.weights() if untrained else weights | model.weights())

    def _place_prototypes(self, model: PrototypeModel, task: Task, participants: list[str]) -> None:
        capacity, width = model.prototypes.centres.shape
        groups = []
        for reply in self._sites.ask(participants, Action.CLUSTER, task, model.weights()):
            arrays = reply.arrays(
                {"sums": Form(np.float64, (None, width)), "counts": Form(np.int64, (None,))}
            )
            if not 0 < len(arrays["sums"]) == len(arrays["counts"]) or arrays["counts"].min() < 1:
                raise reply.refuse("groups of patients that do not add up")
            groups.append(arrays)
        model.prototypes.place(first_prototypes(groups, capacity, derive_seed(task.seed, "first prototypes")))
