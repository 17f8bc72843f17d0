"""Which site, period and split each stay belongs to. A patient's place never depends on other patients."""

import re

import numpy as np
import pandas as pd

from fedsim.data.cohort import ALL, Provenance
from fedsim.data.source import Extract, Grouping, Sites, Source, Split
from fedsim.errors import FedsimError
from fedsim.models.samples import Array
from fedsim.models.settings import find_spelling, not_one_of
from fedsim.seeding import derive_seed, uniform_by_key

RANDOM = "random"
MAX_SITES = 10_000
MAX_PERIODS = 500


def partition(
    stays: pd.DataFrame, extract: Extract, source: Source
) -> tuple[pd.DataFrame, tuple[str, ...], Provenance]:
    """The stays with `site`, `period` and `split`; the periods in order; and how much of that is real."""
    site_column = _column(
        "sites", source.sites.by or next(iter(extract.groupings)), [*extract.groupings, RANDOM]
    )
    if site_column == RANDOM:
        sites = _random_sites(stays, source.sites)
        site_grouping = Grouping(f"patients dealt to {source.sites.count} hospitals at random")
    else:
        sites, site_grouping = _names(stays, site_column, MAX_SITES), extract.groupings[site_column]
    notes = {"data": extract.note, "sites": site_grouping.note}
    periods, order, period_origin = pd.Series(ALL, stays.index), [ALL], None
    if source.periods.by is not None:
        period_column = _column("periods", source.periods.by, list(extract.groupings))
        periods = _names(stays, period_column, MAX_PERIODS)
        order = _period_order(set(periods), source.periods.order)
        grouping = extract.groupings[period_column]
        period_origin, notes["periods"] = grouping.as_periods, grouping.note
    provenance = Provenance(
        data=extract.origin, sites=site_grouping.as_sites, periods=period_origin, notes=notes
    )
    splits = _splits(stays, source.split, extract.own_test_set)
    return stays.assign(site=sites, period=periods, split=splits), tuple(order), provenance


def _column(section: str, typed: str, choices: list[str]) -> str:
    column = find_spelling(typed, choices)
    if column is None:
        raise FedsimError(f"data.{section}.by: {not_one_of('grouping', typed, choices)}")
    return column


def _names(stays: pd.DataFrame, column: str, limit: int) -> "pd.Series[str]":
    names = stays[column]
    if names.isna().any():
        raise FedsimError(f"Stay {stays['stay'][names.isna()].iloc[0]} has no {column}. Fill it in.")
    if (names == ALL).any():
        raise FedsimError(f"A {column} is named '{ALL}', which the results use for pooled rows. Rename it.")
    if names.nunique() > limit:
        raise FedsimError(f"{column} has {names.nunique():,} values, and the limit is {limit:,}. Group them.")
    return names.astype(str)


def _period_order(present: set[str], stated: tuple[str, ...]) -> list[str]:
    if not stated:
        return sorted(present, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    order = []
    for typed in stated:
        name = find_spelling(typed, sorted(present))
        if name is None:
            raise FedsimError(f"data.periods.order: {not_one_of('period', typed, sorted(present))}")
        order.append(name)
    if sorted(order) != sorted(present):
        raise FedsimError(f"data.periods.order: list each of {', '.join(sorted(present))} once.")
    return order


def _random_sites(stays: pd.DataFrame, settings: Sites) -> "pd.Series[str]":
    """Skew draws the hospitals' shares of each outcome from a Dirichlet, so that sizes and rates differ."""
    shares = np.full((2, settings.count), 1 / settings.count)
    if settings.skew > 0:
        concentration = np.full(settings.count, (1 - settings.skew) / settings.skew)
        shares = np.random.default_rng(derive_seed("site shares", settings.seed)).dirichlet(concentration, 2)
    outcome = stays.groupby("patient")["label"].transform("first").to_numpy()
    draws = uniform_by_key(stays["patient"], "site", settings.seed)
    by_outcome = [np.searchsorted(share.cumsum()[:-1], draws, side="right") for share in shares]
    numbers = np.where(outcome == 1, by_outcome[1], by_outcome[0]) + 1
    return pd.Series([f"hospital-{number:0{len(str(settings.count))}}" for number in numbers], stays.index)


def _splits(stays: pd.DataFrame, settings: Split, own_test_set: bool) -> Array:
    draws = uniform_by_key(stays["patient"], "split", settings.seed)
    if own_test_set:
        in_test = stays.groupby("patient")["in_test_set"].transform("any").to_numpy(bool)
        in_validation = draws < settings.validation / (1 - settings.test)
    else:
        in_test, in_validation = draws >= 1 - settings.test, draws < settings.validation
    return np.where(in_test, "test", np.where(in_validation, "validation", "train"))
