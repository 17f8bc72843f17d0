"""Tables as DuckDB queries, with the dialect and the types stated rather than guessed."""

import os
import re
from collections.abc import Collection, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedsim.core.errors import FedsimError
from fedsim.data.reading.cells import CellType, Spelling, listed, quoted, typed
from fedsim.data.reading.header import Layout, is_gzip, read_layout

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# By the name to use in queries: a type, or the name in the file and a type.
Columns = Mapping[str, CellType | tuple[str, CellType]]

_SAMPLE_ROWS = 2_000


def find_table(
    folder: Path, name: str, suffixes: Collection[str] = (".csv", ".csv.gz", ".parquet")
) -> Path | None:
    wanted = {f"{name}{suffix}".lower() for suffix in suffixes}
    return min((path for path in folder.glob("*") if path.name.lower() in wanted), default=None)


def find_tables(folder: Path, names: Collection[str], data_set: str) -> dict[str, Path]:
    """Tables by name. A name such as `icu/icustays` is looked for in that subfolder, then in the folder."""
    found = {
        name: find_table(folder / Path(name).parent, Path(name).name) or find_table(folder, Path(name).name)
        for name in names
    }
    if missing := [name for name, path in found.items() if path is None]:
        raise FedsimError(
            f"{folder} lacks {', '.join(missing)} (.csv or .csv.gz). "
            f"Give the folder that holds the {data_set} tables."
        )
    return {Path(name).name: path for name, path in found.items() if path}


def find_records(folder: Path, pattern: str) -> list[Path]:
    """The files of a data set that has one per stay."""
    names = filter(re.compile(pattern, re.IGNORECASE).fullmatch, os.listdir(folder))  # noqa: PTH208
    return [folder / name for name in sorted(names)]


def file_literal(path: Path) -> str:
    return quoted(re.sub(r"([*?\[])", r"[\1]", str(path)))  # DuckDB takes a pattern


def scan(
    database: "DuckDBPyConnection",
    path: Path,
    columns: Columns,
    spelling: Spelling,
    only: tuple[str, Collection[int] | Collection[str]] | None = None,
    optional: Collection[str] = (),
) -> str:
    """A subquery for some columns of a file, without its blank rows.

    `only` names a column and the numbers or lower-case texts that it must hold; other rows are passed over
    before they are parsed. An `optional` column that the file lacks is NULL.
    """
    wanted = {alias: (alias, kind) if isinstance(kind, str) else kind for alias, kind in columns.items()}
    layout = read_layout(path, [name for name, _ in wanted.values()])
    layout.require([name for alias, (name, _) in wanted.items() if alias not in optional])
    spelling = _spelling_of(layout, wanted.values(), spelling)
    cells = {
        alias: f"c{layout.position(name)}" if layout.has(name) else "NULL::VARCHAR"
        for alias, (name, _) in wanted.items()
    }
    values = {
        alias: typed(cells[alias], kind, spelling, layout.delimiter, path, name)
        for alias, (name, kind) in wanted.items()
    }
    every_cell = [f"c{index}" for index in range(len(layout.names))]
    rows = _texts(database, layout, every_cell)
    if only is None:
        condition = f"trim(concat({', '.join(every_cell)})) <> ''"
    elif wanted[only[0]][1] == "integer":
        item = values[only[0]]
        if layout.delimiter == ",":  # this runs on every row of the largest files
            item = f"coalesce(try_cast({cells[only[0]]} AS BIGINT), {item})"
        rows, values[only[0]] = f"(SELECT *, {item} AS item FROM {rows})", "item"
        condition = f"item IN ({', '.join(map(str, only[1]))})"
    else:
        condition = f"lower(trim({cells[only[0]]})) IN {listed(only[1])}"
    selected = ", ".join(f'{value} AS "{alias}"' for alias, value in values.items())
    return f"(SELECT {selected} FROM {rows} WHERE {condition})"


def _spelling_of(layout: Layout, columns: Collection[tuple[str, CellType]], stated: Spelling) -> Spelling:
    rows = [row for _, row in islice(layout.rows(), _SAMPLE_ROWS) if len(row) == len(layout.names)]

    def cells(*kinds: CellType) -> set[str]:
        positions = [layout.position(name) for name, kind in columns if kind in kinds and layout.has(name)]
        return {row[position].strip() for row in rows for position in positions}

    if layout.delimiter is None:
        stated = stated.model_copy(update={"decimal": "point"})
    return stated.as_shown_by(cells("number", "reading"), cells("time"))


def _texts(database: "DuckDBPyConnection", layout: Layout, names: list[str]) -> str:
    """The file's cells as text, under the given names."""
    ((scratch,),) = database.execute("SELECT current_setting('temp_directory')").fetchall()
    file = f"{file_literal(layout.tidied(Path(scratch)))}, hive_partitioning = false"
    if layout.delimiter is None:
        return f"(SELECT COLUMNS(*)::VARCHAR FROM read_parquet({file}) AS stored({', '.join(names)}))"
    return f"""read_csv({file}, auto_detect = false, header = true, skip = {layout.lines_above},
        delim = {quoted(layout.delimiter)}, quote = '"', escape = '"',
        compression = '{"gzip" if is_gzip(layout.path) else "none"}',
        columns = {dict.fromkeys(names, "VARCHAR")})"""


def require_keys(database: "DuckDBPyConnection", table: str, path: Path, key: str, *filled: str) -> None:
    """Refuses a table in which a key repeats, or in which the key or one of the other columns is empty."""
    for column in (key, *filled):
        if empty := first_row(database, f'SELECT "{key}" FROM {table} WHERE "{column}" IS NULL'):
            row = "a row" if column == key else f"{key} {empty[0]}"
            raise FedsimError(f"{path}: {row} has no {column}. Fill it in or remove the row.")
    if twice := first_row(database, f'SELECT "{key}" FROM {table} GROUP BY ALL HAVING count(*) > 1'):
        raise FedsimError(f"{path}: {key} {twice[0]} has more than one row. Keep one.")


def first_row(database: "DuckDBPyConnection", query: str) -> tuple[Any, ...] | None:
    """An example for a message, the same one in every run."""
    return database.execute(f"FROM ({query}) ORDER BY ALL LIMIT 1").fetchone()
