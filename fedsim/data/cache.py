"""Prepared cohorts, kept under a key of the input files, the settings and the code that reads them."""

import functools
import hashlib
import json
import os
from pathlib import Path

from fedsim.core.errors import FedsimError
from fedsim.core.storage import new_folder
from fedsim.data.source import Source


def cache_root() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("FEDSIM_CACHE") or user_cache / "fedsim").expanduser().resolve()


@functools.cache
def _code_digest() -> str:
    return hashlib.sha256(
        b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))
    ).hexdigest()


def cache_entry(kind: str, *key: object) -> Path:
    digest = hashlib.sha256(json.dumps([_code_digest(), *key]).encode()).hexdigest()
    return cache_root() / kind / digest[:24]


def prepared(source: Source) -> Path:
    """The folder of a source's cohort, which is prepared first if the cache lacks it."""
    source = source.located()
    stamps = [(str(path), *_stamp(path.stat())) for path in source.files()]
    entry = cache_entry("cohorts", source.model_dump_json(), stamps)
    if source.path is not None and entry.is_relative_to(source.path):
        raise FedsimError(
            f"The cache {cache_root()} lies in the data folder. Set FEDSIM_CACHE to a folder outside it."
        )
    if not entry.is_dir():
        from fedsim.data.cohort.prepare import prepare  # a cached cohort need not wait for DuckDB

        cohort = prepare(source)
        with new_folder(entry) as folder:
            cohort.save(folder)
    return entry


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    # The change time also catches an edit that keeps the size and restores the modification time.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
