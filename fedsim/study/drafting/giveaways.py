"""Features that tell the label: those that define it, follow from it, or restate it."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from scipy.special import bdtr

from fedsim.core.arrays import Array
from fedsim.core.schema import Feature
from fedsim.data.inspection.suspects import giveaways

_FEWEST_ROWS = 20
_NEIGHBOURS = 200  # on each side of a cut
_PURITY = 0.99
_CHANCE = 1e-12  # thousands of cuts are tried
_SMALLEST_FAMILY = 4


def telling_features(features: tuple[Feature, ...], table: pd.DataFrame, labels: Array) -> dict[str, str]:
    """Each with a reason."""
    found = {
        pointer[
            "feature"
        ]: f"{pointer['by'].replace('its last', 'its')} alone has an AUROC of {pointer['auroc']:.2f}"
        for pointer in giveaways(features, table, table, labels)
        if pointer["auroc"] >= 0.95
    }
    for feature in (feature for feature in features if feature.name not in found):
        values = table[feature.name].to_numpy()
        measured = ~np.isnan(values)
        values, outcomes = values[measured], labels[measured]
        if feature.categories:  # in the order of their rates
            values = pd.Series(outcomes).groupby(values).transform("mean").to_numpy()
        for view, settled in (
            ("its value", _settled_rows(values, outcomes)),
            ("whether it is filled in", _settled_rows(measured.astype(float), labels)),
        ):
            if settled:
                found.setdefault(
                    feature.name, f"{view} settles the label of {settled / len(labels):.1%} of the rows"
                )
    return found


def _settled_rows(values: Array, labels: Array) -> int:
    """The most rows beyond a cut that share one outcome, though the rows just short of the cut do not.

    A risk factor, however strong, nears certainty by degrees. A definition or a consequence jumps to it.
    """
    most = 0
    for direction in (1, -1):
        groups = pd.Series(labels, dtype=float).groupby(direction * values).agg(["size", "sum"])
        rows, positives = np.vstack([[0, 0], groups.cumsum().to_numpy(float)]).T
        for others in (positives, rows - positives):
            pure = (others <= (1 - _PURITY) * rows) & (rows >= _FEWEST_ROWS) & (rows < rows[-1])
            cuts, inside = rows[pure], others[pure]
            start, end = np.maximum(cuts - _NEIGHBOURS, 0), np.minimum(cuts + _NEIGHBOURS, rows[-1])
            exceptions = inside - np.interp(start, rows, others)
            # Shrunk towards no difference, for where few rows lie outside.
            rate_outside = (np.interp(end, rows, others) - inside) / (end - cuts + _FEWEST_ROWS)
            chance = bdtr(np.floor(exceptions), (cuts - start).astype(int), rate_outside)
            most = max(most, int(cuts[chance < _CHANCE].max(initial=0)))
    return most


def related_columns(columns: Sequence[str], telling: Collection[str], label: str) -> dict[str, str]:
    """The rest of a family of names, such as bp_*, of which many tell the label. Together they would too."""
    families = defaultdict(list)
    for column in dict.fromkeys([*columns, label]):
        if prefix := re.match(r"[^\W_]+[_.]", column):
            families[prefix[0]].append(column)
    return {
        column: f"many columns that begin with {prefix} give it away"
        for prefix, family in families.items()
        if len(told := set(family) & {*telling, label}) >= max(_SMALLEST_FAMILY, len(family) / 3)
        and len(family) < len(columns) / 2  # a prefix that most columns have says nothing
        for column in family
        if column not in told
    }
