"""Prepared cohorts, kept under a key of the input files, the settings and the code that reads them."""

import functools
import hashlib
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fedsim.core.errors import FedsimError
from fedsim.core.storage import new_folder
from fedsim.data.source import Source

_CONTENTS_FILE = "contents.json"


def cache_root() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("FEDSIM_CACHE") or user_cache / "fedsim").expanduser().resolve()


@functools.cache
def _code_digest() -> str:
    return hashlib.sha256(
        b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))
    ).hexdigest()


def cached(kind: str, key: object, write: Callable[[Path], object]) -> Path:
    """A folder that `write` has filled: anew if the cache lacks it, or if its files have changed since."""
    digest = hashlib.sha256(json.dumps([_code_digest(), key]).encode()).hexdigest()
    entry = cache_root() / kind / digest[:24]
    if entry.is_dir():
        with suppress(FileNotFoundError):
            if (entry / _CONTENTS_FILE).read_bytes() == _contents(entry):
                return entry
        shutil.rmtree(entry, ignore_errors=True)
    with new_folder(entry) as folder:
        write(folder)
        (folder / _CONTENTS_FILE).write_bytes(_contents(folder))
    return entry


def prepared(source: Source) -> Path:
    """The folder of a source's cohort, which is prepared first if the cache lacks it."""
    source = source.located()
    stamps = [(str(path), *_stamp(path.stat())) for path in source.files()]
    if source.path and not source.picks_its_files and (cache_root() / "cohorts").is_relative_to(source.path):
        raise FedsimError(
            f"The cache {cache_root()} lies in the data folder. Set FEDSIM_CACHE to a folder outside it."
        )

    def write(folder: Path) -> None:
        from fedsim.data.cohort.prepare import prepare  # a cached cohort need not wait for DuckDB

        prepare(source).save(folder)

    return cached("cohorts", [source.model_dump_json(), stamps], write)


def _contents(folder: Path) -> bytes:
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != _CONTENTS_FILE)
    listed = [
        (str(path.relative_to(folder)), path.stat().st_size, int(path.stat().st_mtime)) for path in files
    ]
    return json.dumps(listed).encode()


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    # The change time also catches an edit that keeps the size and restores the modification time.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
