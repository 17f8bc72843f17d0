"""A Ray cluster that the user has started: joining it, and working on nodes that share no disk."""

import logging
import socket
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from fedsim.core.errors import FedsimError
from fedsim.core.offline import silence_flower, silence_ray
from fedsim.core.storage import write_file

Files = dict[str, bytes]

_CONNECT_SECONDS = 5
_SECONDS_BETWEEN_COPIES = 2.0


def already_joined() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def joined(address: str) -> Iterator[None]:
    """A Ray that the caller has already joined is used as it is, and left running."""
    silence_flower()
    silence_ray(loopback_only=_reach(address))
    import ray  # only now, since it reads the switches above on import

    if ray.is_initialized():
        yield
        return
    try:
        _join(address)
        yield
    finally:
        ray.shutdown()


def _reach(address: str) -> bool:
    """Whether the cluster is on loopback. Fails at once where Ray would retry for minutes."""
    if address == "auto":
        return False
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.hostname is None or parts.port is None:
            raise ValueError("write it as HOST:PORT")
        with socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS) as connection:
            return bool(connection.getpeername()[0].startswith(("127.", "::1")))
    except (OSError, ValueError) as error:
        raise FedsimError(
            f"--ray-address {address}: no cluster answers ({error}). Check the address."
        ) from None


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise FedsimError(
            f"--ray-address {address}: {str(error).splitlines()[0]} Run fedsim on one of the cluster's nodes."
        ) from None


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


class OutputDisk:
    """The output folder, as an actor on the machine that holds it."""

    read = staticmethod(read_files)
    write = staticmethod(write_files)


class Mirror:
    """Keeps a job's folder on a node in step with the output folder."""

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
