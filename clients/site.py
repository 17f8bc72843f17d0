"""One hospital's answers to the coordinator. Everything that leaves a site is built here."""

from pathlib import Path
from typing import cast

import numpy as np
import torch

from fedsim.clients.clustering import group_sums, member_counts
from fedsim.clients.memories.base import Lesson, Memory, Revision
from fedsim.clients.scoring import Scorer
from fedsim.clients.shard import Arrival, Shard
from fedsim.clients.steering import STEERED_MOMENTUM, Controls, Steering
from fedsim.clients.store import Store
from fedsim.clients.training import Trainer
from fedsim.clients.workbench import Workbench
from fedsim.core.arrays import Array, Arrays, under_prefix, with_prefix
from fedsim.core.seeding import derive_seed
from fedsim.data.cohort import Cohort
from fedsim.metrics import MIN_VALIDATION_EVENTS
from fedsim.models.base import FittedModel, NeuralModel, PrototypeModel, in_batches
from fedsim.models.randomness import seeded
from fedsim.models.settings import NeuralSettings
from fedsim.protocol.messages import Action, Attendance, Consolidation, Handler, Packet, Task

_NO_MEMORY = Memory(name="none")


class Site:
    def __init__(
        self, name: str, cohort: Cohort, state_folder: Path, device: str, deployed: bool = False
    ) -> None:
        self.name, self._device, self._deployed = name, torch.device(device), deployed
        self._shard, self._store = Shard(cohort, name), Store(state_folder)
        self._controls = Controls(state_folder)
        self._bench = Workbench(name, self._shard, self._device)
        self._scorer = Scorer(self._shard, self._bench, deployed)

    def answer(self, action: Action, task: Task, weights: Arrays) -> Packet:
        handlers: dict[Action, Handler] = {
            Action.DESCRIBE: self._describe,
            Action.CLUSTER: self._cluster,
            Action.TRAIN: self._train,
            Action.FIT: self._fit,
            Action.CONSOLIDATE: self._consolidate,
            **self._scorer.handlers(),
        }
        return handlers[action](task, weights)

    def _seed(self, task: Task, action: Action) -> int:
        # Never by arm: arms that differ in one choice should differ in nothing else.
        return derive_seed(task.seed, self.name, task.period, task.round, action)

    def _arrival(self, task: Task) -> Arrival:
        arrived = None if task.memory is None else task.periods[: task.stage + 1]
        key = arrived, task.min_cell
        return self._bench.cached("arrival", key, lambda: self._shard.arrival(*key))

    def _training_rows(self, task: Task) -> Array:
        return _memory(task).rows(self._shard, self._arrival(task), task.seed)

    def _lesson(self, task: Task, weights: Arrays) -> Lesson:
        rows = self._training_rows(task)
        if self._shard.count_patients(rows) < task.min_cell:
            raise PermissionError("asked to train in a period that this site sits out")
        return self._bench.lesson("train", task.model, weights, rows)

    def _describe(self, task: Task, _weights: Arrays) -> Packet:
        new = self._arrival(task).new
        attendance = Attendance(samples=len(self._training_rows(task)), new_samples=len(new))
        return Packet(
            attendance.model_dump(), self._bench.moments(task.model, new, task.min_cell) if len(new) else {}
        )

    def _cluster(self, task: Task, weights: Arrays) -> Packet:
        lesson = self._lesson(task, weights)
        model = cast(PrototypeModel, lesson.model.eval())
        positions = in_batches(model.embed, lesson.batch).cpu().numpy()
        capacity, seed = len(model.prototypes.centres), self._seed(task, Action.CLUSTER)
        return Packet(arrays=group_sums(positions, lesson.patients, capacity, task.min_cell, seed))

    def _train(self, task: Task, arrays: Arrays) -> Packet:
        weights = {name: array for name, array in arrays.items() if not name.startswith("control/")}
        control = under_prefix("control", arrays)
        period = task.model_copy(update={"round": 0, "untrained": False})
        revision = self._bench.cached("revision", period, lambda: self._revision(task))
        lesson = self._lesson(task, weights)
        model = cast(NeuralModel, lesson.model)
        if task.untrained:
            model.start_from((float(lesson.labels.sum()) + 0.5) / (len(lesson.labels) + 1))
        settings = cast(NeuralSettings, task.model).for_shard(len(lesson.batch))
        trainer = Trainer(model, settings, revision.rehearsal if revision else None)
        trainer.optimiser.loss_scale = revision.loss_scale if revision else 1.0
        if control:
            trainer.optimiser.betas = (STEERED_MOMENTUM, trainer.optimiser.betas[1])
        steering = Steering(model, trainer.optimiser, task.proximal, self._controls.correction(task, control))
        with seeded(self._seed(task, Action.TRAIN), self._device):
            for _ in range(task.local_epochs):
                nearest = trainer.epoch(lesson.batch, lesson.labels)
        arrays = with_prefix("weights", model.learned_weights())
        if control:
            gradient = steering.mean_gradient()
            self._controls.keep(task, gradient)
            arrays |= with_prefix("gradient", gradient)
        if isinstance(model, PrototypeModel) and model.prototypes.count:
            capacity = len(model.prototypes.centres)
            arrays["members"] = member_counts(nearest.cpu().numpy(), lesson.patients, capacity, task.min_cell)
        return Packet(arrays=arrays)

    def _revision(self, task: Task) -> Revision | None:
        kept = self._store.before(task)
        earlier_weights = under_prefix("model", kept)
        if not earlier_weights:
            return None
        with seeded(derive_seed(task.seed, self.name, task.period, "revision"), self._device):
            return _memory(task).revision(self._lesson(task, earlier_weights), under_prefix("memory", kept))

    def _fit(self, task: Task, weights: Arrays) -> Packet:
        if self._deployed and task.model.holds_records:
            raise PermissionError(
                f"asked for a {task.model.name} model, which would hold this site's records"
            )
        lesson, rows = self._lesson(task, weights), self._shard.split("validation")
        validation = None
        if task.memory is None and self._shard.labels[rows].sum() >= MIN_VALIDATION_EVENTS:
            held_out = self._bench.lesson("validation", task.model, weights, rows)
            validation = held_out.batch, held_out.labels
        model = cast(FittedModel, lesson.model)
        fitted = model.fit(lesson.batch, lesson.labels, validation, self._seed(task, Action.FIT))
        return Packet(arrays={"fitted": np.frombuffer(fitted, np.uint8)})

    def _consolidate(self, task: Task, weights: Arrays) -> Packet:
        kept, report = under_prefix("memory", self._store.before(task)), None
        if weights and len(self._training_rows(task)):
            lesson = self._lesson(task, weights)
            with seeded(self._seed(task, Action.CONSOLIDATE), self._device):
                kept, report = _memory(task).consolidate(lesson, kept, task.min_cell)
        self._store.keep(task, with_prefix("memory", kept) | with_prefix("model", weights))
        return Packet((report or Consolidation()).model_dump())


def _memory(task: Task) -> Memory:
    return cast(Memory, task.memory or _NO_MEMORY)
