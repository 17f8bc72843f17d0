"""Changes to local gradients that a strategy asks for: FedProx's pull and SCAFFOLD's correction."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fedsim.layout import folder_name
from fedsim.models.samples import Arrays
from fedsim.protocol.messages import Task
from fedsim.storage import read_arrays, write_arrays

# SCAFFOLD's correction is a round old. With Adam's usual momentum on top of that delay, training oscillates.
STEERED_MOMENTUM = 0.5


@contextmanager
def steering(model: nn.Module, pull: float, correction: Arrays) -> Iterator[Arrays]:
    """Yields a dict that afterwards holds each corrected array's mean gradient, before the correction."""
    means: Arrays = {}
    if not pull and not correction:
        yield means
        return
    totals: dict[str, tuple[Tensor, int]] = {}

    def steer(name: str, parameter: Tensor, start: Tensor, shift: Tensor | float, gradient: Tensor) -> Tensor:
        total, steps = totals.get(name, (0, 0))
        totals[name] = total + gradient, steps + 1
        return gradient + shift + pull * (parameter.detach() - start) if pull else gradient + shift

    with ExitStack() as hooks:
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                shift = torch.tensor(correction[name], device=parameter.device) if correction else 0.0
                hook = partial(steer, name, parameter, parameter.detach().clone(), shift)
                hooks.callback(parameter.register_hook(hook).remove)
        yield means
    means |= {name: np.zeros_like(array) for name, array in correction.items()}
    means |= {name: (total / steps).cpu().numpy() for name, (total, steps) in totals.items() if correction}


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
