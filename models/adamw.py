"""AdamW with gradient clipping, on torch's fused kernel."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

# An `eps` for layers on standardised inputs. Below it a step follows the gradient's size, as SGD's does, and
# so sites' updates average to what their pooled gradient would give.
GRADIENT_FLOOR = 5e-3


class AdamW:
    """torch.optim's classes import the compiler on first use, which costs each worker over a second."""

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
        self.parameters: list[Tensor] = [parameter for group in groups for parameter in group["params"]]
        self.state = {
            parameter: (torch.zeros_like(parameter), torch.zeros_like(parameter), parameter.new_zeros(()))
            for parameter in self.parameters
        }

    def step(self, loss: Tensor, rate: float = 1.0) -> None:
        """One step down the loss, at `rate` times each group's learning rate."""
        found = zip(
            self.parameters,
            torch.autograd.grad(self.loss_scale * loss, self.parameters, allow_unused=True),
            strict=True,
        )
        # The fused kernel reads raw memory, so each gradient must lie as its parameter does.
        gradients = {
            parameter: gradient.contiguous() for parameter, gradient in found if gradient is not None
        }
        if self.max_norm is not None:
            norm = torch.cat([gradient.view(-1) for gradient in gradients.values()]).norm()
            excess = (norm / self.max_norm).clamp(min=1)
            gradients = dict(
                zip(gradients, torch._foreach_div(list(gradients.values()), excess), strict=True)
            )
        with torch.no_grad():
            for group in self.groups:
                parameters = [parameter for parameter in group["params"] if parameter in gradients]
                means, squares, steps = (
                    [self.state[parameter][part] for parameter in parameters] for part in range(3)
                )
                adam(
                    parameters,
                    [gradients[parameter] for parameter in parameters],
                    means,
                    squares,
                    [],
                    steps,
                    fused=True,
                    decoupled_weight_decay=True,
                    amsgrad=False,
                    beta1=self.betas[0],
                    beta2=self.betas[1],
                    lr=rate * group["lr"],
                    weight_decay=group["weight_decay"],
                    eps=group["eps"],
                    maximize=False,
                )
