"""What a scenario says about a hospital's own tables."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from fedsim.core.settings import Settings, find_spelling, key_error
from fedsim.data.reading.declared import MAX_FEATURES, DeclaredFeature, Words, category_spellings
from fedsim.data.reading.header import Saved
from fedsim.data.source import RANDOM, Origin, Source
from fedsim.data.sources.own_tables.codes import CodeSet

FILE = "file"  # as sites.by: each file is a hospital
ROW = "row"  # as visit: each row is one
BY_POSITION = "columns by position"
_COMPARISONS = {"above": ">", "at_least": ">=", "below": "<", "at_most": "<="}


class Bounds(Settings):
    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None

    @property
    def bounds(self) -> dict[str, float]:
        return {key: bound for key in _COMPARISONS if (bound := getattr(self, key)) is not None}

    def within(self, number: str) -> str:
        """SQL for whether a number meets every bound."""
        tests = (f"{number} {_COMPARISONS[key]} '{bound!r}'::DOUBLE" for key, bound in self.bounds.items())
        return f"({' AND '.join(tests)})"


class Label(Bounds):
    """Either the words for each outcome, or the bounds within which a number is positive."""

    column: str
    positive: Words = Field(default=("yes",), min_length=1)
    negative: Words = Field(default=("no",), min_length=1)

    @property
    def categories(self) -> dict[str, tuple[str, ...]]:
        return {"negative": self.negative, "positive": self.positive}

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        category_spellings(self.categories)
        if self.bounds and (self.positive, self.negative) != (("yes",), ("no",)):
            raise ValueError(
                "a label by threshold has no positive or negative words. Remove one or the other."
            )
        return self


class Condition(Bounds):
    other_than: Words = ()

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.bounds or self.other_than):
            raise ValueError(f"give the values to keep, or one of: other_than, {', '.join(_COMPARISONS)}.")
        return self


class TableFeature(DeclaredFeature):
    column: str | None = None  # by default the feature's name; in a long table, the measurement's name
    static: bool = False  # read from the visit's own row, and given to a model once
    optional: bool = False  # a file without the column has not measured it
    missing: Words = ()  # beside those of the whole table


class Measurements(Settings):
    """The columns of a long table."""

    name: str
    value: str
    file: str | None = None  # by default the visits' file, whose other columns then repeat
    date: str | None = None
    hour: str | None = None  # in place of `date`: hours since the visit began


def _or_column(given: Any) -> Any:
    return given if isinstance(given, dict | Settings) else {} if given is None else {"column": given}


def _by_name(given: Any) -> Any:
    return dict.fromkeys(map(str, given)) if isinstance(given, list) else given


def _checked_condition(given: Any) -> Any:
    """Chosen here, since a union would report the errors of both its sides."""
    return Condition.model_validate(given) if isinstance(given, dict) else given


Features = dict[str, Annotated[TableFeature, BeforeValidator(_or_column)]]
Kept = Annotated[Words | Condition, BeforeValidator(_checked_condition)]


class TableSettings(Source):
    # Within the data folder: a name, a pattern or a list. Not needed where the data is a single table.
    file: str | tuple[str, ...] | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    columns: Words = ()  # for a table without a header
    patient: str | None = None  # by default, each row is another patient
    shared_ids: bool = False  # with a file per hospital: an id means the same person in all of them
    visit: str | None = None  # a visit's id
    date: str | None = None
    time: str | None = None  # in place of `date`: a number, such as a day or the count of the visit
    label: Annotated[Label, BeforeValidator(_or_column)]
    features: Annotated[Features, BeforeValidator(_by_name)] = Field(default={}, max_length=MAX_FEATURES)
    codes: dict[str, CodeSet] = Field(default={})
    measurements: Measurements | None = None
    keep: dict[str, Kept] = Field(default={})  # only visits that meet this in that column
    missing: Words = ()  # further spellings of a missing value
    drop_unreadable: bool = False  # count a feature's unreadable cells, instead of stopping at the first
    max_visits: int = Field(default=10, ge=1, le=1_000)
    hours: int | None = Field(default=None, ge=1, le=1_000)  # hourly steps within a visit, in place of visits
    origin: Origin = "real"
    own_site: str | None = None  # set at a hospital, for rows that name no site

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except (LookupError, UnicodeError):
            raise ValueError(
                f"unknown encoding '{name}'. Name one such as cp1252, gb18030 or utf-16."
            ) from None
        return name

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        long = self.measurements
        names = [*self.features, *(name for key, codes in self.codes.items() for name in codes.names(key))]
        if not names:
            raise key_error("features", "name at least one feature.")
        if len(names) > MAX_FEATURES or len(set(names)) < len(names):
            raise key_error(
                "codes", f"features and groups need different names, {MAX_FEATURES} at most in all."
            )
        if self.patient is None and (long or any(codes.file for codes in self.codes.values())):
            raise key_error("patient", "a long table's rows need an id to belong to. Name its column.")
        if long and all(feature.static for feature in self.features.values()):
            raise key_error("measurements", "no feature is read from them. Name one that is not static.")
        if self.date and self.time:
            raise key_error("time", "date already orders the visits. Keep one of the two.")
        if self.hours and not (long and (long.hour or long.date)):
            raise key_error("hours", "hourly steps need measurements.hour or measurements.date.")
        if long and long.date and (long.hour or not self.date):
            raise key_error("measurements", "its date needs the visit's date, and replaces its hour.")
        if self.label.column in map(self.column_of, self.features):
            raise key_error("features", f"{self.label.column} is the label. Remove it from the features.")
        if find_spelling("previous diagnosis", self.features):
            raise key_error(
                "features", "the name 'previous diagnosis' is for earlier_diagnoses. Use another."
            )
        return self

    @property
    def saved(self) -> Saved:
        return Saved(self.encoding, self.sheet, self.columns)

    def column_of(self, feature: str) -> str:
        return self.features[feature].column or feature

    def chosen_columns(self) -> list[str]:
        long = self.measurements
        named = [self.patient, self.date, self.time, self.label.column, *self.keep]
        named += [] if find_spelling(self.visit, [ROW]) else [self.visit]
        named += [name for name in self.named_groupings if not find_spelling(name, [RANDOM, FILE])]
        named += [long.name, long.value, long.date, long.hour] if long else []
        named += [name for codes in self.codes.values() for name in codes.columns]
        # Names that the scenario gives could stand for any column.
        named += [BY_POSITION] if self.columns else []
        return list(dict.fromkeys(filter(None, [*named, *map(self.column_of, self.features)])))

    @property
    def picks_its_files(self) -> bool:
        return self.file is not None
