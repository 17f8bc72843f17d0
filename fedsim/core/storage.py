"""Files and folders that are whole or absent, however a process ends, and by default their owner's alone."""

import json
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from fedsim.core.arrays import Arrays
from fedsim.core.errors import FedsimError
from fedsim.core.signals import unwinding_on_signals

PARTIAL_SUFFIX = ".partial"
_OWNER_ONLY = 0o600


def open_private(path: Path) -> TextIOWrapper:
    """For appending to a log that its owner alone can read."""
    path.touch(mode=_OWNER_ONLY)
    path.chmod(_OWNER_ONLY)
    return path.open("a", encoding="utf-8")


class PrivateLog(logging.Handler):
    """A traceback can quote a patient's record. The file appears with its first line."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path.absolute()

    def emit(self, record: logging.LogRecord) -> None:
        # On a full disk, the failure to report is the one that was being logged.
        with suppress(OSError), open_private(self._path) as file:
            file.write(f"{self.format(record)}\n")


def write_file(path: Path, content: bytes, *, shared: bool = False) -> None:
    """Only a file that holds nothing about single patients may be `shared`, as the umask allows."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        partial.unlink(missing_ok=True)
        partial.touch(mode=0o666 if shared else _OWNER_ONLY)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None  # a full disk names no file


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A scratch folder, readable by its owner only, that becomes `path` when the block ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        unwinding_on_signals(),
        tempfile.TemporaryDirectory(PARTIAL_SUFFIX, f".{path.name:.40}.", path.parent) as partial,
    ):
        yield Path(partial)
        for file in filter(Path.is_file, Path(partial).rglob("*")):  # so that a copy is private too
            file.chmod(_OWNER_ONLY)
        try:
            Path(partial).rename(path)
        except OSError:
            if not path.is_dir():  # otherwise another process made the same folder first
                raise


def keep_latest(folder: Path, count: int) -> None:
    for path in sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime_ns)[:-count]:
        path.unlink()


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_file(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode(), shared=True)


def read_json(path: Path, format_version: int, oldest: int | None = None) -> dict[str, Any]:
    """A stored JSON object, refused unless it has this format version, or one from `oldest` up to it."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        found = content["format_version"]
    except (ValueError, KeyError, TypeError):
        raise FedsimError(f"{path} is damaged or was not written by fedsim. Use another folder.") from None
    if found not in range(oldest or format_version, format_version + 1):
        raise FedsimError(
            f"{path} has format {found}, and this fedsim reads {format_version}. Upgrade fedsim."
        )
    return content


def pack_arrays(arrays: Arrays) -> bytes:
    # safetensors writes an array's memory as it lies, so a transposed view must be copied first.
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def unpack_arrays(content: bytes) -> Arrays:
    return dict(sorted(safetensors.numpy.load(content).items()))


def write_arrays(path: Path, arrays: Arrays, *, shared: bool = False) -> None:
    write_file(path, pack_arrays(arrays), shared=shared)


def read_arrays(path: Path) -> Arrays:
    return unpack_arrays(path.read_bytes())


def is_damaged(path: Path) -> bool:
    """Whether a file of arrays is there but cut short, as after a power cut or a broken copy."""
    try:
        with safetensors.safe_open(path, "numpy"):
            return False
    except FileNotFoundError:
        return False
    except safetensors.SafetensorError:
        return True
