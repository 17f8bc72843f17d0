"""Groups of patients that are scored apart: by sex, by age band, and by the categories a scenario names."""

from collections.abc import Iterable

import numpy as np

from fedsim.core.arrays import Array
from fedsim.core.errors import FedsimError
from fedsim.core.schema import Schema
from fedsim.core.settings import find_spelling

KINDS = ("sex", "age")
UNKNOWN = "unknown"
_TAKEN = ("trained_through", "site", "period", "unit", "bin", "negatives", "positives", "alert", "band")
_AGE_EDGES = (45, 65, 80)
_AGE_BANDS = ("under 45", "45 to 64", "65 to 79", "80 and over")


def kinds(schema: Schema) -> tuple[str, ...]:
    """The static features by which stays are grouped."""
    return (*KINDS, *schema.subgroups)


def column_of(kind: str) -> str:
    """A kind's name in the score files, where it must not clash with one that means something else."""
    return f"by {kind}" if kind in _TAKEN else kind


def with_subgroups(schema: Schema, typed: Iterable[str]) -> Schema:
    choices = [feature.name for feature in schema.static if feature.categories or feature.name in KINDS]
    names = []
    for name in typed:
        if (found := find_spelling(name, choices)) is None:
            raise FedsimError(
                f"data.subgroups: {name} is not a static feature with categories. "
                + (
                    f"Declare it as one, or use one of: {', '.join(choices)}."
                    if choices
                    else "Declare it as one."
                )
            )
        names.append(found)
    further = tuple(name for name in dict.fromkeys(names) if name not in KINDS)
    return schema.model_copy(update={"subgroups": further})


def group_names(schema: Schema, kind: str) -> tuple[str, ...]:
    """The last is for stays without a value, which is all of them if the source lacks the feature."""
    feature = next((feature for feature in schema.static if feature.name == kind), None)
    if feature is None:
        return (UNKNOWN,)
    return (*(feature.categories or (_AGE_BANDS if kind == "age" else ("0", "1"))), UNKNOWN)


def group_codes(schema: Schema, kind: str, static: Array) -> Array:
    """Each stay's index into `group_names`."""
    unknown = len(group_names(schema, kind)) - 1
    if unknown == 0:
        return np.zeros(len(static), np.int64)
    column = [feature.name for feature in schema.static].index(kind)
    values = static[:, column]
    if kind == "age" and not schema.static[column].categories:
        values = np.where(np.isnan(values), unknown, np.digitize(values, _AGE_EDGES))
    return np.where(np.isin(values, range(unknown)), values, unknown).astype(np.int64)
