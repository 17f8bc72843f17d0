"""What a data source provides. A reader yields stays and events; `fedsim.data.prepare` does the rest."""

from abc import abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from fedsim.errors import FedsimError
from fedsim.models.schema import Schema
from fedsim.models.settings import Settings

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Origin = Literal["real", "simulated"]


class Sites(Settings):
    by: str | None = None  # one of the source's groupings, or "random"; by default its first grouping
    count: int = Field(default=4, ge=1, le=10_000)
    skew: float = Field(default=0.0, ge=0, lt=1)
    seed: int = 0


class Periods(Settings):
    by: str | None = None  # one of the source's groupings; by default there is a single period
    order: tuple[str, ...] = ()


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


@dataclass(frozen=True)
class Grouping:
    """A column of `stays` that can serve as sites or as periods."""

    note: str
    as_sites: Origin = "simulated"
    as_periods: Origin = "simulated"


@dataclass(frozen=True)
class Extract:
    """A reader's result, beside the table `stays` that it has made in the database.

    `stays` has `stay` and `patient` (text), `label` (0 or 1), `excluded` (one of `exclusions`, or NULL),
    a text column per grouping, and a column `static_<i>` for the schema's i-th static feature. With
    `own_test_set` it also has the boolean `in_test_set`.

    `events` is a query for `stay`, `feature` (an index into the schema's series), `hour` (since the window
    opened), `value` (in the feature's unit, NULL if unreadable) and `problem` (why to drop the row, or NULL).
    """

    schema: Schema
    events: str
    exclusions: tuple[str, ...]
    groupings: dict[str, Grouping]
    origin: Origin
    note: str
    own_test_set: bool = False
    drop_empty_stays: bool = False
    dropped: dict[str, int] = field(default_factory=dict)


class Source(Settings):
    """The `data` section of a scenario. A subclass adds its own keys, and reads its files."""

    source: str
    path: Path | None = None
    sites: Sites = Sites()
    periods: Periods = Periods()
    split: Split = Split()

    def located(self) -> Self:
        """This source with `path` set, for a source that can make its own files."""
        return self

    @property
    def folder(self) -> Path:
        if self.path is None:
            raise FedsimError(f"This scenario reads {self.source} data. Give its folder with --data PATH.")
        if not self.path.is_dir():
            problem = "is a file" if self.path.exists() else "does not exist"
            raise FedsimError(f"{self.path} {problem}. Give the folder that holds the {self.source} data.")
        return self.path

    @abstractmethod
    def files(self) -> list[Path]:
        """Every file that `read` depends on. Raises FedsimError if one is missing."""

    @abstractmethod
    def read(self, database: "DuckDBPyConnection") -> Extract: ...
