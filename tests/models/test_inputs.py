import numpy as np
import pandas as pd
import pytest

from fedsim.core.samples import Samples
from fedsim.core.schema import Feature, Schema
from fedsim.models.inputs.sequences import coarsen
from fedsim.models.inputs.summaries import summarise
from fedsim.models.prism.settings import PrismSettings
from support import draw_samples, fitted_inputs

NAN = np.nan


def one_sample(*columns):
    series = np.array(columns, np.float32).T[None]
    return Samples(
        series,
        np.zeros((1, 0), np.float32),
        np.arange(series.shape[1], dtype=np.float32)[None],
        np.array([series.shape[1]]),
    )


def test_values_are_carried_forward_from_the_training_mean_with_their_true_gaps():
    samples, _ = draw_samples(50, ragged=True)
    _, batch = fitted_inputs(PrismSettings(name="prism", preset="paper"), samples)
    pulses = samples.series[:, :, 0]
    for row, length in enumerate(samples.lengths):
        pulse, times = pd.Series(pulses[row, :length]), pd.Series(samples.times[row, :length])
        scaled = (pulse.ffill() - np.nanmean(pulses)) / np.nanstd(pulses)
        np.testing.assert_allclose(batch.series[row, :length, 0], scaled.fillna(0), atol=1e-4)
        np.testing.assert_allclose(
            batch.gaps[row, :length, 0], (times - times.where(pulse.notna()).ffill()).fillna(np.inf)
        )
        category = pd.Series(samples.series[row, :length, 2])
        np.testing.assert_array_equal(batch.series[row, :length, 2], category.ffill().fillna(-1))


def test_merged_steps_take_a_mean_a_sum_or_the_last_category():
    features = (
        Feature(name="mean"),
        Feature(name="sum", combine="sum"),
        Feature(name="last", categories=("a", "b", "c")),
    )
    merged = coarsen(one_sample([1, 3, NAN, NAN, 7], [1, 3, NAN, 2, NAN], [2, 0, 1, NAN, NAN]), features, 2)
    np.testing.assert_array_equal(merged.series[0].T, [[2, NAN, 7], [4, 2, NAN], [0, 1, NAN]])
    assert merged.lengths.tolist() == [3] and merged.times.tolist() == [[0, 2, 4]]


def test_summaries_of_a_worked_example():
    summaries = summarise(
        one_sample([NAN, 1, 8, 2, 4, NAN]), Schema(series=(Feature(name="x"),), max_length=6)
    )
    last, observed, count, first = 4, 1, np.log(5), 1
    whole, later_half = [3.75, 1, 8, np.std([1, 8, 2, 4])], [3, 2, 4, 1]
    assert summaries[0] == pytest.approx([last, observed, count, first, *whole, *later_half])
