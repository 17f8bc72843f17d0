"""Many independent GRUs as one operation, with the gradient written out."""

import math
from typing import Any

import torch
from torch import Tensor, nn

_aten = torch.ops.aten


def _tanh_(values: Tensor, minus_one: Tensor) -> None:
    """In place. In float32, torch's tanh is five times slower than this on AMD processors."""
    if values.dtype == torch.float32 and values.is_cpu:
        torch.add(minus_one, values.add_(values).sigmoid_(), alpha=2, out=values)
    else:
        values.tanh_()


def _by_step(*tensors: Tensor) -> list[tuple[Tensor, ...]]:
    return list(zip(*(tensor.unbind() for tensor in tensors), strict=False))


class _Recurrence(torch.autograd.Function):
    """A step is one product of `weight` with (state, input, 1), and a few passes within the cache."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        """`weight` has four blocks: reset, update, and the input's and state's shares of the new value."""
        steps, groups, _, samples = inputs.shape
        size = weight.shape[1] // 4
        joined = weight.new_empty(steps + 1, groups, weight.shape[2], samples)
        joined[0, :, :size], joined[:-1, :, size:-1], joined[:, :, -1] = 0, inputs, 1
        gates = weight.new_empty(steps, groups, 4 * size, samples)
        states, minus_one = joined[:, :, :size].unbind(), weight.new_full((), -1)
        views = joined, gates, gates[:, :, : 2 * size], *gates.split(size, dim=2)
        for step, (source, gate, both, reset, update, new, recalled) in enumerate(_by_step(*views)):
            torch.bmm(weight, source, out=gate)
            both.sigmoid_()
            _tanh_(new.addcmul_(reset, recalled), minus_one)
            torch.lerp(new, states[step], update, out=states[step + 1])
        ctx.save_for_backward(weight, joined, gates)
        return joined[1:, :, :size]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor]:
        weight, joined, gates = ctx.saved_tensors
        steps, groups, size, samples = upstream.shape
        transposed = weight[:, :, : -1 if ctx.needs_input_grad[0] else size].mT.contiguous()
        by_source = weight.new_empty(steps, groups, transposed.shape[1], samples)
        by_weight = torch.zeros_like(weight, dtype=torch.promote_types(weight.dtype, torch.float32))
        by_gate = torch.empty_like(gates[0])
        total, kept = weight.new_zeros(2, groups, size, samples).unbind()
        by_reset, by_update, by_new, by_recalled = by_gate.split(size, dim=1)
        views = (
            upstream,
            by_source,
            by_source[:, :, :size],
            joined.mT,
            joined[:, :, :size],
            *gates.split(size, 2),
        )
        backwards = reversed(_by_step(*views))
        for direct, to_source, to_state, source, state, reset, update, new, recalled in backwards:
            torch.mul(total.add_(direct), update, out=kept)
            _aten.tanh_backward.grad_input(total - kept, new, grad_input=by_new)
            torch.mul(by_new, reset, out=by_recalled)
            _aten.sigmoid_backward.grad_input(by_new * recalled, reset, grad_input=by_reset)
            _aten.sigmoid_backward.grad_input((state - new).mul_(total), update, grad_input=by_update)
            by_weight.add_(torch.bmm(by_gate, source))
            torch.bmm(transposed, by_gate, out=to_source)
            torch.add(kept, to_state, out=total)
        return by_source[:, :, size:] if ctx.needs_input_grad[0] else None, by_weight


class GroupedGRU(nn.Module):
    """`groups` GRUs with torch's equations. Samples lie last in memory, which suits small hidden sizes."""

    def __init__(self, groups: int, input_size: int, size: int) -> None:
        super().__init__()

        def uniform(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(groups, 3 * size, *shape).uniform_(-1, 1) / math.sqrt(size))

        self.input_weight, self.input_bias = uniform(input_size), uniform(1)
        self.state_weight, self.state_bias = uniform(size), uniform(1)

    def forward(self, inputs: Tensor) -> Tensor:
        """From [step, group, input, sample] to [step, group, size, sample], in the inputs' precision."""
        size, input_size = self.state_weight.shape[2], self.input_weight.shape[2]
        of_input = nn.functional.pad(torch.cat([self.input_weight, self.input_bias], 2), (size, 0))
        no_input = self.state_bias.new_zeros(()).expand(*self.state_bias.shape[:2], input_size)
        of_state = torch.cat([self.state_weight, no_input, self.state_bias], 2)
        (input_gates, input_new), (state_gates, state_new) = (
            part.split(2 * size, 1) for part in (of_input, of_state)
        )
        weight = torch.cat([input_gates + state_gates, input_new, state_new], 1).to(inputs.dtype)
        states: Tensor = _Recurrence.apply(inputs, weight)  # type: ignore[no-untyped-call]
        return states
