"""Outlives a run to end its Ray processes and remove their folder: after kill -9, Ray's agents would stay.

It waits until its input closes, which happens however the run ends. The run's processes are those that
have its private folder as their home.
"""

import contextlib
import shutil
import sys

import psutil


def _processes_at_home(home: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("HOME") == home:
                found.append(process)
    return found


def sweep(home: str) -> None:
    while processes := _processes_at_home(home):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    sweep(sys.argv[1])
