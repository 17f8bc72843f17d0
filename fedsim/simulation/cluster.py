"""Joining a Ray cluster that the user has started."""

import logging
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from fedsim.core.errors import FedsimError
from fedsim.core.offline import silence_flower, silence_ray

_CONNECT_SECONDS = 5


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
