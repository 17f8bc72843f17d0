"""From rows of scores.parquet to figures, for one hospital and for the pool alike."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from fedsim.core.errors import FedsimError
from fedsim.data.cohort import ALL
from fedsim.results.estimates import Estimate, Estimates, unit_weights
from fedsim.results.measures import CLINICAL, RANKING, Measures

BY_GROUP = (*RANKING, "brier", "calibration_intercept", "sensitivity", "alert_rate")
PLACE = ["trained_through", "site", "period"]


@contextmanager
def reading(path: Path, fix: str) -> Iterator[Path]:
    try:
        yield path
    except (FileNotFoundError, ValueError, KeyError):
        raise FedsimError(f"{path} is missing or damaged. {fix}.") from None


def read_rows(path: Path) -> pd.DataFrame:
    with reading(path, "Delete its seed's folder and repeat the run's command"):
        return pd.read_parquet(path)


def grouped(rows: pd.DataFrame, by: str, scores: Sequence[str]) -> Estimates:
    if rows.empty:
        return {}
    group, names = pd.factorize(rows[by], sort=True)
    measures = Measures(rows, group, unit_weights())
    values = {score: measures.score(score) for score in scores}
    counts = zip(
        names, measures.n.tolist(), measures.events.tolist(), measures.units().min(axis=0), strict=True
    )
    return {
        (by, name, score): Estimate(values[score][index], values[score][index, :1], ((n, events),), rarer)
        for index, (name, n, events, rarer) in enumerate(counts)
        for score in scores
    }


def metric_rows(rows: pd.DataFrame, periods: Sequence[str]) -> pd.DataFrame:
    """Ranking and log loss at every PLACE, then the clinical measures of the final model over all periods."""
    # Where there is one period, it is the pooled one.
    cells = pd.concat([rows.assign(period=ALL), *([] if list(periods) == [ALL] else [rows])])
    final = cells[(cells["trained_through"] == periods[-1]) & (cells["period"] == ALL)]
    parts = [(cells, [*RANKING, "log_loss"]), (final, list(CLINICAL))]
    return stacked([_long_form(part, names) for part, names in parts if len(part)])


def _long_form(cells: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    groups = cells.groupby(PLACE)
    measures = Measures(cells, groups.ngroup().to_numpy())
    places = groups.size().index.to_frame(index=False).assign(n=measures.n, events=measures.events)
    values = np.column_stack([measures.score(name) for name in names])
    return places.loc[places.index.repeat(len(names))].assign(
        metric=names * len(places), value=values.ravel()
    )


def group_rows(arm: str, estimates: Estimates) -> pd.DataFrame:
    return pd.DataFrame(
        {"arm": arm, "by": by, "group": group, "metric": metric, **estimate.columns()}
        for (by, group, metric), estimate in estimates.items()
    )


def stacked(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([table for table in tables if len(table)] or [pd.DataFrame()], ignore_index=True)
