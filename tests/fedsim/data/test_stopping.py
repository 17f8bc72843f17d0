"""A preparation that is stopped in the middle of a query."""

import os
import signal
import subprocess
import sys

import pytest

PROGRAM = """
import os, sys, threading
from pathlib import Path
from fedsim.data.cache import prepared
from fedsim.data.source import Source

class Endless(Source):
    def files(self):
        return []

    def read(self, database, labelled):
        ((scratch,),) = database.sql("SELECT current_setting('temp_directory')").fetchall()
        Path(scratch, "patients.csv").write_text("private")
        threading.Timer(0.2, os.kill, [os.getpid(), int(sys.argv[1])]).start()
        database.execute("SELECT sum(hash(range)) FROM range(10_000_000_000_000)")

try:
    prepared(Endless(source="endless"))
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_it_ends_as_told_and_leaves_no_file(tmp_path, stop, status):
    ended = subprocess.run(
        [sys.executable, "-c", PROGRAM, str(stop.value)],
        env=os.environ | {"TMPDIR": str(tmp_path), "FEDSIM_CACHE": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        capture_output=True,
        timeout=60,
    )
    assert (ended.returncode, ended.stderr) == (status, b"")
    assert list(tmp_path.rglob("*")) == [tmp_path / "cohorts"]
