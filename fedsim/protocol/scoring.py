"""A site's score rows, and the queries by which a deployment turns them into figures without seeing one."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from fedsim.core.arrays import Array
from fedsim.core.schema import Schema
from fedsim.core.settings import Settings
from fedsim.data.cohort import ALL
from fedsim.subgroups import column_of, group_names, kinds

# What the stays of a cell have in common, beside the subgroups' columns.
EVERYONE, PERIOD, BAND, VALIDATING, WITHHOLDING = "site", "period", "band", "(validating)", "(withholding)"
QUESTION = "question"  # the array of a request that holds one, as JSON
LEAST_BAND = 5  # a hospital with fewer test stays says no more than that it has under ten
_LEAST_WORTH = 20


def row_columns(schema: Schema) -> list[str]:
    """Of a test stay. Its period and subgroups travel as indices into their names."""
    return [PERIOD, *map(column_of, kinds(schema)), "unit", "bin", "negatives", "positives", "alert"]


def score_table(
    blocks: Sequence[tuple[str, str, Array]], periods: Sequence[str], schema: Schema
) -> pd.DataFrame:
    """scores.parquet, from the rows of each period trained through and each site."""
    lengths, columns = [len(rows) for _, _, rows in blocks], row_columns(schema)
    rows = np.concatenate([np.zeros((0, len(columns)), np.int64), *(rows for _, _, rows in blocks)])
    table = pd.DataFrame(rows, columns=columns).astype({"alert": bool})
    names = {PERIOD: periods} | {column_of(kind): group_names(schema, kind) for kind in kinds(schema)}
    for column, choices in names.items():
        table[column] = np.array(choices)[table[column]]
    table.insert(0, "site", np.repeat(np.array([site for _, site, _ in blocks], str), lengths))
    table.insert(0, "trained_through", np.repeat(np.array([stage for stage, _, _ in blocks], str), lengths))
    return table


def validation_table(histogram: Array) -> pd.DataFrame:
    return pd.DataFrame(histogram, columns=["bin", "negatives", "positives"])


def least_worth(min_cell: int) -> int:
    """The `clients.disclosure.worth` from which a group's outcomes are summed.

    Such a group holds at least as many patients, and is expected to hold twice `min_cell` of each outcome.
    """
    return max(_LEAST_WORTH, 8 * min_cell)


class Cell(NamedTuple):
    """A job's model after a period, on one group of stays."""

    arm: str
    seed: int
    stage: str
    by: str = EVERYONE
    group: str = ALL


class Standing(Settings):
    """A hospital's answer to the roll call."""

    band: int | None  # of sizes; None without test patients
    releases: bool  # it has `min_cell` test patients of each outcome, and its policy agrees
    own_scores: bool
    min_cell: int
    lacking: tuple[Cell, ...]  # where it had no model, or was not asked


class Plan(Settings):
    """Which patients count where. It is made once for a study, since two plans could be subtracted."""

    min_cell: int
    pooled: tuple[str, ...]  # the hospitals whose patients count in pooled scores
    releasing: tuple[str, ...]
    covering: str | None = None  # releases no counts, so that the withholding ones' cannot be had
    bands: dict[str, int] = Field(default={})
    unpaired: tuple[str, ...] = ()  # in a band's counts, and not in its pairs
    groups: tuple[tuple[str, str], ...] = ()
    set_aside: dict[str, float] = Field(default={})  # the share of patients that no group of a kind holds


Step = Literal["worth", "count", "waves", "fit", "bins", "scores", "pairs", "covariance"]


class Question(Settings):
    cells: Sequence[Cell]
    rows: int = 0  # that a sum is filled up to, so that its size depends on the scenario alone
    plan: Plan | None = None
    step: Step | None = None


class OwnTable(Settings):
    """Its numbers are in the reply's array of the table's name."""

    labels: dict[str, list[str]] = Field(default={})
    numbers: tuple[str, ...] = ()


class OwnFigures(Settings):
    groups: OwnTable = OwnTable()
    metrics: OwnTable = OwnTable()
    comparisons: OwnTable = OwnTable()
