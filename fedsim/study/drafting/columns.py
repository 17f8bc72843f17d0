"""A table's columns, before anything is known about them."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fedsim.core.errors import FedsimError
from fedsim.core.settings import find_spelling
from fedsim.data.cohort.extraction import reading_database
from fedsim.data.reading.cells import GROUP_SPACE, MISSING_SPELLINGS, as_code
from fedsim.data.reading.header import NOT_UTF8, Layout, read_layout
from fedsim.data.reading.tables import Columns, scan_files
from fedsim.data.sources.own_tables import OwnTables
from fedsim.data.sources.own_tables.files import visit_files

MAX_COLUMNS = 2_000
MOSTLY = 0.9
NUMBER = (
    f"[-+\N{MINUS SIGN}]?"
    rf"(\d*[.,]?\d+|\d+\.|\d{{1,3}}(({GROUP_SPACE}|[.,])\d{{3}})+([.,]\d+)?)([eE][-+]?\d\d?)?"
)
DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[- ]?[A-Za-z]{3,9}[- ]?\d{4}"
    r"|[A-Za-z]{3,9} \d\d?,? \d{4})([ T]\d.*)?"
)


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: "pd.Series[str]"  # '' where empty
    files: "pd.Series[str]"  # each cell's
    in_every_file: bool
    missing: tuple[str, ...]  # as the user has stated them

    @cached_property
    def counts(self) -> "pd.Series[int]":
        return self.cells.value_counts().sort_index().sort_values(ascending=False, kind="stable")

    @cached_property
    def values(self) -> "pd.Series[int]":
        """The count of each value that is not missing, the commonest first."""
        return self.counts[~self.counts.index.str.lower().isin([*MISSING_SPELLINGS, *self.missing])]

    @property
    def is_complete(self) -> bool:
        return int(self.values.sum()) == len(self.cells)

    @cached_property
    def words(self) -> str:
        """The name in lower case, with a space between its words: RecordID and record_id are 'record id'."""
        parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[a-zA-Z])(?=\d)", " ", self.name)
        return " ".join(re.findall(r"[^\W_]+", parted.lower()))

    def is_named(self, pattern: str) -> bool:
        return re.fullmatch(pattern, self.words.replace(" ", "")) is not None

    def mentions(self, pattern: str) -> bool:
        return re.search(rf"\b({pattern})\b", self.words) is not None

    def share(self, form: str) -> float:
        """Of the values, those of this form."""
        return float(self.values[self.values.index.str.fullmatch(form)].sum() / max(self.values.sum(), 1))

    def is_unique(self, *within: "Column") -> bool:
        """Whether it tells a file's rows apart, with some other columns."""
        keys = pd.concat(
            [self.files, *(column.cells for column in (self, *within))], axis=1, ignore_index=True
        )
        return not keys.duplicated().any()

    def is_constant_for(self, groups: "pd.Series[str]") -> bool:
        filled = self.cells[self.cells.isin(self.values.index)]
        return bool((filled.groupby(groups).nunique() <= 1).all())


def _how_to_name_one(layout: Layout) -> str:
    first_row = ", ".join(layout.names)
    if layout.looks_undecoded:
        return f"Also, {NOT_UTF8}."
    return (
        f"Its first row is {first_row!r:.400}. Give one of its columns as --label or, if that is no header, "
        "list them all in --set data.columns=[...]."
    )


def read_columns(source: OwnTables) -> dict[str, Column]:
    """Those of all the files, in the order of their first appearance."""
    label = source.label.column
    with reading_database() as (database, _):
        layouts = [read_layout(path, [label], source.saved) for path in visit_files(source)]
        names: dict[str, None] = {}
        for layout in layouts:
            if not layout.has(label):
                raise FedsimError(f"{layout.path} has no column {label}. {_how_to_name_one(layout)}")
            if len(layout.names) + len(names) > 2 * MAX_COLUMNS or len(layout.names) > MAX_COLUMNS:
                raise FedsimError(f"{layout.path}: the limit is {MAX_COLUMNS:,} columns. Export fewer.")
            earlier, counts = list(names), Counter(filter(None, layout.names))
            names |= {name: None for name in counts if name in names or not find_spelling(name, earlier)}
        wanted: Columns = {f"column_{index}": (name, "verbatim") for index, name in enumerate(names)}
        rows = scan_files(database, layouts, wanted, source.spelling, optional=wanted, numbered=True)
        texts = ", ".join(f"coalesce({as_code(alias)}, '') AS {alias}" for alias in wanted)
        table = (
            database.sql(f"SELECT file, {texts} FROM {rows} ORDER BY file, row").to_arrow_table().to_pandas()
        )
    if table.empty:
        raise FedsimError(f"{layouts[0].path} has no rows. Give a table of patients.")
    missing = tuple(text.lower() for text in source.missing)
    return {
        name: Column(name, table[alias], table["file"], all(layout.has(name) for layout in layouts), missing)
        for alias, name in zip(wanted, names, strict=True)
    }
