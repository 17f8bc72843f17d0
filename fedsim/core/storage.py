"""Files and folders that are either whole or absent, however a process ends."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from fedsim.core.arrays import Arrays
from fedsim.core.errors import FedsimError

PARTIAL_SUFFIX = ".partial"


def write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    partial.write_bytes(content)
    partial.replace(path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A scratch folder, readable by its owner only, that becomes `path` when the block ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(prefix=f".{path.name}.", suffix=PARTIAL_SUFFIX, dir=path.parent))
    try:
        yield partial
        try:
            partial.rename(path)
        except OSError:
            if not path.is_dir():  # otherwise another process made the same folder first
                raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_file(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


def read_json(path: Path, format_version: int) -> dict[str, Any]:
    """A stored JSON object, refused if it has another format version."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        found = content["format_version"]
    except (ValueError, KeyError, TypeError):
        raise FedsimError(f"{path} is damaged or was not written by fedsim. Use another folder.") from None
    if found != format_version:
        raise FedsimError(
            f"{path} has format {found}, and this fedsim reads {format_version}. Upgrade fedsim."
        )
    return content


def pack_arrays(arrays: Arrays) -> bytes:
    # safetensors writes an array's memory as it lies, so a transposed view must be copied first.
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def unpack_arrays(content: bytes) -> Arrays:
    return dict(sorted(safetensors.numpy.load(content).items()))


def write_arrays(path: Path, arrays: Arrays) -> None:
    write_file(path, pack_arrays(arrays))


def read_arrays(path: Path) -> Arrays:
    return unpack_arrays(path.read_bytes())
