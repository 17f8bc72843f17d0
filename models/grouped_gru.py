"""Many independent GRUs as one operation, with the gradient written out."""

import math
from typing import Any

import torch
from torch import Tensor, nn


class _Recurrence(torch.autograd.Function):
    """Autograd would record a dozen small operations per step. Written out, the backward pass needs three."""

    @staticmethod
    def forward(ctx: Any, driven: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """`driven` is the inputs' share of the gates, [step, group, (reset, update, new) * size, sample]."""
        steps, groups, gates, samples = driven.shape
        size = gates // 3
        states = driven.new_empty(steps + 1, groups, size, samples)
        states[0] = 0
        # Per step: the reset gate, the update gate, and the state's share of the new value.
        inner = torch.empty_like(driven)
        new = torch.empty_like(states[1:])
        state_at, inner_at, new_at = states.unbind(), inner.unbind(), new.unbind()
        both_at, driven_both_at = inner[:, :, : 2 * size].unbind(), driven[:, :, : 2 * size].unbind()
        reset_at, update_at, recalled_at = (part.unbind() for part in inner.split(size, dim=2))
        for step, driven_new in enumerate(driven[:, :, 2 * size :].unbind()):
            torch.baddbmm(bias, weight, state_at[step], out=inner_at[step])
            both_at[step].add_(driven_both_at[step]).sigmoid_()
            torch.addcmul(driven_new, reset_at[step], recalled_at[step], out=new_at[step]).tanh_()
            torch.lerp(new_at[step], state_at[step], update_at[step], out=state_at[step + 1])
        ctx.save_for_backward(weight, states, inner, new)
        return states[1:]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, states, inner, new = ctx.saved_tensors
        steps, groups, size, samples = new.shape
        reset, update, recalled = inner.split(size, dim=2)
        # How each gate's input changes with the step's output; these do not depend on the gradient.
        slopes = torch.empty_like(inner)
        by_reset, by_update, by_recalled = slopes.split(size, dim=2)
        by_new = torch.ops.aten.tanh_backward(1 - update, new)
        torch.mul(by_new, reset, out=by_recalled)
        torch.ops.aten.sigmoid_backward.grad_input(by_new * recalled, reset, grad_input=by_reset)
        torch.ops.aten.sigmoid_backward.grad_input(states[:-1] - new, update, grad_input=by_update)
        totals = upstream.clone(memory_format=torch.contiguous_format)
        total_at, update_at, slope_at = totals.unbind(), update.unbind(), slopes.unbind()
        by_gate_at, spread_at = (
            slopes.view(steps, groups, 3, size, samples).unbind(),
            totals[:, :, None].unbind(),
        )
        transposed = weight.mT
        weight_gradient = torch.zeros_like(weight)
        for step, state in reversed(list(enumerate(states[:-1].mT.unbind()))):
            by_gate_at[step].mul_(spread_at[step])
            if step:
                weight_gradient.baddbmm_(slope_at[step], state)
                total_at[step - 1].addcmul_(total_at[step], update_at[step]).baddbmm_(
                    transposed, slope_at[step]
                )
        bias_gradient = slopes.sum((0, 3))[..., None]
        torch.mul(by_new, totals, out=by_recalled)  # the inputs' share differs in the third gate alone
        return slopes, weight_gradient, bias_gradient


class GroupedGRU(nn.Module):
    """`groups` GRUs with torch's equations. Samples lie last in memory, which suits small hidden sizes."""

    def __init__(self, groups: int, input_size: int, size: int) -> None:
        super().__init__()

        def uniform(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(groups, 3 * size, *shape).uniform_(-1, 1) / math.sqrt(size))

        self.input_weight, self.input_bias = uniform(input_size), uniform(1)
        self.state_weight, self.state_bias = uniform(size), uniform(1)

    def forward(self, inputs: Tensor) -> Tensor:
        """From [step, group, input, sample] to [step, group, size, sample]."""
        weight = torch.cat([self.input_weight, self.input_bias], dim=2)
        driven = weight @ torch.cat([inputs, torch.ones_like(inputs[:, :, :1])], dim=2)
        states: Tensor = _Recurrence.apply(driven, self.state_weight, self.state_bias)  # type: ignore[no-untyped-call]
        return states
