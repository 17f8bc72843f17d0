"""Features that deserve a look: in another unit at one site, or telling the label too well."""

from typing import Any

import numpy as np
import pandas as pd

from fedsim.core.arrays import Array
from fedsim.core.schema import Feature

_MIN_STAYS = 20
_QUANTILES = [0.1, 0.5, 0.9]
_SMALLEST_FACTOR = 2  # pounds against kilograms is 2.2
_GIVEAWAY_AUROC = 0.95
_GIVEAWAY_PURITY = 0.99
_GIVEAWAY_SHARE = 0.25


def odd_units(
    features: tuple[Feature, ...], typical: pd.DataFrame, sites: "pd.Series[str]"
) -> list[dict[str, Any]]:
    """Sites whose values of a feature, or a tenth of them, lie on another scale than the other sites'."""
    found = []
    for name in (feature.name for feature in features if not feature.categories):
        by_site = typical[name].dropna().groupby(sites)
        enough = by_site.size() >= _MIN_STAYS
        if enough.sum() < 2:
            continue
        quantiles = pd.DataFrame({share: by_site.quantile(share)[enough] for share in _QUANTILES})
        # Against the median site rather than all others pooled, which one odd site would distort.
        for site, own in zip(quantiles.index, quantiles.to_numpy(), strict=True):
            others = quantiles.drop(index=site).to_numpy()
            usual = others[np.argsort(np.abs(others[:, 1] - np.median(quantiles[0.5])))[0]]
            if _on_another_scale(own, usual):
                spans = {"values": own.round(4).tolist(), "elsewhere": usual.round(4).tolist()}
                found.append({"feature": name, "site": site, **spans})
    return found


def _on_another_scale(own: Array, usual: Array) -> bool:
    """From the 10th, 50th and 90th percentiles. A different case mix moves these too, but not like this."""
    if (own <= 0).any() or (usual <= 0).any():
        return False
    factors = np.log(own / usual)
    far = np.abs(factors) >= np.log(_SMALLEST_FACTOR)
    width = np.log(usual[2] / usual[0])
    scaled = far[1] and np.ptp(factors) < np.log(1.6)
    apart = own[0] > 1.2 * usual[2] or 1.2 * own[2] < usual[0]
    mixed = (far & (np.abs(factors) > 3 * width)).any()
    return bool(scaled or apart or mixed)


def giveaways(
    features: tuple[Feature, ...], typical: pd.DataFrame, last: pd.DataFrame, labels: Array
) -> list[dict[str, Any]]:
    """Features that alone rank the stays almost perfectly, or that settle the outcome for many of them."""
    rarer = int(labels.sum() * 2 <= len(labels))
    target, found = labels == rarer, []
    if target.sum() < _MIN_STAYS:
        return []
    for feature in features:
        measured = last[feature.name].notna().to_numpy()
        views = {"whether it was measured": (measured.astype(float), target)}
        for view, table in (("its value", typical), ("its last value", last)):
            values = table[feature.name].to_numpy()[measured]
            if feature.categories:  # in the order of their rates
                values = pd.Series(target[measured]).groupby(values).transform("mean").to_numpy()
            views[view] = values, target[measured]
        for view, (values, hits) in views.items():
            if min(hits.sum(), (~hits).sum()) < _MIN_STAYS:
                continue
            auroc, settled = (
                either_way_auroc(values, hits),
                max(_settled(values, hits), _settled(-values, hits)),
            )
            if auroc >= _GIVEAWAY_AUROC or settled >= max(_GIVEAWAY_SHARE * target.sum(), _MIN_STAYS):
                sizes = {"auroc": round(auroc, 3), "settled": round(settled / int(target.sum()), 3)}
                found.append({"feature": feature.name, "by": view, "label": rarer, **sizes})
                break
    return found


def either_way_auroc(values: Array, hits: Array) -> float:
    """In the better of the two directions."""
    ranks = pd.Series(values).rank().to_numpy()
    area = float((ranks[hits].mean() - (hits.sum() + 1) / 2) / (~hits).sum())
    return max(area, 1 - area)


def _settled(values: Array, hits: Array) -> int:
    """The most hits that lie at or below a threshold with almost nothing else."""
    below = pd.Series(hits).groupby(values).agg(["sum", "size"]).cumsum().to_numpy()
    return int(below[below[:, 0] >= _GIVEAWAY_PURITY * below[:, 1], 0].max(initial=0))
