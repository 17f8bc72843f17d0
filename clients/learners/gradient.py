"""A round of local training: a few passes over a site's samples, steered as the strategy asks."""

from collections.abc import Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor

from fedsim.clients import replay
from fedsim.clients.records import Encoded, Records
from fedsim.core.arrays import Arrays, moving_average, under_prefix, with_prefix
from fedsim.core.storage import read_arrays
from fedsim.models.adamw import AdamW
from fedsim.models.base import NeuralModel
from fedsim.models.batch import Batch
from fedsim.models.layers.site_heads import head_of
from fedsim.models.randomness import seeded
from fedsim.models.settings import LARGEST_BATCH, NeuralSettings
from fedsim.protocol.messages import Action, Answer, Task

# SCAFFOLD's correction is a round old. With Adam's usual momentum on top of that delay, training oscillates.
_CORRECTED_MOMENTUM = 0.5


class Trainer:
    """Lives for one round, so that a round depends on nothing but its message and the site's stored state."""

    def __init__(
        self, model: NeuralModel, settings: NeuralSettings, rehearsal: replay.Rehearsal | None = None
    ) -> None:
        self.model, self.batch_size, self.rehearsal = model.train(), settings.batch_size, rehearsal
        self.optimiser = model.optimiser(settings)

    def epoch(self, batch: Batch, labels: Tensor) -> None:
        for _, loss in _losses(self.model, batch, labels, self.batch_size, self.rehearsal):
            self.optimiser.step(loss)


def _losses(
    model: NeuralModel, batch: Batch, labels: Tensor, size: int, rehearsal: replay.Rehearsal | None
) -> Iterator[tuple[int, Tensor]]:
    """A pass over the samples: each batch's size and loss."""
    # Batches of equal size: a last batch of two patients would take a full-sized step on noise.
    shuffled = torch.randperm(len(batch)).to(labels.device).tensor_split(-(-len(batch) // size))
    for rows, task_loss in model.draw_steps(batch, labels, shuffled):
        result = model.training_pass(batch.take(rows))
        loss = task_loss(result.features) + result.penalty
        yield len(rows), loss if rehearsal is None else loss + rehearsal(result.features, rows)


class GradientCorrection:
    """Adds FedProx's pull, and SCAFFOLD's `shift` with an array for each parameter, to each gradient."""

    def __init__(self, model: torch.nn.Module, optimiser: AdamW, pull: float, shift: Arrays) -> None:
        self._vectors, self._pull, self._shift, self._steps = optimiser.vectors, pull, shift, 0
        if not pull and not shift:
            return
        names: dict[Tensor, str] = {parameter: name for name, parameter in model.named_parameters()}
        self._names = [names[parameter] for parameter in optimiser.parameters]
        self._start = torch.cat(self._vectors)
        self._total = torch.zeros_like(self._start)
        if shift:
            joined = np.concatenate([shift[name] for name in self._names], axis=None)
            self._joined_shift = torch.from_numpy(joined).to(self._start)
            optimiser.betas = (_CORRECTED_MOMENTUM, optimiser.betas[1])
        optimiser.steer = self._correct

    def mean_gradient(self) -> Arrays:
        """For each shifted array, before the correction."""
        mean = (self._total / self._steps).cpu().split([len(vector) for vector in self._vectors])
        pieces = dict(zip(self._names, mean, strict=True))
        return {
            name: pieces[name].numpy().reshape(array.shape) if name in pieces else np.zeros_like(array)
            for name, array in self._shift.items()
        }

    def _correct(self, gradient: Tensor) -> None:
        self._total += gradient
        self._steps += 1
        if self._shift:
            gradient += self._joined_shift
        if self._pull:
            gradient.add_(torch.cat(self._vectors) - self._start, alpha=self._pull)


def start(records: Records, task: Task, weights: Arrays) -> Answer:
    training = records.training_set(task, weights)
    sums = cast(NeuralModel, training.model.eval()).start_sums(training.batch)
    counts = {"samples": np.array(len(training.labels)), "events": np.array(int(training.labels.sum()))}
    return Answer(arrays=sums | counts, patients=records.training_patients(task))


def weighted_update(records: Records, task: Task, request: Arrays) -> Answer:
    """The trained weights and mean gradient, times this site's share of the period's samples."""
    weights = {name: array for name, array in request.items() if not name.startswith("control/")}
    training, gradient = _train(records, task, weights, under_prefix("control", request))
    parts = with_prefix("weights", training.model.learned_weights()) | with_prefix("gradient", gradient)
    share = np.float32(len(training.batch) / task.samples)
    weighted = {name: (array * share).astype(np.float32, copy=False) for name, array in parts.items()}
    return Answer(arrays=weighted | {"share": np.asarray(share)}, patients=records.training_patients(task))


def weighted_gradient(records: Records, task: Task, weights: Arrays) -> Answer:
    """Each parameter's gradient, and the new value of any other learned array, times `share`."""
    revision, training = replay.revision(records, task), records.training_set(task, weights)
    model, count = cast(NeuralModel, training.model.train()), len(training.batch)
    parameters = {name: each for name, each in model.named_parameters() if each.requires_grad}
    # Under replay a site counts with its past, whose loss is added to that of its new samples.
    share = count / task.samples / (revision.loss_scale if revision else 1)
    rehearsal = revision.rehearsal if revision else None
    model.zero_grad()
    with seeded(records.seed(task, Action.STEP), records.device):
        for size, loss in _losses(model, training.batch, training.labels, LARGEST_BATCH, rehearsal):
            (loss * (size / task.samples)).backward()
    parts = {
        name: np.zeros(each.shape, np.float32) if each.grad is None else each.grad.cpu().numpy()
        for name, each in parameters.items()
    }
    parts |= {
        name: np.float32(share) * array.astype(np.float32)
        for name, array in model.learned_weights().items()
        if name not in parts
    }
    return Answer(
        arrays=parts | {"share": np.array(share, np.float32)}, patients=records.training_patients(task)
    )


def own_update(records: Records, task: Task, weights: Arrays) -> Answer:
    return Answer(arrays=_train(records, task, weights, {})[0].model.learned_weights())


def _train(records: Records, task: Task, weights: Arrays, control: Arrays) -> tuple[Encoded, Arrays]:
    revision = replay.revision(records, task)
    heads = _earlier_heads(records, task)
    training = records.training_set(task, weights | under_prefix("latest", heads))
    model = cast(NeuralModel, training.model)
    untrained = task.round == 0 and (task.stage == 0 or (task.memory and task.memory.starts_afresh))
    if task.strategy.site_heads and untrained:
        model.start_from((float(training.labels.sum()) + 0.5) / (len(training.labels) + 1))
    settings = cast(NeuralSettings, task.model).for_shard(len(training.batch))
    trainer = Trainer(model, settings, revision.rehearsal if revision else None)
    trainer.optimiser.loss_scale = revision.loss_scale if revision else 1.0
    correction = GradientCorrection(
        model, trainer.optimiser, task.strategy.pull, _shift(records, task, control)
    )
    with seeded(records.seed(task, Action.TRAIN), records.device):
        for _ in range(task.training.local_epochs):
            trainer.epoch(training.batch, training.labels)
    gradient = correction.mean_gradient() if control else {}
    if control:
        records.store.keep_round(task, "gradients", gradient)
    if task.strategy.site_heads:
        _keep_head(records, task, heads, head_of(model.learned_weights()))
    return training, gradient


def _shift(records: Records, task: Task, control: Arrays) -> Arrays:
    """The federation's gradient less this site's last one in the period. It is zero until there is one."""
    kept = records.store.rounds(task, "gradients", task.round) if control else []
    for _, path in kept[:-1]:  # the last one stays, for when this round is asked again
        path.unlink(missing_ok=True)
    own = read_arrays(kept[-1][1]) if kept and kept[-1][0] == task.stage else control
    return {name: np.asarray(control[name] - own[name]) for name in control}


def _earlier_heads(records: Records, task: Task) -> Arrays:
    """This site's `latest` last layer and its `averaged` one. A period starts from the last one's average."""
    kept = records.store.rounds(task, "heads", task.round) if task.strategy.site_heads else []
    if kept and kept[-1][0] == task.stage:
        return read_arrays(kept[-1][1])
    return with_prefix("latest", records.own_head(task.at(round=-1)))


def _keep_head(records: Records, task: Task, earlier: Arrays, head: Arrays) -> None:
    count = np.asarray(earlier.get("count", 0) + 1)
    averaged = moving_average(under_prefix("averaged", earlier), head, task.training.averaging, int(count))
    heads = with_prefix("latest", head) | with_prefix("averaged", averaged) | {"count": count}
    records.store.keep_round(task, "heads", heads)
