"""A hospital's own figures. They depend on its own rows alone, so it can work them out at home."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from fedsim.results.estimates import UNDEFINED, difference, over_seeds
from fedsim.results.measures import RANKING
from fedsim.results.score_rows import BY_GROUP, group_rows, grouped, metric_rows, stacked

_COMPARED = (*RANKING, "brier")


@dataclass(frozen=True)
class HospitalFigures:
    """Rows for the tables of these names, of any number of hospitals."""

    groups: pd.DataFrame
    metrics: pd.DataFrame
    comparisons: pd.DataFrame  # without verdicts, which depend on how many hospitals are compared


def hospital_figures(
    rows_of: Callable[[str, int], pd.DataFrame],
    arms: Sequence[str],
    seeds: Sequence[int],
    periods: Sequence[str],
    pairs: Sequence[tuple[str, str]],
) -> HospitalFigures:
    """`rows_of` gives an arm's and seed's rows. Hospitals get the same figures together as one by one."""
    groups, metrics, paired = [], [], {}
    for arm in arms:
        by_seed = []
        for seed in seeds:
            rows = rows_of(arm, seed)
            metrics.append(metric_rows(rows, periods).assign(arm=arm, seed=seed))
            by_seed.append(grouped(rows[rows["trained_through"] == periods[-1]], "site", BY_GROUP))
        estimates = over_seeds(by_seed)
        groups.append(group_rows(arm, estimates))
        if any(arm in pair for pair in pairs):
            paired[arm] = {key: estimate for key, estimate in estimates.items() if key[2] in _COMPARED}
    comparisons = pd.DataFrame(
        {"arm": arm, "reference": reference, "site": key[1], "metric": key[2]}
        | difference(estimate, paired[reference].get(key, UNDEFINED))
        for arm, reference in pairs
        for key, estimate in paired[arm].items()
    )
    return HospitalFigures(stacked(groups), stacked(metrics), comparisons)
