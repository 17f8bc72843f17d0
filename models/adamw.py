"""AdamW with gradient clipping, on torch's fused kernel."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from fedsim.core.errors import FedsimError

# An `eps` for layers on standardised inputs. Below it a step follows the gradient's size, as SGD's does, and
# so sites' updates average to what their pooled gradient would give.
GRADIENT_FLOOR = 5e-3


class AdamW:
    """torch.optim's classes import the compiler on first use, which costs each worker over a second.

    The gradient is one vector, in the order of `parameters`, so that work on it is one operation.
    Frozen parameters are left out.
    """

    def __init__(
        self,
        groups: list[dict[str, Any]],
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.999),
        max_norm: float | None = None,
    ) -> None:
        self.groups: list[dict[str, Any]] = [
            {"weight_decay": weight_decay, "eps": 1e-8}
            | group
            | {"params": [parameter for parameter in group["params"] if parameter.requires_grad]}
            for group in groups
        ]
        self.betas, self.max_norm, self.loss_scale = betas, max_norm, 1.0
        self.steer: Callable[[Tensor], None] | None = None  # may change the gradient before it is clipped
        self.parameters: list[Tensor] = [parameter for group in self.groups for parameter in group["params"]]
        if not self.parameters:
            raise FedsimError("the model has nothing to train. Leave at least one parameter unfrozen.")
        self.vectors = [parameter.detach().view(-1) for parameter in self.parameters]
        sizes = [len(vector) for vector in self.vectors]
        self._gradient, *moments = self.vectors[0].new_zeros(3, sum(sizes))
        self._steps_taken, self._steps = 0, self._gradient.new_zeros(len(sizes), dtype=torch.float32)
        pieces = (whole.split(sizes) for whole in (self._gradient, *moments))
        states = zip(self.vectors, *pieces, self._steps, strict=True)
        self._state = dict(zip(self.parameters, states, strict=True))

    def step(self, loss: Tensor, rate: float = 1.0) -> None:
        """One step down the loss, at `rate` times each group's learning rate. Unused parameters stay."""
        gradients = torch.autograd.grad(self.loss_scale * loss, self.parameters, allow_unused=True)
        found = dict(zip(self.parameters, gradients, strict=True))
        pieces = [(torch.zeros_like(each) if new is None else new).flatten() for each, new in found.items()]
        torch.cat(pieces, out=self._gradient)
        if self.steer is not None:
            self.steer(self._gradient)
        if self.max_norm is not None:
            self._gradient.div_((self._gradient.dot(self._gradient).sqrt() / self.max_norm).clamp(min=1))
        self._steps.fill_(self._steps_taken)  # `adamw` would count only the steps that use a parameter
        self._steps_taken += 1
        for group in self.groups:
            if state := [self._state[each] for each in group["params"] if found[each] is not None]:
                vectors, pieces, means, squares, steps = map(list, zip(*state, strict=True))
                adamw(
                    vectors,
                    pieces,
                    means,
                    squares,
                    [],
                    steps,
                    fused=True,
                    lr=rate * group["lr"],
                    beta1=self.betas[0],
                    beta2=self.betas[1],
                    weight_decay=group["weight_decay"],
                    eps=group["eps"],
                    amsgrad=False,
                    maximize=False,
                )
