"""Starting or joining Ray. The embedded Ray listens on loopback alone and contacts no other host."""

import logging
import os
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

from fedsim.errors import FedsimError
from fedsim.offline import silence_flower, silence_ray

_OBJECT_STORE_BYTES = 100 * 2**20  # jobs map their data from disk, so little passes through it
_LONGEST_TEMPORARY_PATH = 20  # Ray's sockets lie below it, and a socket's whole path is limited to 103 bytes
_CONNECT_SECONDS = 5


@contextmanager
def ray_runtime(address: str | None, workers: int) -> Iterator[None]:
    """A Ray that the caller has already started is used as it is, and left running."""
    silence_flower()
    silence_ray(loopback_only=address is None or _reach(address))
    import ray  # only now, since it reads the switches above on import

    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        home = None if address else stack.enter_context(_private_home())
        stack.callback(ray.shutdown)
        if home is not None:
            _start_embedded(home, workers)
        elif address:
            _join(address)
        yield


@contextmanager
def _private_home() -> Iterator[Path]:
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_TEMPORARY_PATH else "/tmp"
    home = tempfile.mkdtemp(prefix="fedsim-", dir=parent)
    sweeper = [sys.executable, "-P", str(Path(__file__).with_name("sweeper.py")), home]
    with subprocess.Popen(sweeper, stdin=subprocess.PIPE, start_new_session=True):
        yield Path(home)


def _start_embedded(home: Path, workers: int) -> None:
    import ray
    from ray._private import ray_constants

    # Without this file in its home, Ray asks the clouds' metadata addresses where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {
        "HOME": str(home),
        "SPT_NOENV": "1",  # or renaming a process erases its environment, by which the sweeper knows it
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    }
    # The constant is patched too, for a caller who imported Ray before the switch was set.
    with (
        mock.patch.dict(os.environ, environment),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        ray.init(
            address="local",
            num_cpus=workers,
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _temp_dir=str(home),
        )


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
