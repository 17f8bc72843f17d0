"""Times each command and the Python interface, from empty caches, with the peak memory of all processes.

python benchmarks/commands.py            start-up, the default run, and each command on its result
python benchmarks/commands.py --scale    200 sites and 12 periods, with about 6,000 and 60,000 stays
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil


def measure(title: str, *arguments: object, status: int = 0) -> None:
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    while True:
        try:
            errors = process.communicate(timeout=1)[1]
            break
        except subprocess.TimeoutExpired:
            with contextlib.suppress(psutil.Error):
                # Proportional set size counts a library that several processes share once.
                members = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in members))
    if process.returncode != status:
        sys.exit(errors.decode())
    memory = f"{peak / 1e9:.1f} GB" if peak else ""
    print(f"| {title} | {time.perf_counter() - started:.2f} s | {memory} |", flush=True)


def fedsim(title: str, line: str, status: int = 0) -> None:
    measure(title, "-m", "fedsim", *line.split(), status=status)


def everyday() -> None:
    fedsim("`fedsim --help`", "--help")
    fedsim("A mistyped scenario key", "run mimic3_yearly --set models.prism.hiden=8", status=1)
    fedsim("The default run, the first time", "run mimic3_yearly --out run")
    fedsim("The default run, with data and kernels cached", "run mimic3_yearly --out again")
    measure(
        "`fedsim.run` on the finished folder", "-c", "import fedsim; fedsim.run('mimic3_yearly', out='run')"
    )
    fedsim("`fedsim report`", "report run")
    fedsim("`fedsim data inspect`, cached", "data inspect mimic3_yearly")
    fedsim("`fedsim data synth`, 5,400 patients", "data synth tables")
    fedsim(
        "`fedsim predict`, 6,000 stays",
        "predict run/arms/federated/seed-0/model --data tables --out risks.csv",
    )


def scale(arm: str) -> None:
    # Compiling would otherwise count against the smaller run alone.
    fedsim("Compiling the kernels", "run mimic3_yearly --arm federated --set training.rounds=1 --out warm")
    for patients in (5_400, 54_000):
        settings = (
            f"--set data.synthetic.patients={patients} --set data.sites.by=random --set data.sites.count=200"
        )
        settings += " --set seeds=[0]"
        line = f"run mimic3_yearly --arm {arm} {settings} --jobs {os.cpu_count()} --out run-{patients}"
        fedsim(f"`{arm}`, 200 sites, {patients:,} patients", line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", nargs="?", const="federated-replay", metavar="ARM")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["FEDSIM_CACHE"] = str(Path(scratch, "cache"))
        os.environ["NUMBA_CACHE_DIR"] = str(Path(scratch, "kernels"))
        if options.scale:
            scale(options.scale)
        else:
            everyday()


if __name__ == "__main__":
    main()
