"""HRP-OG: rehearses generated features in place of past records."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from fedsim.clients.memories.base import Lesson, Revision
from fedsim.clients.memories.replay import Replay
from fedsim.core.arrays import Arrays
from fedsim.models.base import NeuralModel, in_batches
from fedsim.models.hrpog import gate
from fedsim.models.hrpog.adversarial import trained_generator
from fedsim.models.hrpog.losses import distillation
from fedsim.models.hrpog.networks import Generator
from fedsim.protocol.messages import Consolidation

_HELD_OUT_SHARE = 0.3
_GENERATED_PER_STEP = 128


def revision(settings: Replay, lesson: Lesson, kept: Arrays) -> Revision:
    model = cast(NeuralModel, lesson.model)
    earlier_features = in_batches(model.eval().features, lesson.batch)

    def distil(features: Tensor, rows: Tensor) -> Tensor:
        return settings.distillation_weight * distillation(features, earlier_features[rows])

    generator = _stored_generator(kept, earlier_features)
    if generator is None:
        return Revision(distil)
    generated, risks = _generate(generator, model, len(lesson.batch))
    # The past counts as it would if its records were still there.
    weight = settings.replay_weight * float(generator.gaussian.counts.sum()) / len(lesson.batch)

    def rehearse(features: Tensor, rows: Tensor) -> Tensor:
        drawn = torch.randint(len(generated), (_GENERATED_PER_STEP,), device=features.device)
        replayed = model.loss(generated[drawn], risks[drawn]) + model.weight_penalty()
        return weight * replayed + (1 + weight) * distil(features, rows)

    return Revision(rehearse, 1 / (1 + weight))


def consolidate(
    settings: Replay, lesson: Lesson, kept: Arrays, min_cell: int
) -> tuple[Arrays, Consolidation]:
    if settings.replay_weight == 0:
        return kept, Consolidation()
    features = in_batches(cast(NeuralModel, lesson.model).eval().features, lesson.batch)
    earlier = _stored_generator(kept, features)
    report = Consolidation() if earlier is None else _decide(settings, earlier, features, lesson, min_cell)
    if report.generator_updated is False:
        return kept, report
    generator = trained_generator(earlier, features, lesson.labels, settings.generator_steps)
    return {name: tensor.cpu().numpy() for name, tensor in generator.state_dict().items()}, report


def _decide(
    settings: Replay, generator: Generator, features: Tensor, lesson: Lesson, min_cell: int
) -> Consolidation:
    if not settings.gate:
        return Consolidation(generator_updated=True)
    patients, patient_of_sample = np.unique(lesson.patients, return_inverse=True)
    held_out_patients = int(_HELD_OUT_SHARE * len(patients))
    if held_out_patients == 0:
        return Consolidation(generator_updated=False)
    held_out = (torch.randperm(len(patients)) < held_out_patients)[patient_of_sample].to(features.device)
    comparison = gate.compare(generator, features, lesson.labels, held_out, settings.generator_steps)
    if held_out_patients < min_cell:  # the likelihoods are means over these patients
        return Consolidation(generator_updated=comparison.opens)
    return Consolidation(generator_updated=comparison.opens, **vars(comparison))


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
    risks = earlier_model.calibration.forward(earlier_model.head(features)).sigmoid()
    return features, (labels + risks.float()) / 2
