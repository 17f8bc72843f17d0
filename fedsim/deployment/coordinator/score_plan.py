"""Which patients count in which sum, so that no sum, and no difference of sums, is about a few of them."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median_low

from fedsim.core.arrays import Array
from fedsim.protocol.scoring import PERIOD, WITHHOLDING, Plan, Standing, least_worth
from fedsim.results.estimates import HELD_OUT_BAND

_LEAST_SITES = 2  # that withhold together


def make_plan(
    standings: Mapping[str, Standing],
    held_out: Sequence[str],
    last_period: str,
    splits: Mapping[str, Sequence[str]],
    worth_of: Callable[[Plan], Array],
) -> Plan:
    """`worth_of` sums the worth of each group of a draft. No outcome plays a part in that."""
    # Arms scored on other hospitals could be subtracted, so one that lacks a model counts in none.
    complete = [
        site
        for site, standing in standings.items()
        if standing.band and all(cell.stage != last_period for cell in standing.lacking)
    ]
    bands = {site: standings[site].band or 0 for site in complete if site not in held_out}
    outside = {site: HELD_OUT_BAND for site in held_out if site in standings and standings[site].band}
    releasing = tuple(site for site, standing in standings.items() if standing.releases)
    groups = [(by, group) for by, names in splits.items() for group in names]
    groups += [(WITHHOLDING, str(band)) for band in sorted({*bands.values(), HELD_OUT_BAND})]
    draft = Plan(
        min_cell=max((standings[site].min_cell for site in bands | outside), default=1),
        pooled=tuple(bands),
        releasing=releasing,
        bands=bands | outside,
        groups=tuple(groups),
    )
    least, worths = least_worth(draft.min_cell), dict(zip(groups, worth_of(draft).tolist(), strict=True))

    def hide_each_other(sites: Sequence[str]) -> bool:
        return len(sites) >= _LEAST_SITES and worth_at(sites) >= least

    def worth_at(sites: Sequence[str]) -> int:
        return sum(worths[WITHHOLDING, str(band)] for band in {draft.bands[site] for site in sites})

    if not hide_each_other([site for site in outside if site not in releasing]):
        outside = {site: band for site, band in outside.items() if site in releasing}
    withholding, covering, unpaired = [site for site in bands if site not in releasing], None, []
    if lumps := _lumps({site: bands[site] for site in withholding}, hide_each_other):
        for lump in lumps:
            bands |= dict.fromkeys(lump, median_low(bands[site] for site in lump))
    elif withholding:
        covering = min((site for site in bands if site in releasing), key=bands.__getitem__, default=None)
        unpaired = withholding if worth_at(withholding) < least else []
        bands = bands | dict.fromkeys(withholding, bands[covering]) if covering else {}

    opened, set_aside = [], {}
    for by, names in splits.items() if bands else ():
        # Subgroups always set some aside, since one may all but coincide with a hospital or another group.
        kept, set_aside[by] = _split({name: worths[by, name] for name in names}, least, by != PERIOD)
        opened += [(by, name) for name in kept]
    changes = {"pooled": tuple(bands), "bands": bands | outside, "groups": tuple(opened)}
    return draft.model_copy(
        update=changes | {"covering": covering, "unpaired": tuple(unpaired), "set_aside": set_aside}
    )


def _lumps(bands: Mapping[str, int], large: Callable[[Sequence[str]], bool]) -> list[list[str]]:
    """Sites of neighbouring bands, gathered until each lump is large."""
    lumps: list[list[str]] = []
    waiting: list[str] = []
    for band in sorted(set(bands.values())):
        waiting += [site for site in bands if bands[site] == band]
        if large(waiting):
            lumps, waiting = [*lumps, waiting], []
    return [*lumps[:-1], lumps[-1] + waiting] if lumps else []


def _split(worths: Mapping[str, int], least: int, always_aside: bool) -> tuple[list[str], float]:
    """The groups to open, and the share of their patients that hospitals set aside, by their secrets.

    The total less the open groups is the small groups and those set aside, who together must be large.
    """
    kept = sorted(worths, key=worths.__getitem__, reverse=True)
    if not always_aside and min(worths.values()) >= least:
        return list(worths), 0
    while kept:
        inside = sum(worths[name] for name in kept)
        lacking = least if always_aside else max(least - sum(worths.values()) + inside, 0)
        share = lacking / max(inside, 1)
        if worths[kept[-1]] * (1 - share) >= least:
            return [name for name in worths if name in kept], share
        kept.pop()
    return [], 0
