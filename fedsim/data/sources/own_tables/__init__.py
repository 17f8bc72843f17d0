"""A hospital's own tables: wide, with a row per visit, or long, with a row per measurement."""

from typing import TYPE_CHECKING

from fedsim.data.source import Extract
from fedsim.data.sources.own_tables.reader import Reader
from fedsim.data.sources.own_tables.settings import TableSettings

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class OwnTables(TableSettings):
    def read(self, database: "DuckDBPyConnection", labelled: bool) -> Extract:
        return Reader(self, database, labelled).extract()
