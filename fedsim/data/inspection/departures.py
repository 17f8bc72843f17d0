"""Where new patients' inputs depart from the training patients', of whom a model keeps a centre and a spread.

Whatever a feature's distribution, at most 1 / (1 + z²) of it lies z spreads or more to one side of its mean
(Cantelli's inequality). That bounds the chance that patients like the training patients give what is found,
so a handful of very ill patients, or a long tail, is not taken for another unit.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from fedsim.core.arrays import Array
from fedsim.core.schema import Feature
from fedsim.data.cohort.binning import impossible
from fedsim.data.cohort.unlabelled import Unlabelled
from fedsim.models.inputs import Inputs, Measured
from fedsim.models.inputs.sequences import last_value

_CHANCE = 1e-3
_FEWEST_IMPOSSIBLE, _IMPOSSIBLE_SHARE = 5, 0.8


@dataclass(frozen=True)
class _Rule:
    """This share of the patients, or one, is off by this factor and by this many spreads, to one side."""

    share: float
    factor: float
    spreads: float
    other_unit: bool


_RULES = (
    _Rule(0.9, 10, 0, other_unit=True),  # µmol/L for mg/dL, or the reverse
    _Rule(0.5, 1.9, 3.5, other_unit=True),  # pounds, inches, Fahrenheit
    _Rule(0.2, 10, 2.5, other_unit=True),  # two units in one file
    _Rule(0.5, 1, 1.5, other_unit=False),
    _Rule(0, 10, 30, other_unit=False),
)


@dataclass(frozen=True)
class Departure:
    feature: str
    finding: str
    other_unit: bool  # plainly; otherwise the patients may just be different


def departures(inputs: Inputs, measured: Measured, new: Unlabelled) -> list[Departure]:
    found, kept = [], dict(zip(inputs.schema.features, new.value_counts, strict=True))
    for feature, values, centre, spread in _numbers(inputs, measured):
        if spread > 0:  # otherwise the model never saw the feature, and ignores it
            by_patient = pd.Series(values).groupby(new.stays["patient"].to_numpy()).last().dropna().to_numpy()
            found.append(
                _out_of_range(feature, new, kept[feature]) or _far_off(feature, by_patient, centre, spread)
            )
    return [departure for departure in found if departure]


def _numbers(inputs: Inputs, measured: Measured) -> Iterator[tuple[Feature, Array, float, float]]:
    """Each numeric feature's latest values, centre and spread, all as the model sees them."""
    schema, samples = inputs.schema, measured.samples
    tables = [(schema.static, samples.static, inputs.static)]
    if inputs.with_series:
        tables.append((schema.series, last_value(samples.series), inputs.series))
    elif inputs.with_summaries:  # which begin with the numeric series' last values
        numeric = tuple(feature for feature in schema.series if not feature.categories)
        tables.append((numeric, measured.summaries, inputs.summaries))
    for features, values, scaler in tables:
        for index, feature in enumerate(features):
            if not feature.categories:
                yield feature, values[:, index], float(scaler.centre[index]), float(scaler.spread[index])


def _out_of_range(feature: Feature, new: Unlabelled, kept: int) -> Departure | None:
    dropped = new.dropped.get(impossible(feature), 0)
    if feature.possible is None or dropped < max(_FEWEST_IMPOSSIBLE, _IMPOSSIBLE_SHARE * (dropped + kept)):
        return None
    lowest, highest = feature.possible
    finding = f"{dropped:,} of its values lie outside {lowest:g} to {highest:g} {feature.unit}".strip()
    return Departure(feature.name, finding, other_unit=True)


def _far_off(feature: Feature, values: Array, centre: float, spread: float) -> Departure | None:
    amounts, usual = _own_unit(values, feature), float(_own_unit(centre, feature))
    if np.isin(amounts.round(5), (0, 1)).all():  # a flag has no unit
        return None
    # Around zero, the size of a usual value is the spread.
    size = float(_own_unit(math.hypot(centre, spread), feature))
    distances = (values - centre) / spread
    with np.errstate(divide="ignore", invalid="ignore"):  # zero is the same in any unit
        factors = np.where(amounts == 0, 0, np.maximum(abs(amounts) / size, abs(usual / amounts)))
    for rule in _RULES:
        needed = max(1, math.ceil(rule.share * len(values)))
        for side in (distances, -distances):
            off = (np.maximum(factors, 1) >= rule.factor) & (side >= rule.spreads)
            if off.sum() < needed:
                continue
            distance = np.sort(side[off])[-needed]
            if bdtrc(needed - 1, len(values), 1 / (1 + float(distance) ** 2)) < _CHANCE:
                typical = float(np.median(amounts[off]))
                finding = (
                    f"{off.sum():,} of {len(values):,} patients have about {_amount(typical)}, "
                    f"and the training patients had about {_amount(usual, feature.unit)}"
                )
                return Departure(feature.name, finding, rule.other_unit)
    return None


def _own_unit(seen: Array | float, feature: Feature) -> Array:
    """Undoes `compress_tails`."""
    return np.sinh(seen, dtype=np.float64) / 10 if feature.skewed else np.asarray(seen, np.float64)


def _amount(value: float, unit: str = "") -> str:
    return f"{float(f'{value:.3g}'):g} {unit}".strip()
