"""A fixed-length description of a sequence: the input of the baselines and of PRISM's linear path."""

import numpy as np

from fedsim.core.arrays import Array
from fedsim.core.samples import Samples
from fedsim.core.schema import Feature, Schema
from fedsim.models.inputs.sequences import compress_tails, first_value, last_value


def summarise(samples: Samples, schema: Schema) -> Array:
    """[sample, summary], NaN where there is nothing to summarise.

    Per series: the last value and whether there is one. Given more than one step, also the count, the first
    value, and the mean, minimum, maximum and standard deviation over all steps and over their later half.
    """
    series = compress_tails(samples.series, schema.series)
    counts = (~np.isnan(series)).sum(axis=1, dtype=np.float32)
    columns = [
        _one_hot(last_value(series), schema.series),
        counts > 0,
        _one_hot(compress_tails(samples.static, schema.static), schema.static),
        np.isnan(samples.static),
    ]
    if schema.max_length > 1:
        numbers = series[:, :, [not feature.categories for feature in schema.series]]
        later = np.arange(series.shape[1]) >= samples.lengths[:, None] // 2
        columns += [np.log1p(counts), first_value(numbers), *_spread(numbers)]
        columns += _spread(np.where(later[:, :, None], numbers, np.nan))
    return np.concatenate(columns, axis=1, dtype=np.float32)


def _one_hot(values: Array, features: tuple[Feature, ...]) -> Array:
    """Numbers as they are, and a column per category."""
    columns = [values[:, [not feature.categories for feature in features]]]
    for index, feature in enumerate(features):
        code = values[:, [index]]
        columns.append(np.where(np.isnan(code), code, code == np.arange(len(feature.categories))))
    return np.concatenate(columns, axis=1)


def _spread(series: Array) -> list[Array]:
    observed = ~np.isnan(series)
    counts = observed.sum(axis=1, dtype=np.float32)
    counts[counts == 0] = np.nan
    lowest, highest = np.fmin.reduce(series, axis=1), np.fmax.reduce(series, axis=1)
    # Measured from the minimum, a constant series has a deviation of exactly zero.
    above = np.where(observed, series - lowest[:, None], 0)
    mean = above.sum(axis=1) / counts
    variance = (above * above).sum(axis=1) / counts - mean * mean
    return [lowest + mean, lowest, highest, np.sqrt(variance.clip(min=0))]
