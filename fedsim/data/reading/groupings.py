"""Sites and periods by a column that a reader does not otherwise use."""

from pathlib import Path
from typing import TYPE_CHECKING

from fedsim.core.errors import FedsimError
from fedsim.core.settings import find_spelling
from fedsim.data.reading.cells import as_code
from fedsim.data.reading.header import read_layout
from fedsim.data.reading.tables import first_row, scan
from fedsim.data.source import RANDOM, Grouping, Source

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# MIMIC and data derived from it move each patient's dates to somewhere after this year.
LAST_TRUE_YEAR = 2099
CALENDAR = {
    "year": "strftime({0}, '%Y')",
    "quarter": "strftime({0}, '%Y') || '-Q' || quarter({0})",
    "month": "strftime({0}, '%Y-%m')",
}


def with_named_columns(
    database: "DuckDBPyConnection",
    source: Source,
    own: dict[str, Grouping],
    keys: dict[Path, tuple[str, str]],
) -> dict[str, Grouping]:
    """Adds to `stays` each column that the scenario groups by, from the first of the tables that has it.

    `keys` gives each table's key, as `stays` and as the file name it.
    """
    groupings = dict(own)
    for name in source.named_groupings:
        path = next((path for path, (_, key) in keys.items() if read_layout(path, [key]).has(name)), None)
        if find_spelling(name, [*groupings, RANDOM]) or path is None:
            continue
        column, (key, stored_key) = f"group_{len(groupings)}", keys[path]
        values = scan(database, path, {key: (stored_key, "integer"), column: (name, "text")}, source.spelling)
        database.execute(f"""CREATE OR REPLACE TABLE stays AS
            SELECT stays.*, coalesce({as_code(column)}, 'unknown') AS {column}
            FROM stays LEFT JOIN {values} USING ({key})""")
        groupings[name] = Grouping(f"the column {name} of {path.name}", column=column)
    return groupings


def require_calendar_time(database: "DuckDBPyConnection", path: Path, dates: str) -> None:
    """Refuses to make periods of shifted dates. `dates` is a query for one column."""
    if shifted := first_row(database, f"FROM ({dates}) AS dates(day) WHERE year(day) > {LAST_TRUE_YEAR}"):
        raise FedsimError(
            f"{path} has the date {shifted[0]}. Shifted dates are not calendar time: "
            "take periods from a column that holds the true ones."
        )
