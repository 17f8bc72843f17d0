"""The two kinds of model: those trained by gradient steps, and those fitted in one go."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsim.core.arrays import Array, Arrays
from fedsim.core.samples import Samples
from fedsim.models.adamw import AdamW
from fedsim.models.batch import Batch
from fedsim.models.inputs import Inputs
from fedsim.models.layers.calibration import Calibration
from fedsim.models.layers.prototypes import Prototypes
from fedsim.models.layers.site_heads import for_site
from fedsim.models.settings import NeuralSettings

_SAMPLES_PER_SCORING_BATCH = 256
_SAMPLES_PER_PROTOTYPE = 20
_MAX_GRADIENT_NORM = 5.0


def in_batches(compute: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
    starts = range(0, len(batch), _SAMPLES_PER_SCORING_BATCH)
    with torch.no_grad():
        return torch.cat([compute(batch.take(slice(at, at + _SAMPLES_PER_SCORING_BATCH))) for at in starts])


class Model(nn.Module, ABC):
    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.inputs = inputs
        self.calibration = Calibration()

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor:
        """Each sample's log odds, before calibration."""

    def log_odds(self, batch: Batch) -> Array:
        """Scores samples. The result for one does not depend on the others, and the model does not change."""
        self.eval()
        return self.calibration.forward(in_batches(self, batch)).cpu().numpy() if len(batch) else np.zeros(0)

    def risks(self, samples: Samples) -> Array:
        log_odds = self.log_odds(self.inputs.encode(self.inputs.measure(samples)))
        return torch.from_numpy(log_odds).sigmoid().numpy()

    def weights(self) -> Arrays:
        """A copy of the whole state, preprocessing included."""
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def learned_weights(self) -> Arrays:
        """The part of the state that local training changes."""
        state = self.state_dict().items()
        arrays = {
            name: part.cpu().numpy()
            for name, part in state
            if not name.startswith(("inputs.", "calibration."))
        }
        return {name: array.copy() for name, array in arrays.items() if array.dtype.kind in "fu"}

    def load_weights(self, weights: Arrays, site: str | None = None) -> None:
        """With a site's own head, if the weights have one for it."""
        state, weights = self.state_dict(), for_site(weights, site)
        if weights.keys() != state.keys() or any(weights[name].shape != state[name].shape for name in state):
            raise RuntimeError("these weights belong to another model")
        for name, tensor in state.items():
            if tensor.is_cpu:
                tensor.numpy()[...] = weights[name]
            else:
                tensor.copy_(torch.tensor(weights[name]))


# A step's rows, and its loss as a function of their features.
Step = tuple[Tensor, Callable[[Tensor], Tensor]]


@dataclass(frozen=True)
class TrainingPass:
    features: Tensor
    penalty: Tensor | float = 0.0  # added to the loss


class NeuralModel(Model):
    """Every path to a risk passes through `features`, so that any neural model works with any memory."""

    @abstractmethod
    def features(self, batch: Batch) -> Tensor:
        """[sample, feature]: the model up to its last hidden vector."""

    @abstractmethod
    def head(self, features: Tensor) -> Tensor:
        """[sample]: log odds."""

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """A label is 0 or 1, or for a generated feature the outcome's chance."""
        return functional.binary_cross_entropy_with_logits(self.head(features), labels)

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.features(batch))

    def training_pass(self, batch: Batch) -> TrainingPass:
        return TrainingPass(self.features(batch), self.weight_penalty())

    def draw_steps(self, batch: Batch, labels: Tensor, shuffled: Sequence[Tensor]) -> Iterator[Step]:
        """A pass's steps. The model is updated before the next is drawn, and may choose its own samples."""
        return ((rows, partial(self.loss, labels=labels[rows])) for rows in shuffled)

    def prior(self) -> Tensor | float:
        """A penalty on the weights. It counts against the summed loss, and so fades as data grows."""
        return 0.0

    def weight_penalty(self) -> Tensor:
        return self.prior() / self.inputs.samples_seen.clamp(min=1)

    def start_sums(self, batch: Batch) -> Arrays:
        """Sums over the samples, in the shapes of `blank_start_sums`, for `start_from_sums`."""
        return {}

    def blank_start_sums(self) -> Arrays:
        return {}

    def start_from_sums(self, sums: Arrays, samples: int) -> None:
        """A hook to begin from all sites' patients. It may draw from torch's random state."""

    def start_from(self, prevalence: float) -> None:
        """A hook to begin at the outcome's rate, which small shards would take many rounds to reach."""

    def optimiser(self, settings: NeuralSettings) -> AdamW:
        groups = self.parameter_groups(settings.learning_rate)
        return AdamW(groups, settings.weight_decay, max_norm=_MAX_GRADIENT_NORM)

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters()), "lr": learning_rate}]


class PrototypeModel(NeuralModel):
    """A model with prototypes, which start spread out as the patients are."""

    prototypes: Prototypes

    @abstractmethod
    def embed(self, batch: Batch) -> Tensor:
        """[sample, width]: the samples in the prototypes' space."""

    def start_sums(self, batch: Batch) -> Arrays:
        positions = in_batches(self.embed, batch).cpu().numpy().astype(np.float64)
        return {"positions": np.stack([positions.sum(0), np.square(positions).sum(0)])}

    def blank_start_sums(self) -> Arrays:
        return {"positions": np.zeros((2, self.prototypes.centres.shape[1]))}

    def start_from_sums(self, sums: Arrays, samples: int) -> None:
        """Sums by cluster would expose any patient who changed cluster, so training does the clustering."""
        capacity, width = self.prototypes.centres.shape
        mean, square = sums["positions"] / samples
        draws = torch.randn(min(capacity, max(1, samples // _SAMPLES_PER_PROTOTYPE)), width).numpy()
        self.prototypes.place(mean + np.sqrt((square - mean**2).clip(min=0)) * draws)

    def load_weights(self, weights: Arrays, site: str | None = None) -> None:
        super().load_weights(weights, site)
        self.prototypes.count = int(weights["prototypes.active"])


class FittedModel(Model):
    """Fitted from scratch on one site's samples. It cannot be averaged or trained further."""

    fitted: Tensor  # the fitted model as bytes, in a format that holds no code

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.register_buffer("fitted", torch.zeros(0, dtype=torch.uint8))

    @abstractmethod
    def fit(self, batch: Batch, labels: Tensor, validation: tuple[Batch, Tensor] | None, seed: int) -> bytes:
        """`validation` is given when it has enough events to stop early by."""

    @property
    def fitted_bytes(self) -> bytes:
        return self.fitted.cpu().numpy().tobytes()

    def load_weights(self, weights: Arrays, site: str | None = None) -> None:
        self.fitted = self.fitted.new_zeros(len(weights["fitted"]))
        super().load_weights(weights, site)
