"""Which site, period and split each stay belongs to. A patient's place never depends on other patients."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedsim.core.arrays import Array
from fedsim.core.errors import FedsimError
from fedsim.core.seeding import derive_seed, uniform_by_key
from fedsim.core.settings import find_spelling, not_one_of, plain_spelling
from fedsim.data.cohort import ALL
from fedsim.data.cohort.periods import named_periods, natural_order
from fedsim.data.source import RANDOM, Extract, Grouping, SiteGrouping, Source, Split

MAX_SITES = 10_000


@dataclass(frozen=True)
class Partition:
    """Each stay's site and period, and the stays that a setting refers to by their names.

    Data with a single site may be one hospital's share of a study, so it may lack a site or period that a
    setting names. With several sites, such a name is a typing error.
    """

    sites: "pd.Series[str]"
    periods: "pd.Series[str]"
    order: list[str]
    site_grouping: Grouping
    period_grouping: Grouping | None

    @property
    def period_ranks(self) -> Array:
        return self.periods.map({name: rank for rank, name in enumerate(self.order)}).to_numpy()

    def at_sites(self, typed: tuple[str, ...], key: str) -> Array:
        present = sorted(set(self.sites))
        spelled = {name: find_spelling(name, present) for name in typed}
        for name, site in spelled.items():
            if site is None and len(present) > 1:
                raise FedsimError(f"{key}: {not_one_of('site', name, present)}")
        return self.sites.isin(spelled.values()).to_numpy()

    def periods_after(self, typed: str, key: str) -> Array:
        """For each stay a number: negative before the named period, 0 in it, positive after it."""
        if self.period_grouping is None:
            raise FedsimError(f"{key} names a period, and the data has none. Set data.periods.by.")
        if (name := find_spelling(typed, self.order)) is not None:
            return self.period_ranks - self.order.index(name)
        if self.sites.nunique() > 1 or self.order != natural_order(self.order) or not typed[:1].isdigit():
            raise FedsimError(f"{key}: {not_one_of('period', typed, self.order)}")
        between = natural_order([*self.order, typed]).index(typed) - 0.5
        return self.period_ranks - between


def partition(stays: pd.DataFrame, extract: Extract, source: Source) -> Partition:
    groupings = extract.groupings
    site_name = _spelled("sites", source.sites.by or next(iter(groupings)), [*groupings, RANDOM])
    if site_name == RANDOM:
        sites = _random_sites(stays, source.sites)
        site_grouping = Grouping(f"patients dealt to {source.sites.count} hospitals at random")
    else:
        site_grouping = groupings[site_name]
        sites = _names(stays, site_name, site_grouping)
    if sites.nunique() > MAX_SITES:
        raise FedsimError(f"{site_name} has over {MAX_SITES:,} values, the limit for sites. Group them.")
    if source.periods.by is None:
        return Partition(sites, pd.Series(ALL, stays.index), [ALL], site_grouping, None)
    period_name = _spelled("periods", source.periods.by, list(groupings))
    grouping = groupings[period_name]
    periods, order = named_periods(_names(stays, period_name, grouping), source.periods, grouping)
    return Partition(sites, periods, order, site_grouping, grouping)


def _spelled(section: str, typed: str, choices: list[str]) -> str:
    name = find_spelling(typed, choices)
    if name is None:
        raise FedsimError(f"data.{section}.by: {not_one_of('grouping', typed, choices)}")
    return name


def _names(stays: pd.DataFrame, name: str, grouping: Grouping) -> "pd.Series[str]":
    names = stays[grouping.column or name]
    if names.isna().any():
        raise FedsimError(f"Stay {stays['stay'][names.isna()].iloc[0]} has no {name}. Fill it in.")
    if (names == ALL).any():
        raise FedsimError(f"A {name} is named '{ALL}', which the results use for pooled rows. Rename it.")
    spellings: dict[str, str] = {}
    for text in sorted(set(names)):
        if re.search(r"[\x00-\x1f\x7f-\x9f]", text):
            raise FedsimError(f"The {name} {text!r:.60} holds a control character. Remove it.")
        plain = plain_spelling(unicodedata.normalize("NFKC", text)).rstrip(".")
        if (other := spellings.setdefault(plain, text)) != text:
            raise FedsimError(f"{name} is written both {other!r:.60} and {text!r:.60}. Use one spelling.")
    return names.astype(str)


def patient_draws(stays: pd.DataFrame, purpose: str, seed: int) -> Array:
    """A number in [0, 1) per patient. A spreadsheet that drops an id's leading zeros does not change it."""
    ids = stays["person" if "person" in stays else "patient"]
    return uniform_by_key(ids.str.replace(r"^0+(.)", r"\1", regex=True), purpose, seed)


def _random_sites(stays: pd.DataFrame, settings: SiteGrouping) -> "pd.Series[str]":
    """Skew draws the hospitals' shares of each outcome from a Dirichlet, so that sizes and rates differ."""
    shares = np.full((2, settings.count), 1 / settings.count)
    if settings.skew > 0:
        concentration = np.full(settings.count, (1 - settings.skew) / settings.skew)
        shares = np.random.default_rng(derive_seed("site shares", settings.seed)).dirichlet(concentration, 2)
    outcome = stays.groupby("patient")["label"].transform("first").to_numpy()
    draws = patient_draws(stays, "site", settings.seed)
    by_outcome = [np.searchsorted(share.cumsum()[:-1], draws, side="right") for share in shares]
    numbers = np.where(outcome == 1, by_outcome[1], by_outcome[0]) + 1
    return pd.Series([f"hospital-{number:0{len(str(settings.count))}}" for number in numbers], stays.index)


def splits(stays: pd.DataFrame, settings: Split, own_splits: bool, held_out: Array) -> Array:
    """A patient with any stay at a held-out site, or in the source's test set, is a test patient."""
    draws = patient_draws(stays, "split", settings.seed)
    if own_splits:
        drawn = np.where(draws < settings.validation / (1 - settings.test), "validation", "train")
        chosen = np.where(stays["own_split"].isna(), drawn, stays["own_split"].astype(object))
    else:
        drawn = np.where(draws < settings.validation, "validation", "train")
        chosen = np.where(draws >= 1 - settings.test, "test", drawn)
    in_test = stays["patient"].isin(stays["patient"][held_out | (chosen == "test")])
    return np.where(in_test, "test", chosen)
