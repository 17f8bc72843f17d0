"""Guesses which columns are features, and of what kind."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fedsim.core.arrays import Array
from fedsim.core.errors import FedsimError
from fedsim.core.settings import find_spelling
from fedsim.data.cohort import Cohort
from fedsim.data.inspection.overview import profile
from fedsim.data.reading.declared import MAX_FEATURES, loose_spellings
from fedsim.data.sources.own_tables import OwnTables
from fedsim.study.drafting.columns import DATE, MOSTLY, NUMBER, Column
from fedsim.study.drafting.draft import Draft
from fedsim.study.drafting.giveaways import related_columns, telling_features
from fedsim.study.drafting.roles import AFTERWARDS, HOSPITAL, MOST_CATEGORIES, is_id

_CODE = r"[A-Za-z]?\d{1,3}(\.?[0-9A-Za-z]{1,4})?"
_CODE_GROUPS = 20
_FEW_VALUES = 8
_MISSING_CODES = (-9999, -999, -99, -9, -1, 999, 9999, 99999)


def add_features(draft: Draft, columns: Mapping[str, Column], stated: OwnTables) -> None:
    patient = columns.get(find_spelling(draft.data.get("patient"), columns) or "")
    visits = patient if patient is not None and not patient.is_unique() else None
    features: dict[str, dict[str, Any]] = {}
    coded: dict[str, list[Column]] = {}
    for column in (column for column in columns.values() if column.name not in draft.used):
        if column.mentions(AFTERWARDS) or column.is_named("time"):
            draft.giveaways[column.name] = "by its name, it is known only afterwards"
        elif _holds_codes(column):
            coded.setdefault(re.sub(r"[\W_]*\d\d?$", "", column.name) or column.name, []).append(column)
        elif reason := _why_no_feature(column, len(features)):
            draft.left_out[column.name] = reason
        else:
            features[column.name] = _feature(draft, column, visits)
    for name, words in (("sex", "sex|gender"), ("age", "age")):
        fitting = [
            each.name
            for each in columns.values()
            if each.name in features and each.mentions(words) and _fits(name, each)
        ]
        chosen = find_spelling(name, fitting) or min(fitting, key=len, default=None)
        if chosen and (name == chosen or name not in features):
            features = _as_subgroup(draft, features, columns[chosen], name)
    for name, feature in features.items():
        if "categories" in feature and name in columns and columns[name].mentions("race|ethnicity|ethnic"):
            feature["static"] = True
            draft.guess("subgroups", [name], "scored apart, beside sex and age")
    draft.data["features"] = features
    if coded:
        draft.guess(
            "codes",
            {name: _code_set(members) for name, members in coded.items()},
            "by their commonest beginnings",
        )
    _require_features(draft, stated.label.column)


def _require_features(draft: Draft, label: str) -> None:
    if not (draft.data["features"] or draft.data.get("codes")):
        reasons = "; ".join(f"{name}: {why}" for name, why in (draft.giveaways | draft.left_out).items())
        raise FedsimError(
            f"No column is left to predict {label} from ({reasons:.500}). Add some to the table."
        )


def _why_no_feature(column: Column, features: int) -> str | None:
    distinct = len(column.values)
    if distinct < 2 and (distinct == 0 or column.is_complete):
        return "it is the same in every row" if distinct else "it is empty"
    if is_id(column) or column.is_named(HOSPITAL):
        return "an id"
    if column.share(DATE) > MOSTLY:
        return "a date"
    if column.mentions(r"(svy|survey|sampling|sample) (weight|psu|strata|stratum)"):
        return "part of a survey's design"
    if (
        column.files.nunique() > 2
        and column.in_every_file
        and distinct > 1
        and column.is_constant_for(column.files)
    ):
        return "it only says which file a row is in"
    if not _is_numeric(column) and (distinct > MOST_CATEGORIES or distinct > max(column.values.sum() / 5, 3)):
        return f"text with {distinct:,} different values"
    if features >= MAX_FEATURES - 5 * (_CODE_GROUPS + 1):
        return "there are too many features"
    return "its name is reserved" if find_spelling(column.name, ["previous diagnosis"]) else None


def _is_numeric(column: Column) -> bool:
    """An id with few values, such as admission_type_id, is a code."""
    share = column.share(NUMBER)
    return (share == 1 or (share > MOSTLY and len(column.values) > _FEW_VALUES)) and not column.mentions("id")


def _feature(draft: Draft, column: Column, visits: Column | None) -> dict[str, Any]:
    feature: dict[str, Any] = {} if _is_numeric(column) else {"categories": _categories(column)}
    keys = "features", column.name
    if visits is not None and column.is_constant_for(visits.files + visits.cells):
        feature["static"] = True
    if not column.in_every_file:
        feature["optional"], draft.comments[keys] = True, "some files lack it"
    if "categories" not in feature and column.share(NUMBER) < 1:
        example = column.values.index[~column.values.index.str.fullmatch(NUMBER)][0]
        draft.guess(
            "drop_unreadable", True, f"{column.name} holds text such as {example!r:.40}, which is counted"
        )
    elif (
        "categories" not in feature and 2 < len(column.values) <= _FEW_VALUES and column.share(r"\d\d?") == 1
    ):
        draft.comments[keys] = f"if these are codes, add categories: {sorted(map(int, column.values.index))}"
    return feature


def _categories(column: Column) -> list[str]:
    """In one spelling each. 'None' among other words is a category, and not a gap."""
    spellings: dict[str, str] = {}
    for value in column.counts.index:
        if value in column.values.index or (value.lower() == "none" and len(column.values) > 2):
            spellings.setdefault(" ".join(value.lower().split()), value)
    for pair in (("no", "yes"), ("female", "male")):
        forms = loose_spellings(dict.fromkeys(pair, ()))
        if {forms.get(value) for value in spellings} >= {0, 1} and not column.mentions("id"):
            return [*pair, *sorted(spellings[value] for value in spellings if value not in forms)]
    return sorted(spellings.values())


def _fits(subgroup: str, column: Column) -> bool:
    if subgroup == "sex":
        return len(column.values) <= _FEW_VALUES
    return (
        _is_numeric(column)
        and len(column.values) > _FEW_VALUES
        and not column.mentions(r"gest\w*|days?|months?|weeks?")
    )


def _as_subgroup(
    draft: Draft, features: dict[str, dict[str, Any]], column: Column, name: str
) -> dict[str, dict[str, Any]]:
    """Static features named sex and age give subgroup scores."""
    feature = ({} if column.name == name else {"column": column.name}) | features.pop(column.name)
    if name == "sex" and "categories" not in feature:
        feature["categories"] = sorted(column.values.index)
    draft.comments.pop(("features", column.name), None)
    return {name: feature | {"static": True}} | features


def _holds_codes(column: Column) -> bool:
    named = column.mentions(r"icd|diag\w*|dx|atc|proc\w*") and not column.mentions(
        "age|year|number|count|n|num"
    )
    several = rf"{_CODE}([,;| ]+{_CODE})*"
    return (
        named
        and column.in_every_file
        and len(column.values) > _CODE_GROUPS
        and column.share(several) > MOSTLY
    )


def _code_set(columns: Sequence[Column]) -> dict[str, Any]:
    counts: Counter[str] = Counter()
    for column in columns:
        for cell, count in column.values.items():
            for code in re.findall(_CODE, str(cell).upper()):
                counts[code.partition(".")[0][:3].zfill(3)] += count
    commonest = sorted(beginning for beginning, _ in counts.most_common(_CODE_GROUPS))
    return {"columns": [column.name for column in columns], "groups": {code: code for code in commonest}}


def refine_features(draft: Draft, cohort: Cohort) -> None:
    """With the values as they are read. The test patients' outcomes inform no choice."""
    features, codes = draft.data["features"], draft.data.get("codes", {})
    values, label = profile(cohort), draft.data["label"]["column"]
    table = values.last.copy()
    for name, feature in features.items():
        if "categories" not in feature:
            if sentinels := _missing_codes(table[name]):
                feature["missing"], draft.comments["features", name] = (
                    sentinels,
                    "this looks like a code for missing",
                )
                table[name] = table[name].mask(table[name].isin(sentinels))
            if _is_skewed(table[name].dropna().to_numpy(float)):
                feature["skewed"] = True
    seen = (cohort.stays["split"] != "test").to_numpy()
    telling = telling_features(values.features, table[seen], cohort.stays["label"].to_numpy()[seen])
    column_of = {name: feature.get("column", name) for name, feature in features.items()}
    found = {column_of[name]: why for name, why in telling.items() if name in features}
    draft.giveaways |= found | related_columns(list(column_of.values()), found, label)
    draft.data["features"] = {
        name: features[name] for name in features if column_of[name] not in draft.giveaways
    }
    for name in list(codes):
        if flags := [flag for flag in telling if flag.startswith(f"{name}: ")]:
            draft.giveaways |= dict.fromkeys(codes.pop(name)["columns"], f"{flags[0]}: {telling[flags[0]]}")
    if set(draft.data.get("subgroups", ())) & set(draft.giveaways):
        del draft.data["subgroups"]
    _require_features(draft, label)


def _is_skewed(values: Array) -> bool:
    if len(np.unique(values)) <= 20 or values.min() < 0:
        return False
    return bool((((values - values.mean()) / values.std()) ** 3).mean() > 2)


def _missing_codes(values: "pd.Series[float]") -> list[int]:
    """Usual codes that lie far outside the other values."""
    others = values[~values.isin(_MISSING_CODES)].dropna().to_numpy()
    if len(np.unique(others)) < 2:
        return []
    present = [code for code in _MISSING_CODES if (values == code).sum() > (code > 0)]
    # -1 is an ordinary value of a scale that passes through 0.
    below = [code for code in present if code < 0 and (others.min() > 0 or code < 5 * min(others.min(), -1))]
    return below + [code for code in present if code > 0 and code > 2 * others.max()]
