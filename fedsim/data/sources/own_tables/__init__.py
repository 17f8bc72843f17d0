"""A hospital's own tables: wide, with a row per visit, or long, with a row per measurement."""

from pathlib import Path
from typing import TYPE_CHECKING, Self

from fedsim.data.source import Extract
from fedsim.data.sources.own_tables.files import all_files
from fedsim.data.sources.own_tables.reader import Reader
from fedsim.data.sources.own_tables.settings import TableSettings

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class OwnTables(TableSettings):
    def at_site(self, site: str) -> Self:
        return self.model_copy(update={"own_site": site})

    def files(self) -> list[Path]:
        return all_files(self)

    def read(self, database: "DuckDBPyConnection", labelled: bool) -> Extract:
        return Reader(self, database, labelled).extract()
