"""Many independent GRUs as one operation."""

import math

import torch
from torch import Tensor, nn

from fedsim.models import kernels

_LARGEST_JOINED_SIZE = 1_024  # the joined weights are mostly zeros, and grow with its square


def _as_one_gru(inputs: Tensor, *weights: Tensor) -> Tensor:
    """With block-diagonal weights, the groups are one call to torch's GRU, which a GPU hands to cuDNN."""
    steps, groups, _, samples = inputs.shape
    size, diagonal = weights[1].shape[2], torch.eye(groups, dtype=inputs.dtype, device=inputs.device)
    by_gate = [weight.unflatten(1, (3, size)).transpose(0, 1) for weight in weights]
    matrices = [
        (weight[:, :, :, None] * diagonal[:, None, :, None]).flatten(3).flatten(0, 2)
        for weight in by_gate[:2]
    ]
    parts = [*matrices, *(bias.flatten() for bias in by_gate[2:])]
    # cuDNN wants them side by side in one buffer.
    joined = torch.cat([part.flatten() for part in parts]).split([part.numel() for part in parts])
    states, _ = torch.gru(
        inputs.flatten(1, 2).mT,
        inputs.new_zeros(1, samples, groups * size),
        [flat.view_as(part) for flat, part in zip(joined, parts, strict=True)],
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=torch.is_grad_enabled(),
        bidirectional=False,
        batch_first=False,
    )
    return states.mT.reshape(steps, groups, size, samples)


class GroupedGRU(nn.Module):
    """`groups` GRUs with torch's equations. Samples lie last in memory, which suits small hidden sizes."""

    def __init__(self, groups: int, input_size: int, size: int, may_halve: bool = False) -> None:
        """`may_halve` lets a large GRU train with bfloat16 products, on a processor that has them."""
        super().__init__()
        self.may_halve = may_halve

        def uniform(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(groups, 3 * size, *shape).uniform_(-1, 1) / math.sqrt(size))

        self.input_weight, self.input_bias = uniform(input_size), uniform(1)
        self.state_weight, self.state_bias = uniform(size), uniform(1)

    def forward(self, inputs: Tensor) -> Tensor:
        """From [step, group, input, sample] to [step, group, size, sample]."""
        if inputs.shape[1:3] != self.input_weight.shape[::2]:  # the kernels check no bounds
            raise ValueError(f"these GRUs cannot read inputs of shape {tuple(inputs.shape)}")
        weights: tuple[Tensor, ...] = self.input_weight, self.state_weight, self.input_bias, self.state_bias
        halved = self.may_halve and self.training and self.state_weight.shape[2] >= kernels.HALVED_FROM
        if kernels.can_take(inputs, halved):
            from fedsim.models.kernels.gru import Recurrence

            if not torch.is_grad_enabled():  # a Function would still be told that gradients are needed
                weights = tuple(weight.detach() for weight in weights)
            states: Tensor = Recurrence.apply(halved, inputs, *weights)  # type: ignore[no-untyped-call]
            return states
        together = max(1, _LARGEST_JOINED_SIZE // self.state_weight.shape[2])
        parts = zip(inputs.split(together, 1), *(weight.split(together) for weight in weights), strict=True)
        return torch.cat([_as_one_gru(*part) for part in parts], 1)
