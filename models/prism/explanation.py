"""What PRISM attends to, how far it trusts each input, and which prototype a patient is nearest to."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from fedsim.core.arrays import Array, Arrays
from fedsim.models.base import Model, in_batches
from fedsim.models.batch import Batch
from fedsim.models.prism.network import Prism


@dataclass(frozen=True)
class Explanation:
    """At each sample's last step."""

    attention: Array  # [key feature, query feature]: alpha, summed over the samples
    confidence: Array  # [sample, feature]
    calibrated: bool  # without calibration, every confidence is 1
    nearest_prototype: Array | None  # [sample]; None without prototypes


def explain(model: Model, batch: Batch) -> Explanation:
    prism = cast(Prism, model.eval())
    features = len(prism.inputs.schema.features)
    attention = batch.static.new_zeros((features, features), dtype=torch.float64)

    def confidence_and_nearest(part: Batch) -> Tensor:
        last_h = part.at_last_step_by_column(prism.embedding(part))
        alpha = prism.attention.weights(last_h.permute(1, 2, 0)[None], last_h)
        attention.add_(alpha[:, 0].double().sum(0))
        position, confidence = map(part.at_last_step_by_column, prism.represent(part))
        nearest = prism.prototypes(position, confidence)[1] if prism.prototypes.count else part.lengths
        return torch.column_stack([confidence, nearest])

    joined = in_batches(confidence_and_nearest, batch).cpu().numpy()
    return Explanation(
        attention.cpu().numpy(),
        joined[:, :-1],
        prism.attention.settings.calibration,
        joined[:, -1].astype("int64") if prism.prototypes.count else None,
    )


def describe(model: Model, attention: Array, confidence: Array) -> Arrays:
    """What the report draws, from the mean attention and confidence. An ablation's parts are left out."""
    prism = cast(Prism, model)
    settings, inputs = prism.attention.settings, prism.inputs
    parts = {
        "attention": torch.tensor(attention),
        "presence": torch.cat([inputs.series.presence, inputs.static.presence]),
        "centres": prism.prototypes.centres[: prism.prototypes.count],
    }
    if settings.calibration:
        parts["confidence"] = torch.tensor(confidence)
        epsilon = prism.attention.epsilon.sigmoid()
        parts["calibrated_attention"] = (
            epsilon * parts["attention"] + (1 - epsilon) * parts["confidence"][:, None]
        )
    if settings.calibration and settings.gaps:
        parts["decay"] = functional.softplus(prism.attention.gamma)
    return {name: part.detach().numpy() for name, part in parts.items()}
