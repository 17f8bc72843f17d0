"""Times the way from raw files to a prepared cohort. Each step runs in a new process, start-up included.

    python benchmarks/prepare.py --challenge2012 FOLDER
    python benchmarks/prepare.py --rows 30000000 --rows 10000000

--rows writes made-up MIMIC-III tables, always of the same patients, to a temporary folder (100 bytes a row).
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PREPARE = """
import json, sys
from fedsim.data.cache import prepared
from fedsim.data.cohort import open_cohort
from fedsim.study.registry import SOURCES
settings = {"source": sys.argv[1], "path": sys.argv[2]}
print(len(open_cohort(prepared(SOURCES.load(sys.argv[1]).model_validate(settings))).stays))
"""
# The least that any reader must do: find the rows of the wanted items. It parses no other column.
BARE_FILTER = """
import sys, duckdb
columns = {name: "VARCHAR" for name in open(sys.argv[1]).readline().strip().split(",")} | {"ITEMID": "INT"}
duckdb.execute("SET enable_progress_bar = false")
print(duckdb.execute(f'''SELECT count(*) FROM read_csv(?, header = true, auto_detect = false, quote = '"',
    columns = {columns}) WHERE ITEMID IN ({sys.argv[2]})''', [sys.argv[1]]).fetchone()[0])
"""


def measure(*command: object, cache: Path | None = None, cwd: Path | None = None) -> dict:
    environment = os.environ | ({"FEDSIM_CACHE": str(cache)} if cache else {})
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), env=environment, cwd=cwd, stdout=subprocess.PIPE)
    output = process.stdout.read().decode().split()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This step failed: {command}")
    return {
        "seconds": round(time.perf_counter() - started, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak_mb": usage.ru_maxrss // (1024**2 if sys.platform == "darwin" else 1024),
        "count": int(output[-1]) if output and output[-1].isdigit() else None,
    }


def first_and_second_run(source: str, folder: Path) -> dict:
    with tempfile.TemporaryDirectory() as cache:
        runs = ("first run", "second run")
        return {
            run: measure(sys.executable, "-c", PREPARE, source, folder, cache=Path(cache)) for run in runs
        }


def write_mimic3(folder: Path, rows: int, patients: int) -> None:
    # In another process, since a child's peak memory starts from its parent's.
    measure(sys.executable, Path(__file__).with_name("prepare_tables.py"), folder, rows, patients)


def chartevents(rows: int, patients: int) -> dict:
    from fedsim.data.sources.mimic_items import VARIABLES, item_ids

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "mimic3")
        write_mimic3(folder, rows, patients)
        items = ",".join(map(str, item_ids(VARIABLES)))
        bare = measure(sys.executable, "-c", BARE_FILTER, folder / "CHARTEVENTS.csv", items)
        return {"bare DuckDB filter": bare, **first_and_second_run("mimic3", folder)}


def show(results: dict, as_json: bool) -> None:
    if as_json:
        print(json.dumps(results, indent=2))
        return
    print(f"{'':24}{'seconds':>9}{'CPU s':>9}{'peak MB':>9}{'count':>12}")
    for title, steps in results.items():
        print(title)
        for step, cost in steps.items():
            count = "" if cost["count"] is None else f"{cost['count']:,}"
            print(
                f"  {step:22}{cost['seconds']:9.2f}{cost['cpu_seconds']:9.2f}{cost['peak_mb']:9}{count:>12}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--challenge2012", type=Path, metavar="FOLDER")
    parser.add_argument("--rows", type=int, action="append", default=[], help="of CHARTEVENTS; repeatable")
    parser.add_argument("--patients", type=int, default=5_400)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not options.challenge2012 and not options.rows:
        parser.error("give --challenge2012 or --rows")
    results = {}
    if options.challenge2012:
        results["Challenge 2012"] = first_and_second_run("challenge2012", options.challenge2012.resolve())
    for rows in options.rows:
        results[f"CHARTEVENTS of {rows:,} rows"] = chartevents(rows, options.patients)
    show(results, options.json)


if __name__ == "__main__":
    main()
