"""Operations on [sample, step, feature] arrays in which NaN means not measured."""

import numpy as np

from fedsim.core.arrays import Array
from fedsim.core.samples import Samples
from fedsim.core.schema import Feature


def last_observed_step(series: Array) -> Array:
    """For each cell, the latest step so far with a value, or -1."""
    steps = np.arange(series.shape[1], dtype=np.int32)[:, None]
    return np.maximum.accumulate(np.where(np.isnan(series), np.int32(-1), steps), axis=1)


def carry_forward(series: Array, times: Array) -> tuple[Array, Array]:
    """The filled values (NaN before the first), and the time since each was observed (infinite before it)."""
    latest = last_observed_step(series)
    source = latest.clip(min=0)
    since = times[:, :, None] - np.take_along_axis(times[:, :, None], source, axis=1)
    # Padding has no meaningful time, so its gaps are only kept in range.
    return np.take_along_axis(series, source, axis=1), np.where(latest < 0, np.inf, np.fmax(since, 0))


def coarsen(samples: Samples, features: tuple[Feature, ...], stride: int) -> Samples:
    """Merges each `stride` steps into one, by each feature's own rule."""
    if stride == 1:
        return samples
    count, steps, width = samples.series.shape
    merged_steps = -(-steps // stride)
    padded = np.pad(samples.series, [(0, 0), (0, -steps % stride), (0, 0)], constant_values=np.nan)
    blocks = padded.reshape(count * merged_steps, stride, width)
    observed = ~np.isnan(blocks)
    counts = observed.sum(axis=1, dtype=np.float32)
    summed = np.array([feature.combine == "sum" for feature in features])
    merged = np.where(observed, blocks, 0).sum(axis=1) / np.where(summed, 1, counts.clip(min=1))
    if categorical := [index for index, feature in enumerate(features) if feature.categories]:
        merged[:, categorical] = last_value(blocks[:, :, categorical])
    series = np.where(counts > 0, merged, np.nan).reshape(count, merged_steps, width)
    return Samples(series, samples.static, samples.times[:, ::stride], -(-samples.lengths // stride))


def first_value(series: Array) -> Array:
    first = np.isnan(series).argmin(axis=1, keepdims=True)
    return np.take_along_axis(series, first, axis=1)[:, 0]


def last_value(series: Array) -> Array:
    return first_value(series[:, ::-1])


def compress_tails(values: Array, features: tuple[Feature, ...]) -> Array:
    """A logarithm for the skewed features. asinh is one that also takes zero and negative values."""
    compressed = values.copy()
    skewed = [index for index, feature in enumerate(features) if feature.skewed]
    compressed[..., skewed] = np.arcsinh(10 * values[..., skewed])
    return compressed
