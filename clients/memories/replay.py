"""HRP-OG: rehearses generated features in place of past records."""

from typing import ClassVar, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedsim.clients.memories.base import Lesson, Memory, Rehearsal
from fedsim.models.base import NeuralModel, in_batches
from fedsim.models.hrpog import adversarial, gate
from fedsim.models.hrpog.losses import distillation
from fedsim.models.hrpog.networks import Generator
from fedsim.models.samples import Arrays, under_prefix, with_prefix
from fedsim.protocol.messages import Consolidation

_HELD_OUT_SHARE = 0.3


class Replay(Memory):
    needs_neural_model: ClassVar[bool] = True
    keeps_state: ClassVar[bool] = True

    replay_weight: float = Field(default=1.0, ge=0)
    distillation_weight: float = Field(default=0.1, ge=0)
    gate: bool = True
    generator_steps: int = Field(default=30, ge=1, le=100_000)

    def rehearsal(self, lesson: Lesson, kept: Arrays) -> Rehearsal:
        model = cast(NeuralModel, lesson.model)
        earlier_features = in_batches(model.eval().features, lesson.batch)
        generator = _stored_generator(kept, earlier_features)
        prevalence = float(kept["events"] / kept["samples"]) if generator else 0.0

        def rehearse(features: Tensor, positions: Tensor) -> Tensor:
            loss = self.distillation_weight * distillation(features, earlier_features[positions])
            if generator is None:
                return loss
            labels = torch.bernoulli(features.new_full((len(features),), prevalence))
            return loss + self.replay_weight * model.loss(generator.sample(labels), labels)

        return rehearse

    def consolidate(self, lesson: Lesson, kept: Arrays, min_cell: int) -> tuple[Arrays, Consolidation]:
        if self.replay_weight == 0:
            return kept, Consolidation()
        features, labels = (
            in_batches(cast(NeuralModel, lesson.model).eval().features, lesson.batch),
            lesson.labels,
        )
        generator = _stored_generator(kept, features)
        report = Consolidation()
        if generator is None:
            generator = adversarial.new_generator(features, labels, self.generator_steps)
        else:
            report = self._decide(generator, features, lesson, min_cell)
            if report.generator_updated:
                past = float(kept["samples"]) / len(labels)
                generator = adversarial.updated_generator(
                    generator, features, labels, self.generator_steps, past
                )
        state = {name: tensor.cpu().numpy() for name, tensor in generator.state_dict().items()}
        counts = {"samples": len(labels), "events": int(labels.sum())}
        totals = {name: np.asarray(kept.get(name, 0) + count) for name, count in counts.items()}
        return with_prefix("generator", state) | totals, report

    def _decide(self, generator: Generator, features: Tensor, lesson: Lesson, min_cell: int) -> Consolidation:
        if not self.gate:
            return Consolidation(generator_updated=True)
        patients, patient_of_sample = np.unique(lesson.patients, return_inverse=True)
        held_out_patients = int(_HELD_OUT_SHARE * len(patients))
        if held_out_patients == 0:
            return Consolidation(generator_updated=False)
        held_out = (torch.randperm(len(patients)) < held_out_patients)[patient_of_sample].to(features.device)
        comparison = gate.compare(generator, features, lesson.labels, held_out, self.generator_steps)
        if held_out_patients < min_cell:  # the likelihoods are means over these patients
            return Consolidation(generator_updated=comparison.opens)
        return Consolidation(generator_updated=comparison.opens, **vars(comparison))


def _stored_generator(kept: Arrays, features: Tensor) -> Generator | None:
    state = under_prefix("generator", kept)
    if not state:
        return None
    generator = Generator(features.shape[1], adversarial.HIDDEN)
    generator.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
    return generator.to(features.device)
