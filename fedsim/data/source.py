"""What a data source provides. A reader yields stays and events; `cohort.prepare` does the rest."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from fedsim.core.errors import FedsimError
from fedsim.core.schema import Schema
from fedsim.core.settings import Settings
from fedsim.data.reading.cells import Spelling

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Origin = Literal["real", "simulated"]
RANDOM = "random"  # the grouping that every source has


class SiteGrouping(Settings):
    by: str | None = None  # one of the source's groupings, or "random"; by default its first grouping
    count: int = Field(default=4, ge=1, le=10_000)
    skew: float = Field(default=0.0, ge=0, lt=1)
    seed: int = 0
    joins: dict[str, str] = Field(default={})  # a site's first period
    leaves: dict[str, str] = Field(default={})  # a site's last period
    held_out: tuple[str, ...] = ()  # sites that are only tested on


class Periods(Settings):
    by: str | None = None  # one of the source's groupings; by default there is a single period
    order: tuple[str, ...] = ()
    # Whole numbers, such as years, fall into bands of this width. One band begins at `start`.
    width: int = Field(default=1, ge=1)
    start: int = 0


class Split(Settings):
    validation: float = Field(default=0.1, ge=0, lt=1)
    test: float = Field(default=0.2, gt=0, lt=1)
    seed: int = 0

    @model_validator(mode="after")
    def _leaves_training_patients(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError(
                "validation and test leave no training patients. Make them add up to less than 1."
            )
        return self


class Drift(Settings):
    """An invented change in how a numeric feature is measured: value * multiply + add."""

    feature: str
    multiply: float = Field(default=1, ge=-1e6, le=1e6)
    add: float = Field(default=0, ge=-1e11, le=1e11)
    since: str | None = None  # a period; by default the first
    sites: tuple[str, ...] = ()  # by default all


@dataclass(frozen=True)
class Grouping:
    """A column of `stays` that can serve as sites or as periods."""

    note: str
    as_sites: Origin = "simulated"
    as_periods: Origin = "simulated"
    order: tuple[str, ...] = ()  # as periods, where the names do not show it
    column: str | None = None  # by default the grouping's own name


@dataclass(frozen=True)
class Extract:
    """A reader's result, beside the table `stays` that it has made in the database.

    `stays` has `stay` and `patient` (text), `label` (0 or 1), `excluded` (one of `exclusions`, or NULL),
    a text column per grouping, and a column `static_<i>` for the schema's i-th static feature. With
    `own_splits` it also has `own_split` (a split, or NULL to draw train or validation). Where a step is a
    visit, it has `time`: a number that orders a patient's visits, or NULL throughout to go by period.
    Where `patient` is made unique by its site, `person` is the bare id, and decides the split.

    `events` is a query for `stay`, `feature` (an index into the schema's series), `hour` (since the window
    opened), `value` (in the feature's unit, NULL if unreadable) and `problem` (why to drop the row, or NULL).
    Its joins run as written, holding their right side in memory: put the large table on the left.
    """

    schema: Schema
    events: str
    exclusions: tuple[str, ...]
    groupings: dict[str, Grouping]
    origin: Origin
    note: str
    hours: int | None  # the window's length; None takes all of a visit's events
    own_splits: bool = False
    drop_empty_stays: bool = False
    min_visits: int = 1  # per patient
    decimals: int = 6  # that a value keeps
    unread_columns: tuple[str, ...] = ()
    dropped: dict[str, int] = field(default_factory=dict)
    shown_spelling: Spelling = field(default_factory=Spelling)  # filled in once the files are read


class Source(Settings):
    """The `data` section of a scenario. A subclass adds its own keys, and reads its files."""

    source: str
    path: Path | None = None
    sites: SiteGrouping = SiteGrouping()
    periods: Periods = Periods()
    split: Split = Split()
    spelling: Spelling = Spelling()
    subgroups: tuple[str, ...] = Field(default=(), max_length=10)  # static categories to score apart
    earlier_diagnoses: bool = False  # the label of the visit before, as an input
    training_share: float = Field(default=1, gt=0, le=1)
    extra_missingness: float = Field(default=0, ge=0, lt=1)
    drift: tuple[Drift, ...] = ()

    def located(self) -> Self:
        """This source with `path` set, for a source that can make its own files."""
        return self

    def at_site(self, site: str) -> Self:
        """This source as one hospital reads it, whose own files need not name it."""
        return self

    def differences(self, stored: Mapping[str, Any]) -> list[str]:
        """The keys in which stored settings differ from these. Older ones may lack a key."""
        ours = self.portable()
        try:
            theirs = self.model_validate(stored).portable()
        except ValueError:
            return ["source"]
        return sorted(key for key in ours if ours[key] != theirs[key])

    def named_files(self) -> dict[str, Path]:
        """The keys that hold a path, other than `path` itself."""
        return {key: value for key, value in self if isinstance(value, Path) and key != "path"}

    def portable(self) -> dict[str, Any]:
        """The settings without this machine's paths."""
        return self.model_dump(mode="json", exclude={"path", *self.named_files()})

    def chosen_columns(self) -> list[str] | None:
        """All that the scenario chooses to read, for a hospital to approve. None if the source fixes it."""
        return None

    @property
    def picks_its_files(self) -> bool:
        """Whether `path` may be a folder that holds much else, such as the user's home."""
        return False

    @property
    def named_groupings(self) -> list[str]:
        return [name for name in (self.sites.by, self.periods.by) if name is not None]

    @property
    def folder(self) -> Path:
        if self.path is None:
            raise FedsimError(f"This scenario's source is {self.source}. Give its folder with --data PATH.")
        if not self.path.is_dir():
            problem = "is a file" if self.path.exists() else "does not exist"
            raise FedsimError(f"{self.path} {problem}. Give the folder that holds the {self.source} data.")
        return self.path

    @abstractmethod
    def files(self) -> list[Path]:
        """Every file that `read` depends on. Raises FedsimError if one is missing."""

    @abstractmethod
    def read(self, database: "DuckDBPyConnection", labelled: bool) -> Extract:
        """Unless `labelled`, needs no outcome, site or period, and excludes no stay for its outcome."""
