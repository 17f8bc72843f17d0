"""A model's preprocessing. It is fitted from the sites' sums, and saved with the model's weights."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fedsim.core.arrays import Array, Arrays
from fedsim.core.samples import Samples
from fedsim.core.schema import Feature, Schema
from fedsim.models.batch import Batch
from fedsim.models.inputs.scaling import Scaler
from fedsim.models.inputs.sequences import carry_forward, coarsen, compress_tails
from fedsim.models.inputs.summaries import summarise

_SAMPLES_PER_CHUNK = 256  # keeps the temporary arrays in the processor's cache


@dataclass(frozen=True)
class Measured:
    """The part of preprocessing that needs nothing fitted, and so is done once per sample."""

    samples: Samples
    summaries: Array

    def take(self, rows: Array) -> "Measured":
        return Measured(self.samples.take(rows), self.summaries[rows])


class Inputs(nn.Module):
    samples_seen: Tensor

    def __init__(self, schema: Schema, max_steps: int | None = None, summaries: bool = False) -> None:
        """`max_steps` merges hours so that no sequence is longer; 0 leaves the sequences out."""
        super().__init__()
        self.schema, self.with_series, self.with_summaries = schema, max_steps != 0, summaries
        self.stride = -(-schema.max_length // max_steps) if max_steps and schema.step == "hour" else 1
        self.series = Scaler(len(schema.series))
        self.static = Scaler(len(schema.static))
        self.summaries = Scaler(self.measure(_blank_sample(schema)).summaries.shape[1])
        self.register_buffer("samples_seen", torch.zeros(()))

    @property
    def summary_count(self) -> int:
        return len(self.summaries.centre)

    @property
    def scalers(self) -> dict[str, Scaler]:
        return {"series": self.series, "static": self.static, "summaries": self.summaries}

    def measure(self, samples: Samples, rows: Array | None = None) -> Measured:
        rows = np.arange(len(samples)) if rows is None else rows
        chunks = np.split(rows, range(_SAMPLES_PER_CHUNK, len(rows), _SAMPLES_PER_CHUNK))
        parts = [self._measure(samples.take(chunk)) for chunk in chunks]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        summaries = joined.pop("summaries")
        return Measured(Samples(**joined), summaries)

    def _measure(self, samples: Samples) -> Arrays:
        schema = self.schema
        summaries = summarise(samples, schema) if self.with_summaries else samples.static[:, :0]
        if self.with_series:
            samples = coarsen(samples, schema.series, self.stride)
        steps = None if self.with_series else 0
        return {
            "series": compress_tails(samples.series[:, :steps], schema.series),
            "static": compress_tails(samples.static, schema.static),
            "times": samples.times[:, :steps],
            "lengths": samples.lengths,
            "summaries": summaries,
        }

    def columns(self, measured: Measured, group: str) -> tuple[Array, int]:
        """[sample, step, column] for one of the `scalers`, and how many cells of a column are no padding."""
        samples = measured.samples
        if group == "series":
            return _presence_of_categories(samples.series, self.schema.series), int(samples.lengths.sum())
        static = _presence_of_categories(samples.static, self.schema.static)
        return (static if group == "static" else measured.summaries)[:, None], len(samples)

    def layout(self, group: str) -> tuple[int, ...]:
        """Models with equal layouts have the same `columns`."""
        return len(self.scalers[group].centre), *(
            (self.with_series, self.stride) if group == "series" else ()
        )

    def absorb(self, moments: Arrays, samples: int, min_cell: int) -> None:
        for group, scaler in self.scalers.items():
            scaler.absorb(moments[group], min_cell)
        self.samples_seen += samples

    def scaling_key(self) -> bytes:
        """Equal keys encode alike."""
        parts = [part for scaler in self.scalers.values() for part in (scaler.centre, scaler.spread)]
        return torch.cat(parts).cpu().numpy().tobytes()

    def encode(self, measured: Measured) -> Batch:
        samples, schema = measured.samples, self.schema
        series, gaps = carry_forward(_scale(samples.series, self.series, schema.series), samples.times)
        static = _scale(samples.static, self.static, schema.static)
        arrays = {
            "series": _fill(series, schema.series),
            "gaps": gaps,
            "static": _fill(static, schema.static),
            "static_observed": ~np.isnan(static),
            "summaries": np.nan_to_num(self.summaries.standardise(measured.summaries)),
            "times": np.nan_to_num(samples.times),
            "lengths": samples.lengths.copy(),
        }
        batch = Batch(**{name: torch.from_numpy(array) for name, array in arrays.items()})
        return batch.to(self.samples_seen.device)


def _is_categorical(features: tuple[Feature, ...]) -> Array:
    return np.array([bool(feature.categories) for feature in features], bool)


def _presence_of_categories(values: Array, features: tuple[Feature, ...]) -> Array:
    """A sum of category codes would mean nothing, and could single out a rare category."""
    return np.where(_is_categorical(features) & ~np.isnan(values), 1, values)


def _scale(values: Array, scaler: Scaler, features: tuple[Feature, ...]) -> Array:
    scaled = scaler.standardise(values)
    return np.where(_is_categorical(features) & ~np.isnan(scaled), values, scaled)


def _fill(values: Array, features: tuple[Feature, ...]) -> Array:
    return np.where(np.isnan(values), np.where(_is_categorical(features), -1, 0).astype(np.float32), values)


def _blank_sample(schema: Schema) -> Samples:
    series, static = (
        np.zeros((1, 1, len(schema.series)), np.float32),
        np.zeros((1, len(schema.static)), np.float32),
    )
    return Samples(series, static, np.zeros((1, 1), np.float32), np.ones(1, np.int64))
