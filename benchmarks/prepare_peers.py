"""Times fedsim beside PyHealth and mimic3-benchmarks, on the same made-up MIMIC-III tables.

    python benchmarks/prepare_peers.py --pyhealth PYTHON --mimic3-benchmarks CHECKOUT PYTHON

Each peer runs in its own environment, given by its Python. Both do less than fedsim: PyHealth only loads the
tables into its event store, and mimic3-benchmarks stops at per-stay files that are not yet in hourly steps.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from prepare import PREPARE, measure, show, write_mimic3

# PyHealth's MIMIC-III configuration has no CHARTEVENTS, so the tables are described here.
PYHEALTH = """
import os, pathlib, sys, yaml
from pyhealth.datasets import BaseDataset

def table(name, timestamp, *attributes):
    return dict(file_path=name + ".csv", patient_id="subject_id", timestamp=timestamp, attributes=attributes)

if __name__ == "__main__":
    measurement = "charttime", "hadm_id", "itemid", "value", "valuenum"
    tables = {
        "patients": table("PATIENTS", None, "gender", "dob", "dod"),
        "admissions": table("ADMISSIONS", "admittime", "hadm_id", "dischtime", "deathtime"),
        "icustays": table("ICUSTAYS", "intime", "icustay_id", "first_careunit", "outtime"),
        "chartevents": table("CHARTEVENTS", *measurement, "icustay_id", "error"),
        "labevents": table("LABEVENTS", *measurement),
    }
    pathlib.Path("tables.yaml").write_text(yaml.safe_dump({"version": "1.4", "tables": tables}))
    data = BaseDataset(sys.argv[1], list(tables), "mimic3", "tables.yaml", "cache", os.cpu_count())
    print(data.global_event_df.select("patient_id").count().collect().item())
"""


def pyhealth(python: str, tables: Path, work: Path) -> dict:
    (work / "load.py").write_text(PYHEALTH)
    return measure(python, "load.py", tables, cwd=work)


def mimic3_benchmarks(checkout: str, python: str, tables: Path, work: Path) -> dict:
    root = work / "subjects"
    steps = {
        "extract_subjects": [tables, root, "--event_tables", "CHARTEVENTS", "LABEVENTS"],
        "validate_events": [root],
        "extract_episodes_from_subjects": [root],
    }
    costs = [
        measure(python, "-m", f"mimic3benchmark.scripts.{step}", *arguments, cwd=Path(checkout))
        for step, arguments in steps.items()
    ]
    totals = {name: sum(cost[name] for cost in costs) for name in ("seconds", "cpu_seconds")}
    episodes = len(list(root.glob("*/episode*_timeseries.csv")))
    return totals | {"peak_mb": max(cost["peak_mb"] for cost in costs), "count": episodes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pyhealth", metavar="PYTHON")
    parser.add_argument("--mimic3-benchmarks", nargs=2, metavar=("CHECKOUT", "PYTHON"))
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--patients", type=int, default=540)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work, tables = Path(scratch), Path(scratch, "mimic3")
        write_mimic3(tables, options.rows, options.patients)
        costs = {"fedsim": measure(sys.executable, "-c", PREPARE, "mimic3", tables, cache=work / "fedsim")}
        if options.pyhealth:
            costs["PyHealth"] = pyhealth(options.pyhealth, tables, work)
        if options.mimic3_benchmarks:
            costs["mimic3-benchmarks"] = mimic3_benchmarks(*options.mimic3_benchmarks, tables, work)
    show({f"CHARTEVENTS of {options.rows:,} rows": costs}, options.json)


if __name__ == "__main__":
    main()
