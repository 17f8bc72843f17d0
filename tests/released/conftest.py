"""What users stored and wrote with the first release, commit e945d57, must keep working.

These tests use fedsim only as its docs describe it. make_stored.py says what the archive holds.
"""

import shlex
import sys
import tarfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from fedsim.cli import main


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """Each test works in its own copy of the archive."""
    with tarfile.open(Path(__file__).with_name("stored.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    sys.modules.pop("my_model", None)
    yield
    sys.modules.pop("my_model", None)


@pytest.fixture
def shell():
    """Runs a line that starts with `fedsim` in this process, and returns what it printed."""

    def run(line, status=0):
        result = CliRunner().invoke(main, shlex.split(line, comments=True)[1:], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run
