"""AdamW with gradient clipping, on torch's fused kernel."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# An `eps` for layers on standardised inputs. Below it a step follows the gradient's size, as SGD's does, and
# so sites' updates average to what their pooled gradient would give.
GRADIENT_FLOOR = 5e-3


class AdamW:
    """torch.optim's classes import the compiler on first use, which costs each worker over a second.

    The gradient is one vector, in the order of `parameters`, so that work on it is one operation.
    """

    def __init__(
        self,
        groups: list[dict[str, Any]],
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.999),
        max_norm: float | None = None,
    ) -> None:
        self.groups: list[dict[str, Any]] = [
            {"weight_decay": weight_decay, "eps": 1e-8} | group for group in groups
        ]
        self.betas, self.max_norm, self.loss_scale = betas, max_norm, 1.0
        self.steer: Callable[[Tensor], None] | None = None  # may change the gradient before it is clipped
        self.parameters: list[Tensor] = [parameter for group in groups for parameter in group["params"]]
        sizes = [parameter.numel() for parameter in self.parameters]
        self._steps = self.parameters[0].new_zeros((), dtype=torch.float32)
        self._gradient, *moments = self.parameters[0].new_zeros(3, sum(sizes))
        self.vectors = [parameter.detach().view(-1) for parameter in self.parameters]
        pieces = zip(self.vectors, *(whole.split(sizes) for whole in (self._gradient, *moments)), strict=True)
        self._state = dict(zip(self.parameters, pieces, strict=True))
        self._gradients = [self._state[parameter][1].view_as(parameter) for parameter in self.parameters]

    def step(self, loss: Tensor, rate: float = 1.0) -> None:
        """One step down the loss, at `rate` times each group's learning rate. Unused parameters stay."""
        found = torch.autograd.grad(self.loss_scale * loss, self.parameters, allow_unused=True)
        used = {
            parameter
            for parameter, gradient in zip(self.parameters, found, strict=True)
            if gradient is not None
        }
        pairs = zip(found, self._gradients, strict=True)
        torch._foreach_copy_(self._gradients, [place.zero_() if new is None else new for new, place in pairs])
        if self.steer is not None:
            self.steer(self._gradient)
        if self.max_norm is not None:
            self._gradient.div_((self._gradient.dot(self._gradient).sqrt() / self.max_norm).clamp(min=1))
        self._steps += 1
        for group in self.groups:
            if state := [self._state[parameter] for parameter in group["params"] if parameter in used]:
                vectors, gradients, means, squares = zip(*state, strict=True)
                torch._fused_adamw_(
                    vectors,
                    gradients,
                    means,
                    squares,
                    [],
                    [self._steps] * len(state),
                    lr=rate * group["lr"],
                    beta1=self.betas[0],
                    beta2=self.betas[1],
                    weight_decay=group["weight_decay"],
                    eps=group["eps"],
                    amsgrad=False,
                    maximize=False,
                )
