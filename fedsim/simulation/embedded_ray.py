"""A run's own Ray. It starts in the background, listens on loopback alone, and contacts no other host.

Ray runs in a process with a private home folder. A second process waits for the run to end, however it
does, and then cleans up: after kill -9, Ray's agents would stay. Both run this file as a script.
"""

import logging
import os
import secrets
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import psutil

from fedsim.core.offline import silence_flower, silence_ray

_LONGEST_TEMPORARY_PATH = 20  # Ray's sockets lie below it, and a socket's whole path is limited to 103 bytes
_OBJECT_STORE_BYTES = 100 * 2**20  # jobs map their data from disk, so little passes through it
_SECONDS_BETWEEN_LOOKS = 0.05


@dataclass(frozen=True)
class EmbeddedRay:
    home: Path
    head: subprocess.Popen[bytes]
    cleanup: ExitStack

    def connect(self, give_up: Event) -> bool:
        """Waits until Ray is up, and returns whether it is."""
        try:
            while not (self.home / "address").exists():
                if self.head.poll() is not None:
                    raise ConnectionError((self.home / "errors").read_text().strip().rpartition("\n")[2])
                if give_up.wait(_SECONDS_BETWEEN_LOOKS):
                    return False
            self._join()
        except (ConnectionError, RuntimeError) as error:
            warnings.warn(f"Ray did not start, so the jobs run one by one. {error}", stacklevel=1)
            return False
        return True

    def _join(self) -> None:
        from unittest import mock

        import ray
        from ray._private import ray_constants

        _reread_token()
        self.cleanup.callback(ray.shutdown)
        # The constant is patched for a caller who imported Ray before the switch was set.
        with mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
            ray.init((self.home / "address").read_text(), logging_level=logging.ERROR, log_to_driver=False)


@contextmanager
def embedded_ray(workers: int) -> Iterator[EmbeddedRay]:
    """Returns at once, and can end at any time, so that a short run never waits for Ray."""
    silence_flower()
    silence_ray(loopback_only=True)
    switches = {
        "RAY_AUTH_MODE": "token",  # other users of the machine can reach loopback
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    }
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_TEMPORARY_PATH else "/tmp"
    home = Path(tempfile.mkdtemp(prefix="fedsim-", dir=parent))
    with ExitStack() as stack:
        stack.callback(_reread_token)
        stack.enter_context(_environment(switches))
        cleaner = subprocess.Popen(_script("clean-up", home), stdin=subprocess.PIPE, start_new_session=True)
        stack.enter_context(cleaner)
        head = stack.enter_context(_start_head(home, workers))
        stack.callback(head.kill)
        yield EmbeddedRay(home, head, stack)


def _script(role: str, argument: object) -> list[str]:
    return [sys.executable, "-P", __file__, role, str(argument)]


def _start_head(home: Path, workers: int) -> subprocess.Popen[bytes]:
    # Without this file in its home, Ray asks the clouds' metadata addresses where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {
        "XDG_CACHE_HOME": str(Path("~/.cache").expanduser()),
        **os.environ,
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "SPT_NOENV": "1",  # or renaming a process erases its environment, by which `_clean_up` knows it
    }
    with (home / "errors").open("w") as errors:
        command = _script("head", workers)
        return subprocess.Popen(
            command, env=environment, stdout=errors, stderr=errors, start_new_session=True
        )


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    """Restores only these variables. Others that are set meanwhile, such as Flower's switches, stay."""
    earlier = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(earlier)


def _reread_token() -> None:
    """Ray keeps its first reading for the life of the process, and each run has its own token."""
    if core := sys.modules.get("ray._raylet"):
        core.Config.initialize("")
        core.AuthenticationTokenLoader.instance().reset_cache()


def _run_head(home: Path, workers: int) -> None:
    import ray

    ray.init(
        "local",
        num_cpus=workers,
        object_store_memory=_OBJECT_STORE_BYTES,
        include_dashboard=False,
        _temp_dir=str(home),
    )
    (home / "address.partial").write_text(ray.get_runtime_context().gcs_address)
    (home / "address.partial").rename(home / "address")
    signal.pause()


def _clean_up(home: str) -> None:
    """Once its input closes, ends the processes that have this home, and removes it."""
    sys.stdin.read()
    while processes := _processes_at_home(home):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    shutil.rmtree(home, ignore_errors=True)


def _processes_at_home(home: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("HOME") == home:
                found.append(process)
    return found


if __name__ == "__main__":
    if sys.argv[1] == "head":
        _run_head(Path.home(), int(sys.argv[2]))
    else:
        _clean_up(sys.argv[2])
