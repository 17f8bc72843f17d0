"""Diagnosis and drug codes: a visit's set of codes becomes a flag for each declared group."""

import re
from typing import Self

from pydantic import Field, model_validator

from fedsim.core.schema import Feature
from fedsim.core.settings import Settings, find_spelling, key_error
from fedsim.data.reading.cells import quoted
from fedsim.data.reading.declared import MAX_FEATURES, Words

OTHER = "other"
_MAX_PATTERNS = 10_000
_RANGE = re.compile(r"([A-Z]{0,2})(\d[\dA-Z.]*) ?[-\u2013] ?([A-Z]{0,2})(\d[\dA-Z.]*)")


class CodeSet(Settings):
    columns: Words = Field(min_length=1)
    file: str | None = None  # a long table, with the columns that tell visits apart; by default the visits'
    groups: dict[str, Words] = Field(min_length=1, max_length=MAX_FEATURES)  # prefixes and ranges
    static: bool = False

    @model_validator(mode="after")
    def _has_sound_groups(self) -> Self:
        if find_spelling(OTHER, self.groups):
            raise key_error("groups", f"'{OTHER}' is added for codes in no group. Use another name.")
        if sum(map(len, self.groups.values())) > _MAX_PATTERNS:
            raise key_error("groups", f"the limit is {_MAX_PATTERNS:,} prefixes and ranges. Use wider ones.")
        self.flags("code")
        return self

    def names(self, name: str) -> list[str]:
        return [f"{name}: {group}" for group in (*self.groups, OTHER)]

    def features(self, name: str) -> list[Feature]:
        return [Feature(name=flag, possible=(0, 1)) for flag in self.names(name)]

    def flags(self, code: str) -> list[str]:
        """SQL for whether one of the codes from `split_codes` is in each group, and in none."""
        tests = [
            f"list_bool_or([{', '.join(_matches(code, pattern) for pattern in patterns) or 'false'}])"
            for patterns in self.groups.values()
        ]
        return [*tests, f"NOT list_bool_or([{', '.join(tests)}])"]


def split_codes(cells: list[str]) -> str:
    """SQL for a row for each code in some cells, which may each hold several. It is in upper case."""
    joined = f"upper(concat_ws(',', {', '.join(cells)}))"
    # A space separates codes, as in 'I10 E11', and not the words of a drug's name.
    spaced = rf"regexp_replace({joined}, '\s+([A-Z]?\d\d)', ',\1', 'g')"
    coded = rf"regexp_full_match({joined}, '([A-Z]?\d[\w.]*|[\s,;|])*')"
    parts = rf"""regexp_split_to_array(CASE WHEN {coded} THEN {spaced} ELSE {joined} END, '[,;|\[\]''"]')"""
    return f"trim(unnest({parts}))"


def _matches(code: str, pattern: str) -> str:
    text = pattern.strip().upper()
    lowest = highest = text.removesuffix("*")
    if ends := _RANGE.fullmatch(text):
        lowest, highest = ends[1] + ends[2], ends[3] + ends[4]
        if not (ends[1] or ends[3]):  # 1-139 is 001-139
            lowest = "0" * (_digits(highest) - _digits(lowest)) + lowest
        elif not ends[3]:  # I10-16 is I10-I16
            highest = ends[1] + highest
    if _digits(highest) == 3:  # where ICD-9's 038.9 was stored as a number, it has lost its zero
        code = rf"regexp_replace(regexp_replace({code}, '^(\d)(\.|$)', '00\1'), '^(\d\d)(\.|$)', '0\1')"
    plain, lowest, highest = f"replace({code}, '.', '')", lowest.replace(".", ""), highest.replace(".", "")
    if not lowest or lowest[: len(highest)] > highest or (ends and _digits(lowest) and not _digits(highest)):
        raise key_error(
            "groups", f"'{pattern}' is no prefix or range. Write I10-I16, or end a code with a hyphen in *."
        )
    if lowest == highest:
        return f"starts_with({plain}, {quoted(lowest)})"
    # 250 stands for 250.00, and lies in 250.0-250.3.
    filled = f"{plain} || '0000'"
    return f"({filled} >= {quoted(lowest)} AND left({plain}, {len(highest)}) <= {quoted(highest)})"


def _digits(code: str) -> int:
    """How many it begins with."""
    return len(code) - len(code.lstrip("0123456789"))
