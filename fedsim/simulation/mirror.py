"""Keeps a job's folder on a cluster node in step with the output folder, since the two share no disk."""

import time
from collections.abc import Callable, Collection
from pathlib import Path

from fedsim.core.storage import write_file

Files = dict[str, bytes]

_SECONDS_BETWEEN_COPIES = 2.0


def _versions(folder: Path) -> dict[str, tuple[int, int]]:
    """Oldest first. Copying in that order keeps each checkpoint behind the state that it relies on."""
    stats = {str(path.relative_to(folder)): path.stat() for path in folder.rglob("*") if path.is_file()}
    # Files are replaced, not rewritten, so the inode tells versions apart within one tick of the clock.
    versions = {name: (stat.st_mtime_ns, stat.st_ino) for name, stat in stats.items()}
    return dict(sorted(versions.items(), key=lambda item: item[1]))


def read_files(folder: Path) -> Files:
    return {name: (folder / name).read_bytes() for name in _versions(folder)}


def write_files(folder: Path, files: Files, removed: Collection[str] = ()) -> None:
    for name, content in files.items():
        write_file(folder / name, content)
    for name in removed:
        (folder / name).unlink(missing_ok=True)


class Archive:
    """The output folder, as an actor on the machine that holds it."""

    read = staticmethod(read_files)
    write = staticmethod(write_files)


class Mirror:
    def __init__(self, folder: Path, send: Callable[[Files, list[str]], object]) -> None:
        self._folder, self._send = folder, send
        self._sent, self._sent_at = _versions(folder), time.monotonic()

    def copy(self) -> None:
        versions = _versions(self._folder)
        changed = [name for name, version in versions.items() if self._sent.get(name) != version]
        removed = [name for name in self._sent if name not in versions]
        self._send({name: (self._folder / name).read_bytes() for name in changed}, removed)
        self._sent, self._sent_at = versions, time.monotonic()

    def copy_now_and_then(self) -> None:
        """Call this between messages, when no file is being written."""
        if time.monotonic() - self._sent_at > _SECONDS_BETWEEN_COPIES:
            self.copy()
