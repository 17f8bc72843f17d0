"""Sex and age band, from the static features of those names."""

import numpy as np

from fedsim.core.arrays import Array
from fedsim.core.schema import Schema

KINDS = ("sex", "age")
UNKNOWN = "unknown"
_AGE_EDGES = (45, 65, 80)
_AGE_BANDS = ("under 45", "45 to 64", "65 to 79", "80 and over")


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
