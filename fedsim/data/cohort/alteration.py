"""Invented drift and missingness, laid over the values as they were read."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fedsim.core.errors import FedsimError
from fedsim.core.samples import Samples
from fedsim.core.schema import Schema
from fedsim.core.seeding import derive_seed
from fedsim.core.settings import find_spelling, not_one_of
from fedsim.data.cohort.partition import Partition
from fedsim.data.source import Source


def altered(
    stays: pd.DataFrame, samples: Samples, schema: Schema, places: Partition, source: Source
) -> tuple[Samples, list[str]]:
    """The samples, and a phrase for each thing that was done to them."""
    if not source.drift and not source.extra_missingness:
        return samples, []
    series, static, notes = samples.series.copy(), samples.static.copy(), []
    numeric = {
        feature.name: values[..., index]
        for features, values in ((schema.series, series), (schema.static, static))
        for index, feature in enumerate(features)
        if not feature.categories
    }
    for drift in source.drift:
        name = find_spelling(drift.feature, numeric)
        if name is None:
            raise FedsimError(f"data.drift: {not_one_of('numeric feature', drift.feature, numeric)}")
        rows = places.at_sites(drift.sites, "data.drift") if drift.sites else np.ones(len(stays), bool)
        if drift.since is not None:
            rows = rows & (places.periods_after(drift.since, "data.drift") >= 0)
        numeric[name][rows] = numeric[name][rows] * drift.multiply + drift.add
        notes.append(f"simulated drift in {name}")
    if share := source.extra_missingness:
        # A stream per stay: its gaps do not depend on other stays, and a larger share only adds gaps.
        for stay, values in zip(stays["stay"], series, strict=True):
            random = np.random.default_rng(derive_seed("missing", stay.lstrip("0"), source.split.seed))
            values[random.random(values.shape) < share] = np.nan
        notes.append(f"simulated loss of {share * 100:g}% of the measurements")
    return replace(samples, series=series, static=static), list(dict.fromkeys(notes))
