"""Time and memory to prepare a large cohort in which every hourly cell is filled.

    python benchmarks/prepare_dense.py --stays 20000 --stays 200000

It writes made-up tables to a temporary folder: the stays, and 500 measurements for each in a long table.
Their rows are in no order of stay, which is the harder case.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import duckdb
from prepare import measure

HOURS, FEATURES = 50, 10
PREPARE = """
import json, sys
from fedsim.data.cache import prepared
from fedsim.data.cohort import open_cohort
from fedsim.study.registry import SOURCES
series = open_cohort(prepared(SOURCES.load("tables").model_validate(json.loads(sys.argv[1])))).samples.series
print(sum(int((part == part).sum()) for part in series))
"""


def write_tables(folder: Path, stays: int, suffix: str) -> dict:
    """Returns the data settings that read them."""
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false; SET preserve_insertion_order = false")
        visits = database.sql(
            f"SELECT range AS id, range % 4 AS site, hash(id) % 2 AS died FROM range({stays})"
        )
        visits.write_csv(str(folder / "stays.csv"))
        rows = database.sql(f"""
            SELECT range * 7919 % {stays} AS id, 'f' || range // {stays} % {FEATURES} AS name,
                range // {stays * FEATURES} + 0.5 AS hour, hash(range) % 2000 / 10 AS value
            FROM range({stays * HOURS * FEATURES})""")
        getattr(rows, f"write_{suffix}")(str(folder / f"measurements.{suffix}"))
    return {
        "source": "tables",
        "path": str(folder),
        "file": "stays.csv",
        "patient": "id",
        "label": "died",
        "hours": HOURS,
        "sites": {"by": "site"},
        "measurements": {"file": f"measurements.{suffix}", "name": "name", "value": "value", "hour": "hour"},
        "features": [f"f{index}" for index in range(FEATURES)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--stays", type=int, action="append", required=True)
    parser.add_argument("--format", choices=["csv", "parquet"], default="csv")
    arguments = parser.parse_args()
    for stays in arguments.stays:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
            settings = write_tables(Path(folder), stays, arguments.format)
            found = measure(sys.executable, "-c", PREPARE, json.dumps(settings), cache=Path(cache))
        print(
            f"{stays:,} stays, {found['count']:,} filled cells: {found['seconds']} s, "
            f"{found['cpu_seconds']} CPU s, {found['peak_mb']:,} MB at the peak",
            flush=True,
        )


if __name__ == "__main__":
    main()
