"""What a scenario says about a hospital's own tables."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from fedsim.core.errors import FedsimError
from fedsim.core.settings import Settings, find_spelling, key_error
from fedsim.data.reading.declared import MAX_FEATURES, DeclaredFeature, Words, category_spellings
from fedsim.data.source import RANDOM, Origin, Source

_TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")


class Label(Settings):
    column: str
    positive: Words = Field(default=("yes",), min_length=1)
    negative: Words = Field(default=("no",), min_length=1)

    @property
    def categories(self) -> dict[str, tuple[str, ...]]:
        return {"negative": self.negative, "positive": self.positive}

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        category_spellings(self.categories)
        return self


class TableFeature(DeclaredFeature):
    column: str | None = None  # by default the feature's name; in a long table, the measurement's name
    static: bool = False  # read from the visit's own row, and given to a model once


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


Features = dict[str, Annotated[TableFeature, BeforeValidator(_or_column)]]


class TableSettings(Source):
    file: str | None = None  # within the data folder; not needed where the data is a single table
    patient: str
    visit: str | None = None  # a visit's id
    date: str | None = None
    time: str | None = None  # in place of `date`: a number, such as a day or the count of the visit
    label: Annotated[Label, BeforeValidator(_or_column)]
    features: Annotated[Features, BeforeValidator(_by_name)] = Field(max_length=MAX_FEATURES)
    measurements: Measurements | None = None
    keep: dict[str, Words] = Field(default={})  # only visits with one of these values in that column
    missing: Words = ()  # further spellings of a missing value
    drop_unreadable: bool = False  # count a feature's unreadable cells, instead of stopping at the first
    max_visits: int = Field(default=10, ge=1, le=1_000)
    hours: int | None = Field(default=None, ge=1, le=1_000)  # hourly steps within a visit, in place of visits
    origin: Origin = "real"

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        long = self.measurements
        if all(feature.static for feature in self.features.values()):
            raise key_error("features", "name at least one feature that is not static.")
        if self.date and self.time:
            raise key_error("time", "date already orders the visits. Keep one of the two.")
        if self.hours and not (long and (long.hour or long.date)):
            raise key_error("hours", "hourly steps need measurements.hour or measurements.date.")
        if long and long.date and (long.hour or not self.date):
            raise key_error("measurements", "its date needs the visit's date, and replaces its hour.")
        if find_spelling(self.label.column, [self.column_of(name) for name in self.features]):
            raise key_error("features", f"{self.label.column} is the label. Remove it from the features.")
        if find_spelling("previous diagnosis", self.features):
            raise key_error(
                "features", "the name 'previous diagnosis' is for earlier_diagnoses. Use another."
            )
        return self

    def column_of(self, feature: str) -> str:
        return self.features[feature].column or feature

    def columns(self) -> list[str]:
        long = self.measurements
        named = [self.patient, self.visit, self.date, self.time, self.label.column, *self.keep]
        named += [name for name in self.named_groupings if not find_spelling(name, [RANDOM])]
        named += [long.name, long.value, long.date, long.hour] if long else []
        return list(dict.fromkeys(filter(None, [*named, *map(self.column_of, self.features)])))

    def visits_path(self) -> Path:
        if self.path is not None and self.path.is_file():
            return self.path
        if self.file is not None:
            return _existing(self.folder / self.file, "data.file")
        tables = [path for path in self.folder.iterdir() if path.name.lower().endswith(_TABLE_SUFFIXES)]
        if len(tables) != 1:
            raise FedsimError(f"{self.folder} holds {len(tables)} tables. Name the visits' one in data.file.")
        return tables[0]

    def measurements_path(self) -> Path:
        if self.measurements is None or self.measurements.file is None:
            return self.visits_path()
        folder = self.path.parent if self.path is not None and self.path.is_file() else self.folder
        return _existing(folder / self.measurements.file, "data.measurements.file")

    def files(self) -> list[Path]:
        return list(dict.fromkeys([self.visits_path(), self.measurements_path()]))


def _existing(path: Path, key: str) -> Path:
    if not path.is_file():
        raise FedsimError(f"{path} does not exist. Give the folder that holds it, or change {key}.")
    return path
