"""The CPU time that statistics and report add to the default run: python benchmarks/report_cost.py"""

import tempfile
import time
from collections import Counter

import fedsim
from fedsim.report import page
from fedsim.server import app, scoring
from fedsim.simulation import runner

PARTS = {
    "calibration and thresholds": [(scoring, "_calibrate")],
    "explanation": [(scoring, "_explanation"), (app, "write_explanation")],
    "tables and intervals": [(app, "write_scores"), (runner, "write_tables")],
    "report": [(page, "write_report")],
}
spent = Counter()


def timed(part, function):
    def call(*arguments):
        started = time.process_time()
        result = function(*arguments)
        spent[part] += time.process_time() - started
        return result

    return call


if __name__ == "__main__":
    for part, places in PARTS.items():
        for module, name in places:
            setattr(module, name, timed(part, getattr(module, name)))
    with tempfile.TemporaryDirectory() as out:
        results = fedsim.run("mimic3_yearly", out=out, overrides={"seeds": [0]}, jobs=1, quiet=True)
        whole = time.process_time()
        page.write_report(results.folder)
    for part, seconds in spent.items():
        print(f"{seconds:6.2f} s  {part}")
    print(f"{spent.total():6.2f} s  of {whole:.1f} s, or {spent.total() / (whole - spent.total()):.1%} more")
