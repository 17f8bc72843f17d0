"""Reading this package's stored records, and claiming its folders."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from pydantic import ValidationError

from fedsim.core.errors import FedsimError
from fedsim.core.settings import Settings
from fedsim.core.storage import read_json, write_json

# Of the kits, the shards, and the records that a site or the coordinator keeps of a study.
FORMAT_VERSION = 1

Stored = TypeVar("Stored", bound=Settings)


def store(path: Path, record: Settings) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, **record.model_dump(mode="json")})


def restore(path: Path, kind: type[Stored]) -> Stored:
    content = read_json(path, FORMAT_VERSION)
    del content["format_version"]
    try:
        return kind.model_validate(content)
    except ValidationError:
        raise FedsimError(f"{path} is damaged. Restore it from a copy.") from None


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))):
        raise FedsimError(f"{folder} already holds something. Name a new or empty folder.")


@contextmanager
def locked(folder: Path, complaint: str, wait_seconds: float = 0) -> Iterator[None]:
    try:
        lock = FileLock(folder / ".lock").acquire(wait_seconds)
    except Timeout:
        raise FedsimError(complaint) from None
    with lock:
        yield
