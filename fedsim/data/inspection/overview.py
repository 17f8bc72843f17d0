"""What a cohort looks like before any training: its counts, its coverage and its drift."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fedsim.core.schema import Feature
from fedsim.data.cohort import Cohort
from fedsim.data.inspection.suspects import giveaways, odd_units

_MIN_STAYS = 20  # on each side of a comparison between periods
_FEATURES_NAMED = 3
_STAYS_AT_A_TIME = 2_000


@dataclass(frozen=True)
class Profile:
    """A row per stay and a column per feature. NaN where a stay has no value."""

    features: tuple[Feature, ...]
    typical: pd.DataFrame  # a number's mean; a category's last value
    last: pd.DataFrame


def profile(cohort: Cohort) -> Profile:
    """Of a sequence of visits only the newest counts, since the earlier ones are stays of their own."""
    schema, means, lasts = cohort.description.features, [], []
    for start in range(0, len(cohort.samples), _STAYS_AT_A_TIME):
        block = cohort.samples.take(slice(start, start + _STAYS_AT_A_TIME))
        series = block.series
        if schema.step == "visit":
            series = series[np.arange(len(block)), block.lengths - 1][:, None]
        measured = ~np.isnan(series)
        counts = np.where(measured.any(axis=1), measured.sum(axis=1), np.nan)
        last = np.take_along_axis(series, measured.cumsum(axis=1).argmax(axis=1)[:, None], axis=1)[:, 0]
        means.append(np.hstack([np.nansum(series, axis=1, dtype=float) / counts, block.static]))
        lasts.append(np.hstack([last, block.static]))
    names = [feature.name for feature in schema.features]
    categorical = [bool(feature.categories) for feature in schema.features]
    typical = np.where(categorical, np.vstack(lasts), np.vstack(means))
    return Profile(
        schema.features, pd.DataFrame(typical, columns=names), pd.DataFrame(np.vstack(lasts), columns=names)
    )


def inspect(cohort: Cohort) -> dict[str, Any]:
    """Everything that `fedsim data inspect` shows, as JSON."""
    description, stays, values = cohort.description, cohort.stays, profile(cohort)
    coverage = values.typical.notna().groupby(stays["site"]).mean()
    # The test patients' outcomes should not inform a choice of features.
    seen = (stays["split"] != "test").to_numpy()
    periods = description.periods
    # Slow drift shows only between the first period and the last.
    compared = [*pairwise(periods), *([(periods[0], periods[-1])] if len(periods) > 2 else [])]
    return {
        **_counts(stays),
        "patients": stays["patient"].nunique(),
        "sites": {
            str(site): _counts(rows) | {"periods": _counts_by(rows, "period", periods)}
            for site, rows in stays.groupby("site")
        },
        "periods": _counts_by(stays, "period", periods),
        "splits": _counts_by(stays, "split", ("train", "validation", "test")),
        "provenance": description.provenance.model_dump(),
        "fingerprint": description.fingerprint,
        "funnel": [{"step": step, "stays": left} for step, left in description.funnel],
        "dropped": description.dropped,
        "coverage": coverage.round(4).to_dict(),
        "drift": [_drift(values, stays, *pair) for pair in compared],
        "odd_units": odd_units(values.features, values.typical, stays["site"]),
        "giveaways": giveaways(
            values.features, values.typical[seen], values.last[seen], stays["label"].to_numpy()[seen]
        ),
    }


def _counts(stays: pd.DataFrame) -> dict[str, Any]:
    return {"stays": len(stays), "events": int(stays["label"].sum())}


def _counts_by(stays: pd.DataFrame, column: str, order: tuple[str, ...]) -> dict[str, Any]:
    counts = {name: _counts(rows) for name, rows in stays.groupby(column)}
    return {name: counts[name] for name in order if name in counts}


def _drift(values: Profile, stays: pd.DataFrame, earlier: str, later: str) -> dict[str, Any]:
    """The features whose values, and whose coverage, moved most from one period to another."""
    before, after = (values.typical[stays["period"] == period] for period in (earlier, later))
    shifts = {
        feature.name: _shift(before[feature.name].dropna(), after[feature.name].dropna(), feature)
        for feature in values.features
    }
    enough = min(len(before), len(after)) >= _MIN_STAYS
    coverage = (after.notna().mean() - before.notna().mean()).to_dict() if enough else {}
    return {"from": earlier, "to": later, "values": _largest(shifts), "coverage": _largest(coverage)}


def _shift(before: "pd.Series[float]", after: "pd.Series[float]", feature: Feature) -> float:
    """The difference of the means in standard deviations; for categories, that of the one that moved most."""
    if min(len(before), len(after)) < _MIN_STAYS:
        return 0
    old, new = before.to_numpy()[:, None], after.to_numpy()[:, None]
    if feature.categories:
        old, new = (side == np.arange(len(feature.categories)) for side in (old, new))
    spread = np.sqrt((old.var(axis=0) + new.var(axis=0)) / 2)
    # A constant that changes has no spread within the periods, so that of both together stands in.
    spread = np.where(spread > 0, spread, np.vstack([old, new]).std(axis=0))
    shifts = (new.mean(axis=0) - old.mean(axis=0)) / np.where(spread > 0, spread, 1)
    return float(np.abs(shifts).max() if feature.categories else shifts[0])


def _largest(changes: dict[Any, float]) -> dict[str, float]:
    ranked = sorted(changes.items(), key=lambda item: -abs(item[1]))[:_FEATURES_NAMED]
    return {name: round(change, 3) for name, change in ranked if round(change, 3)}
