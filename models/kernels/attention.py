"""Attention between features with its projections, and its gradient.

Alpha would be PRISM's largest tensor by far. Here it exists for one step at a time, and the backward pass
computes it again.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedsim.core.arrays import Array
from fedsim.models.kernels.algebra import multiply, read, tiled, transform, weight_gradient, write
from fedsim.models.kernels.instructions import exp, larger, load, store, zero
from fedsim.models.kernels.lanes import Block, subroutine
from fedsim.models.kernels.launch import block_count, launch, over_blocks


@subroutine
def _attend(
    h: Block,
    queries: Block,
    key: Array,
    value: Array,
    keys: Block,
    values: Block,
    alpha: Block,
    attended: Block,
) -> None:
    """One step. `h` is flat, alpha is [query, key], and the other blocks are [feature, size]."""
    features, size = queries.shape
    for j in range(features):
        own = h[j * size :]
        transform(key[j], own, keys[j])
        transform(value[j], own, values[j])
    multiply(queries, keys, alpha)
    for i in range(features):
        largest, total = alpha[i, 0], zero()
        for j in range(features):
            largest = larger(largest, alpha[i, j])
        for j in range(features):
            alpha[i, j] = exp(alpha[i, j] - largest)
            total += alpha[i, j]
        share = 1.0 / total
        for j in range(features):
            alpha[i, j] *= share
    multiply(alpha, values.T, attended)


def _forward(
    query: Array,
    h: Array,
    projected: Array,
    all_values: Array,
    received: Array,
    key: Array,
    value: Array,
    projection: Array,
    gain: Array,
    queries: Block,
    keys: Block,
    values: Block,
    attended: Block,
    alpha: Block,
    mixed: Block,
    result: Block,
) -> None:
    features, size = queries.shape
    for i in range(features):
        read(query[i], queries[i])
    for step in range(len(h)):
        read(h[step], mixed)
        _attend(mixed, queries, key, value, keys, values, alpha, attended)
        for j in range(features):
            total = zero()
            for i in range(features):
                total += alpha[i, j]
            store(received[step, j], total * (1.0 / features))
            write(values[j], all_values[step, j])
            for d in range(size):
                mixed[j * size + d] += gain[0] * attended[j, d]
        transform(projection, mixed, result)
        write(result, projected[step])


def _backward(
    query: Array,
    h: Array,
    by_projected: Array,
    by_all_values: Array,
    by_received: Array,
    by_query: Array,
    by_h: Array,
    by_gain: Array,
    by_key: Array,
    by_value: Array,
    by_projection: Array,
    key: Array,
    value: Array,
    key_back: Array,
    value_back: Array,
    projection_back: Array,
    gain: Array,
    queries: Block,
    keys: Block,
    values: Block,
    attended: Block,
    by_attended: Block,
    by_queries: Block,
    alpha: Block,
    by_scores: Block,
    by_mixed: Block,
    through: Block,
    plain: Block,
    mixed: Block,
    by_results: Block,
    by_keys: Block,
    by_values: Block,
) -> None:
    (features, size), gain_total = queries.shape, zero()
    for i in range(features):
        read(query[i], queries[i])
        for d in range(size):
            by_queries[i, d] = zero()
    for step in range(len(h)):
        read(h[step], plain[step])
        _attend(plain[step], queries, key, value, keys, values, alpha, attended)
        read(by_projected[step], by_results[step])
        transform(projection_back, by_results[step], by_mixed)
        for i in range(features):
            for d in range(size):
                at = i * size + d
                mixed[step, at] = plain[step, at] + gain[0] * attended[i, d]
                gain_total += by_mixed[at] * attended[i, d]
                by_attended[i, d] = gain[0] * by_mixed[at]
        multiply(alpha.T, by_attended.T, by_values[step])
        multiply(by_attended, values, by_scores)
        for j in range(features):
            share = load(by_received[step, j]) * (1.0 / features)
            for i in range(features):
                by_scores[i, j] += share
        for i in range(features):
            mean = zero()
            for j in range(features):
                mean += alpha[i, j] * by_scores[i, j]
            for j in range(features):
                by_scores[i, j] = alpha[i, j] * (by_scores[i, j] - mean)
        multiply(by_scores.T, queries.T, by_keys[step])
        multiply(by_scores, keys.T, attended)
        for j in range(features):
            for d in range(size):
                by_queries[j, d] += attended[j, d]
                by_values[step, j, d] += load(by_all_values[step, j, d])
            transform(key_back[j], by_keys[step, j], through[:size])
            transform(value_back[j], by_values[step, j], through[size:])
            for d in range(size):
                by_mixed[j * size + d] += through[d] + through[size + d]
        write(by_mixed, by_h[step])
    for j in range(features):
        write(by_queries[j], by_query[j])
        weight_gradient(by_keys[:, j].T, plain[:, j * size :].T, by_key[j])
        weight_gradient(by_values[:, j].T, plain[:, j * size :].T, by_value[j])
    weight_gradient(by_results.T, mixed.T, by_projection)
    store(by_gain, gain_total)


def _arrays(tensors: Any) -> list[Array]:
    return [np.ascontiguousarray(tensor.numpy()) for tensor in tensors]


class Attention(torch.autograd.Function):
    """`weights` are those of the keys, the values and the projection, and the gain."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, h: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (steps, features, size, samples), width = h.shape, len(weights[2])
        projected, values = h.new_empty(steps, width, samples), h.new_empty(h.shape)
        received = h.new_empty(steps, features, samples)
        scratch = [*[(features, size)] * 4, (features, features), (features * size,), (width,)]
        *matrices, gain = _arrays(weights)
        rows = [query, h.flatten(1, 2), projected, values, received]
        launch(_forward, rows, [], [*map(tiled, matrices), gain], scratch)
        ctx.save_for_backward(query, h, *weights)
        return projected, values, received

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, ...]:
        query, h, *weights = ctx.saved_tensors
        (steps, features, size, samples), width = h.shape, len(weights[2])
        by_query, by_h, by_gain = (h.new_empty(shape) for shape in (query.shape, h.shape, samples))
        (*matrices, gain), flat = _arrays(weights), features * size
        by_weights = [np.empty((block_count(samples), *array.shape), np.float32) for array in matrices]
        scratch = [*[(features, size)] * 6, *[(features, features)] * 2, (flat,), (2 * size,)]
        scratch += [*[(steps, flat | 1)] * 2, (steps, width | 1), *[(steps, features, size)] * 2]
        rows = [query, h.flatten(1, 2), *upstream, by_query, by_h.flatten(1, 2), by_gain]
        shared = [*map(tiled, matrices[:2]), *(tiled(matrix, matrix.shape[-1]) for matrix in matrices), gain]
        launch(_backward, rows, by_weights, shared, scratch)
        return by_query, by_h, *(torch.from_numpy(over_blocks(part)) for part in by_weights), by_gain.sum()
