"""Changes to local gradients that a strategy asks for: FedProx's pull and SCAFFOLD's correction."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fedsim.core.arrays import Arrays
from fedsim.core.storage import read_arrays, write_arrays
from fedsim.models.adamw import AdamW
from fedsim.protocol.messages import Task
from fedsim.study.job_folder import folder_name

# SCAFFOLD's correction is a round old. With Adam's usual momentum on top of that delay, training oscillates.
STEERED_MOMENTUM = 0.5


class Steering:
    """Takes hold of an optimiser's gradients. `correction` has an array for each parameter, or none."""

    def __init__(self, model: nn.Module, optimiser: AdamW, pull: float, correction: Arrays) -> None:
        self._vectors, self._pull, self._correction, self._steps = optimiser.vectors, pull, correction, 0
        if not pull and not correction:
            return
        names: dict[Tensor, str] = {parameter: name for name, parameter in model.named_parameters()}
        self._names = [names[parameter] for parameter in optimiser.parameters]
        self._start = self._weights()
        self._total = torch.zeros_like(self._start)
        if correction:
            shift = np.concatenate([correction[name] for name in self._names], axis=None)
            self._shift = torch.from_numpy(shift).to(self._start)
        optimiser.steer = self._steer

    def mean_gradient(self) -> Arrays:
        """For each corrected array, before the correction."""
        mean = (self._total / self._steps).cpu().split([len(vector) for vector in self._vectors])
        pieces = dict(zip(self._names, mean, strict=True))
        return {
            name: pieces[name].numpy().reshape(array.shape) if name in pieces else np.zeros_like(array)
            for name, array in self._correction.items()
        }

    def _weights(self) -> Tensor:
        return torch.cat(self._vectors)

    def _steer(self, gradient: Tensor) -> None:
        self._total += gradient
        self._steps += 1
        if self._correction:
            gradient += self._shift
        if self._pull:
            gradient.add_(self._weights() - self._start, alpha=self._pull)


class Controls:
    """A site's own mean gradient from the last round that it trained in, stored by period and round."""

    def __init__(self, folder: Path) -> None:
        self._root = folder

    def _folder(self, task: Task) -> Path:
        return self._root / folder_name(task.arm) / f"seed-{task.seed}" / f"controls-{task.stage}"

    def _earlier(self, task: Task) -> list[Path]:
        paths = [path for path in self._folder(task).glob("*.safetensors") if int(path.stem) < task.round]
        return sorted(paths, key=lambda path: int(path.stem))

    def correction(self, task: Task, control: Arrays) -> Arrays:
        """The federation's gradient less this site's. It is zero until the site has one of its own."""
        earlier = self._earlier(task) if control else []
        own = read_arrays(earlier[-1]) if earlier else control
        return {name: np.asarray(control[name] - own[name]) for name in control}

    def keep(self, task: Task, gradient: Arrays) -> None:
        write_arrays(self._folder(task) / f"{task.round}.safetensors", gradient)
        for path in self._earlier(task)[:-1]:  # the last one stays, for when this round is asked again
            path.unlink(missing_ok=True)
