"""Features that tell the label: those that define it, follow from it, or restate it."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from scipy.special import bdtr

from fedsim.core.arrays import Array
from fedsim.core.schema import Feature
from fedsim.data.inspection.suspects import either_way_auroc

_AUROC = 0.95
_FEWEST_OF_EACH_OUTCOME = 10
_FEWEST_ROWS = 20
_NEIGHBOURS = 200  # at most, on each side of a cut
_PURITY = 0.99
_CHANCE = 1e-12  # thousands of cuts are tried
_SMALLEST_FAMILY = 4


def telling_features(features: tuple[Feature, ...], table: pd.DataFrame, labels: Array) -> dict[str, str]:
    """Each with a reason."""
    found = {}
    for feature in features:
        values = table[feature.name].to_numpy()
        measured = ~np.isnan(values)
        values, outcomes = values[measured], labels[measured]
        if feature.categories:  # in the order of their rates
            values = pd.Series(outcomes).groupby(values).transform("mean").to_numpy()
        if how := _how_it_tells(values, outcomes, len(labels)):
            found[feature.name] = f"its value {how}"
        elif how := _how_it_tells(measured.astype(float), labels, len(labels)):
            found[feature.name] = f"whether it is filled in {how}"
    return found


def _how_it_tells(values: Array, labels: Array, rows: int) -> str | None:
    enough = min(labels.sum(), (labels == 0).sum()) >= _FEWEST_OF_EACH_OUTCOME
    if enough and (auroc := either_way_auroc(values, labels == 1)) >= _AUROC:
        return f"alone has an AUROC of {auroc:.2f}"
    settled = _settled_rows(values, labels)
    return f"settles the label of {settled / rows:.1%} of the rows" if settled else None


def _settled_rows(values: Array, labels: Array) -> int:
    """The most rows beyond a cut that share one outcome, though the rows just short of the cut do not.

    A risk factor, however strong, nears certainty by degrees. A definition or a consequence jumps to it.
    """
    most, near = 0, int(np.clip(len(labels) // 12, _FEWEST_ROWS, _NEIGHBOURS))
    for direction in (1, -1):
        groups = pd.Series(labels, dtype=float).groupby(direction * values).agg(["size", "sum"])
        rows, positives = np.vstack([[0, 0], groups.cumsum().to_numpy(float)]).T
        for others in (positives, rows - positives):
            pure = (others <= (1 - _PURITY) * rows) & (rows >= _FEWEST_ROWS) & (rows < rows[-1])
            cuts, inside = rows[pure], others[pure]
            start, end = np.maximum(cuts - near, 0), np.minimum(cuts + near, rows[-1])
            exceptions = inside - np.interp(start, rows, others)
            # Shrunk towards no difference, for where few rows lie outside.
            rate_outside = (np.interp(end, rows, others) - inside) / (end - cuts + 2)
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
        if len(told := set(family) & {*telling, label}) >= max(_SMALLEST_FAMILY, len(family) / 4)
        and len(family) < len(columns) / 2  # a prefix that most columns have says nothing
        for column in family
        if column not in told
    }
