"""Which features a sample has. All of it is declared by the source; nothing here is fitted to patients."""

import operator
from typing import Literal

from pydantic import Field

from fedsim.core.settings import Settings


class Feature(Settings):
    name: str
    unit: str = ""
    # A categorical feature's value is an index into these.
    categories: tuple[str, ...] = ()
    # Values outside `possible` are dropped and counted. The rest are clipped to `valid`.
    possible: tuple[float, float] | None = None
    valid: tuple[float, float] | None = None
    # A long right tail: models see a logarithm of the value.
    skewed: bool = False
    # How numbers within one step combine. A categorical feature keeps its last value.
    combine: Literal["mean", "sum"] = "mean"


class Schema(Settings):
    series: tuple[Feature, ...]
    static: tuple[Feature, ...] = ()
    step: Literal["hour", "visit"] = "hour"
    max_length: int
    # A sample holds the patient's earlier visits to any site, and not only those to its own.
    pooled_visits: bool = Field(default=False, exclude_if=operator.not_)
    # Static categories to score apart, beside sex and age.
    subgroups: tuple[str, ...] = Field(default=(), exclude_if=operator.not_)

    @property
    def features(self) -> tuple[Feature, ...]:
        return self.series + self.static
