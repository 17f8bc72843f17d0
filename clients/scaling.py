"""A site's counts and sums for fitting a model's preprocessing. `fedsim.server.scaling` asks for them."""

import numpy as np

from fedsim.clients.records import Records
from fedsim.core.arrays import Array, Arrays
from fedsim.models.inputs import scaling
from fedsim.protocol.messages import Answer, Attendance, Task


def describe(records: Records, task: Task, _arrays: Arrays) -> Answer:
    arrived = records.arrived(task)
    attendance = Attendance(
        samples=len(records.training_rows(task)),
        new_samples=len(arrived.new),
        periods=tuple(np.unique(arrived.joined).tolist()),
        min_cell=task.min_cell,
    )
    return Answer(attendance.model_dump())


def count(records: Records, task: Task, masks: Arrays) -> Answer:
    patients, columns = _covered(records, task, masks)
    counted = {group: scaling.counts(values, patients, cells) for group, (values, cells) in columns.items()}
    return Answer(arrays=counted, patients=len(set(patients)))


def add_up(records: Records, task: Task, masks: Arrays) -> Answer:
    patients, columns = _covered(records, task, masks)
    summed = {group: scaling.sums(values) for group, (values, _) in columns.items()}
    return Answer(arrays=summed, patients=len(set(patients)))


def _covered(records: Records, task: Task, masks: Arrays) -> tuple[Array, dict[str, tuple[Array, int]]]:
    """The patients who joined in the masks' periods, and for each group their values and number of cells."""
    arrived, inputs = records.arrived(task), records.model(task.model).inputs
    chosen = np.flatnonzero(np.hstack(list(masks.values()))[arrived.joined].any(axis=1))
    measured = records.measured("train", task.model, arrived.new).take(chosen)
    columns = {}
    for group, mask in masks.items():
        values, cells = inputs.columns(measured, group)
        covered = np.where(mask[arrived.joined[chosen], None], values, np.nan)
        columns[group] = scaling.without_wild_values(covered), cells
    return records.shard.patients[arrived.new[chosen]], columns
