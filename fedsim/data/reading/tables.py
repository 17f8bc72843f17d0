"""Tables as DuckDB queries, with the dialect and the types stated rather than guessed."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedsim.core.errors import FedsimError
from fedsim.data.reading.cells import CellType, Convention, Spelling, listed, quoted, typed
from fedsim.data.reading.conventions import conventions
from fedsim.data.reading.header import Layout, is_gzip, read_layout
from fedsim.data.reading.integrity import verify_text
from fedsim.data.reading.session import current_session

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

# By the name to use in queries: a type, or the name in the file and a type.
Columns = Mapping[str, CellType | tuple[str, CellType]]
Only = tuple[str, Collection[int] | Collection[str]]

# How much of a file shows its way of writing numbers and dates.
_SAMPLE_ROWS = 2_000
_SAMPLE_CELLS = 500_000
_UNITS_IN_AN_HOUR = {"s": 3_600, "ms": 3_600 * 10**3, "us": 3_600 * 10**6, "ns": 3_600 * 10**9}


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
    only: Only | None = None,
    optional: Collection[str] = (),
) -> str:
    """A subquery for some columns of a file, without its blank rows.

    `only` names a column and the numbers or lower-case texts that it must hold; other rows are passed over
    before they are parsed. An `optional` column that the file lacks is NULL.
    """
    layout = read_layout(path, [name for name, _ in _named(columns).values()])
    return (
        f"(SELECT * EXCLUDE (file) FROM {scan_files(database, [layout], columns, spelling, only, optional)})"
    )


def scan_files(
    database: "DuckDBPyConnection",
    layouts: Sequence[Layout],
    columns: Columns,
    spelling: Spelling,
    only: Only | None = None,
    optional: Collection[str] = (),
    numbered: bool = False,
) -> str:
    """As `scan`, for several files. Each row has its `file`, and if `numbered` its `row` there."""
    wanted = _named(columns)
    place = "file, row" if numbered else "file"
    alike: dict[tuple[Convention, ...], list[str]] = {}  # hundreds of files then share a few expressions
    for layout in layouts:
        layout.require([name for alias, (name, _) in wanted.items() if alias not in optional])
        current_session().layouts[str(layout.path)] = layout
        rows = _SAMPLE_ROWS if only else max(_SAMPLE_ROWS, _SAMPLE_CELLS // len(layout.names))
        cells = [
            f"{f'c{layout.position(name)}' if layout.has(name) else 'NULL::VARCHAR'} AS cell_{index}"
            for index, (name, _) in enumerate(wanted.values())
        ]
        cells += [f"{quoted(layout.path)} AS file", *(["row_number() OVER () AS row"] if numbered else [])]
        every_cell = [f"c{index}" for index in range(len(layout.names))]
        filled = "true" if only else f"trim(concat({', '.join(every_cell)})) <> ''"
        alike.setdefault(tuple(conventions(layout, wanted.values(), spelling, rows)), []).append(
            f"SELECT {', '.join(cells)} FROM {_texts(database, layout, every_cell)} WHERE {filled}"
        )
    queries = []
    for shared, files in alike.items():
        texts, condition = f"({' UNION ALL '.join(files)})", "true"
        values = {
            alias: typed(f"cell_{index}", kind, shared[index], name)
            for index, (alias, (name, kind)) in enumerate(wanted.items())
        }
        if only and wanted[only[0]][1] == "integer":
            item = values[only[0]]
            if layouts[0].delimiter == ",":  # this runs on every row of the largest files
                item = f"coalesce(try_cast(cell_{list(wanted).index(only[0])} AS BIGINT), {item})"
            texts, values[only[0]] = f"(SELECT *, {item} AS item FROM {texts})", "item"
            condition = f"item IN ({', '.join(map(str, only[1]))})"
        elif only:
            condition = f"lower(trim(cell_{list(wanted).index(only[0])})) IN {listed(only[1])}"
        selected = ", ".join(f'{value} AS "{alias}"' for alias, value in values.items())
        queries.append(f"SELECT {selected}, {place} FROM {texts} WHERE {condition}")
    return f"({' UNION ALL '.join(queries)})"


def _named(columns: Columns) -> dict[str, tuple[str, CellType]]:
    return {alias: (alias, kind) if isinstance(kind, str) else kind for alias, kind in columns.items()}


def _texts(database: "DuckDBPyConnection", layout: Layout, names: list[str]) -> str:
    """The file's cells as text, under the given names."""
    if layout.grid is not None:
        import pyarrow as pa

        rows, view = layout.grid[layout.lines_before_rows :], f"sheet_{id(layout)}"
        columns = [pa.array([row[index] or None for row in rows], pa.string()) for index in range(len(names))]
        database.register(view, pa.table(columns, names))
        return view
    if layout.delimiter is None:
        texts = ", ".join(map(_stored_as_text, names, layout.types))
        file = f"read_parquet({file_literal(layout.path)}, hive_partitioning = false)"
        return f"(SELECT {texts} FROM {file} AS stored({', '.join(names)}))"
    ((scratch,),) = database.execute("SELECT current_setting('temp_directory')").fetchall()
    path, session = layout.tidied(Path(scratch)), current_session()
    if str(path) not in session.checks:
        session.checks[str(path)] = session.checker.submit(verify_text, layout, path, session.ended)
    return f"""read_csv({file_literal(path)}, hive_partitioning = false, auto_detect = false,
        header = {layout.has_header}, skip = {layout.lines_above},
        delim = {quoted(layout.delimiter)}, quote = '"', escape = '"',
        compression = '{"gzip" if is_gzip(path) and path == layout.path else "none"}',
        columns = {dict.fromkeys(names, "VARCHAR")})"""


def _stored_as_text(name: str, stored: "pa.DataType") -> str:
    """A Parquet column, written so that its type leaves no trace."""
    text = f"{name}::VARCHAR"
    if duration := re.fullmatch(r"duration\[(\w+)\]", str(stored)):  # DuckDB sees a bare count of its unit
        text = f"({name} / {_UNITS_IN_AN_HOUR[duration[1]]})::VARCHAR"
    elif str(stored).startswith("decimal") and stored.scale > 0:
        text = f"rtrim(rtrim({text}, '0'), '.')"
    return f"{text} AS {name}"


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
