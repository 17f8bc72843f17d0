"""HRP-OG's replay at a site: a generator learns each period's features, which later periods rehearse."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from fedsim.clients.records import Encoded, Records
from fedsim.core.arrays import Arrays, under_prefix, with_prefix
from fedsim.core.seeding import derive_seed
from fedsim.models.base import NeuralModel, in_batches
from fedsim.models.hrpog import gate
from fedsim.models.hrpog.generator import Generator, distillation, trained_generator
from fedsim.models.randomness import seeded
from fedsim.protocol.messages import Action, Answer, Task
from fedsim.study.memories import Replay

_HELD_OUT_SHARE = 0.3
_GENERATED_PER_STEP = 128

# An extra loss, from a training batch's features and its positions among the period's training samples.
Rehearsal = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Revision:
    """How a period's training goes over the past."""

    rehearsal: Rehearsal
    # The whole loss is multiplied by this, so that steps keep their size however much the past weighs.
    loss_scale: float = 1.0


def revision(records: Records, task: Task) -> Revision | None:
    """None for other memories, and while there is no earlier model."""
    return records.cached("revision", (task.arm, task.seed, task.stage), lambda: _of_period(records, task))


def _of_period(records: Records, task: Task) -> Revision | None:
    kept = records.store.last_period(task)
    if not (earlier_weights := under_prefix("model", kept)):
        return None
    with seeded(derive_seed(task.seed, records.name, task.period, "revision"), records.device):
        training = records.training_set(task, earlier_weights)
        return _revision(cast(Replay, task.memory), training, under_prefix("memory", kept))


def consolidate(records: Records, task: Task, weights: Arrays) -> Answer:
    """Ends a period: keeps its model, and lets the generator learn its features if the gate opens."""
    settings, answer = cast(Replay, task.memory), Answer()
    kept = under_prefix("memory", records.store.last_period(task))
    if weights and settings.replay_weight and len(records.training_rows(task)):
        training = records.training_set(task, weights)
        with seeded(records.seed(task.at(round=0), Action.CONSOLIDATE), records.device):
            features = in_batches(cast(NeuralModel, training.model).eval().features, training.batch)
            if (earlier := _stored_generator(kept, features)) is not None:
                answer = _decide(settings, earlier, features, training)
            if answer.fields.get("generator_updated", True):
                generator = trained_generator(earlier, features, training.labels, settings.generator_steps)
                kept = {name: tensor.cpu().numpy() for name, tensor in generator.state_dict().items()}
    records.store.keep_period(task, with_prefix("memory", kept) | with_prefix("model", weights))
    return answer


def _revision(settings: Replay, training: Encoded, kept: Arrays) -> Revision:
    model = cast(NeuralModel, training.model)
    earlier_features = in_batches(model.eval().features, training.batch)

    def distil(features: Tensor, rows: Tensor) -> Tensor:
        return settings.distillation_weight * distillation(features, earlier_features[rows])

    generator = _stored_generator(kept, earlier_features)
    if generator is None:
        return Revision(distil)
    generated, risks = _generate(generator, model, len(training.batch))
    # The past counts as it would if its records were still there.
    weight = settings.replay_weight * float(generator.gaussian.counts.sum()) / len(training.batch)

    def rehearse(features: Tensor, rows: Tensor) -> Tensor:
        drawn = torch.randint(len(generated), (_GENERATED_PER_STEP,), device=features.device)
        replayed = model.loss(generated[drawn], risks[drawn]) + model.weight_penalty()
        return weight * replayed + (1 + weight) * distil(features, rows)

    return Revision(rehearse, 1 / (1 + weight))


def _decide(settings: Replay, generator: Generator, features: Tensor, training: Encoded) -> Answer:
    patients, patient_of_sample = np.unique(training.patients, return_inverse=True)
    held_out_patients = int(_HELD_OUT_SHARE * len(patients))
    if not settings.gate or held_out_patients == 0:
        return Answer({"generator_updated": not settings.gate})
    held_out = (torch.randperm(len(patients)) < held_out_patients)[patient_of_sample].to(features.device)
    comparison = gate.compare(generator, features, training.labels, held_out, settings.generator_steps)
    return Answer({"generator_updated": comparison.opens}, means=vars(comparison), patients=held_out_patients)


def _stored_generator(kept: Arrays, features: Tensor) -> Generator | None:
    if not kept:
        return None
    generator = Generator(features.shape[1])
    generator.load_state_dict({name: torch.tensor(array) for name, array in kept.items()})
    return generator.to(features.device)


@torch.no_grad()
def _generate(generator: Generator, earlier_model: NeuralModel, new_samples: int) -> tuple[Tensor, Tensor]:
    """A period's supply of generated features, at the site's past prevalence, and the chance of each outcome.

    That chance lies halfway between the label a feature was generated for and the earlier model's risk. The
    label carries this site's past, and the risk what the other sites taught the model.
    """
    counts = generator.gaussian.counts
    labels = torch.bernoulli((counts[1] / counts.sum()).expand(min(max(8 * new_samples, 256), 4096)))
    features = generator.sample(labels)
    risks = earlier_model.head(features).sigmoid()  # uncalibrated, or validation labels would become targets
    return features, (labels + risks.float()) / 2
