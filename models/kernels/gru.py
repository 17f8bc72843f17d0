"""Independent GRUs over whole sequences, and their gradient. A weight's last column is its bias."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedsim.core.arrays import Array
from fedsim.models.kernels.algebra import read, sigmoid, tiled, transform, weight_gradient, write
from fedsim.models.kernels.instructions import load, put, store, zero
from fedsim.models.kernels.lanes import HAS_PAIRS, Block
from fedsim.models.kernels.launch import LANES_DTYPE, Shape, block_count, launch, new_lanes, over_blocks


def _forward(
    inputs: Array,
    states: Array,
    gates: Block,
    input_weight: Array,
    state_weight: Array,
    state: Block,
    of_input: Block,
    of_state: Block,
    source: Block,
    earlier: Block,
) -> None:
    steps, groups, size, _ = states.shape
    put(source, inputs.shape[2], zero() + 1.0)
    put(earlier, size, zero() + 1.0)
    for group in range(groups):
        for i in range(size):
            state[i] = zero()
            put(earlier, i, zero())
        for step in range(steps):
            read(inputs[step, group], source)
            transform(input_weight[group], source, of_input)
            transform(state_weight[group], earlier, of_state)
            kept, out = gates[(group * steps + step) % len(gates)], states[step, group]
            for i in range(2 * size):
                kept[i] = sigmoid(of_input[i] + of_state[i])
            for i in range(size):
                reset, update, recalled = kept[i], kept[size + i], of_state[2 * size + i]
                new = 2.0 * sigmoid(2.0 * (of_input[2 * size + i] + reset * recalled)) - 1.0  # tanh
                state[i] = new + update * (state[i] - new)
                kept[2 * size + i], kept[3 * size + i] = new, recalled
                put(earlier, i, state[i])
                store(out[i], state[i])


def _backward(
    inputs: Array,
    states: Array,
    upstream: Array,
    by_inputs: Array,
    gates: Block,
    by_input_weight: Array,
    by_state_weight: Array,
    to_input: Array,
    to_state: Array,
    by_source: Block,
    direct: Block,
    through_gates: Block,
    by_of_input: Block,
    by_of_state: Block,
    sources: Block,
    earlier: Block,
    by_gates: Block,
) -> None:
    steps, groups, size, _ = states.shape
    for step in range(steps):
        put(sources[inputs.shape[2]], step, zero() + 1.0)
        put(earlier[size], step, zero() + 1.0)
    for group in range(groups):
        for i in range(size):
            direct[i] = through_gates[i] = zero()
        for step in range(steps - 1, -1, -1):
            kept, before, above = gates[group * steps + step], states[step - 1, group], upstream[step, group]
            for i in range(inputs.shape[2]):
                put(sources[i], step, load(inputs[step, group, i]))
            for i in range(size):
                reset, update, new, recalled = kept[i], kept[size + i], kept[2 * size + i], kept[3 * size + i]
                state = load(before[i]) if step else zero()
                total = load(above[i]) + direct[i] + through_gates[i]
                direct[i] = total * update
                by_new = (total - direct[i]) * (1.0 - new * new)
                by_update = direct[i] * (state - new) * (1.0 - update)
                by_gate = by_new * recalled * reset * (1.0 - reset), by_update, by_new, by_new * reset
                put(earlier[i], step, state)
                for gate in range(4):
                    put(by_gates[gate * size + i], step, by_gate[gate])
                for gate in range(3):
                    put(by_of_input, gate * size + i, by_gate[gate])
                    put(by_of_state, gate * size + i, by_gate[gate + gate // 2])
            transform(to_state[group], by_of_state, through_gates)
            transform(to_input[group], by_of_input, by_source)
            write(by_source, by_inputs[step, group])
        weight_gradient(by_gates, sources, by_input_weight[group])
        weight_gradient(by_gates, earlier, by_state_weight[group, : 2 * size])
        weight_gradient(by_gates[3 * size :], earlier, by_state_weight[group, 2 * size :])


def _working(plain: list[Shape], operands: list[Shape], halved: bool) -> tuple[list[Shape], list[Shape]]:
    return (plain, operands) if halved else (plain + operands, [])


class Recurrence(torch.autograd.Function):
    """When halved, the matrix products read bfloat16. Sums, gates and states are always float32."""

    @staticmethod
    def forward(ctx: Any, may_halve: bool, inputs: Tensor, *parameters: Tensor) -> Tensor:
        """`parameters` are the input's weight and the state's, and then their biases."""
        (steps, groups, input_size, samples), size = inputs.shape, parameters[1].shape[2]
        ctx.halved = may_halve and HAS_PAIRS
        weights = [torch.cat(parameters[first::2], 2) for first in (0, 1)]
        ctx.weights = [
            (each.bfloat16().view(torch.int16) if ctx.halved else each).numpy() for each in weights
        ]
        states = inputs.new_empty(steps, groups, size, samples)
        # When scoring, every step's gates go to one place.
        gates = new_lanes(block_count(samples), groups * steps if any(ctx.needs_input_grad) else 1, 4 * size)
        working = _working([(size,), (3 * size,), (3 * size,)], [(input_size + 1,), (size + 1,)], ctx.halved)
        launch(_forward, [inputs, states], [gates], list(map(tiled, ctx.weights)), *working)
        ctx.save_for_backward(inputs, states, torch.from_numpy(gates.view(np.uint8)))
        return states

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        inputs, states, kept = ctx.saved_tensors
        gates, (steps, groups, size, samples) = kept.numpy().view(LANES_DTYPE), states.shape
        wanted = inputs.shape[2] if ctx.needs_input_grad[1] else 0
        by_inputs = inputs.new_empty(steps, groups, wanted, samples)
        by_weights = [np.empty((len(gates), *weight.shape), np.float32) for weight in ctx.weights]
        transposed = list(map(tiled, ctx.weights, (wanted, size)))
        by_step = [(rows, steps) for rows in (inputs.shape[2] + 1, size + 1, 4 * size)]
        working = _working([(wanted,), (size,), (size,)], [(3 * size,), (3 * size,), *by_step], ctx.halved)
        launch(_backward, [inputs, states, upstream, by_inputs], [gates, *by_weights], transposed, *working)
        totals = list(map(over_blocks, by_weights))
        parts = [total[..., :-1] for total in totals] + [total[..., -1:] for total in totals]
        return None, by_inputs if wanted else None, *map(torch.from_numpy, parts)
