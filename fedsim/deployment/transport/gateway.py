"""The coordinator's only public port: TLS in front of the reception."""

import asyncio
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, Protocol

import uvicorn

from fedsim.core.errors import FedsimError
from fedsim.deployment.kits import Address, ServerKit
from fedsim.protocol.handshake import MOST_MESSAGE_BYTES

Event = dict[str, Any]
_MOST_THREADS = 10_000  # made as needed; each waiting site's poll holds one
_IDLE_CONNECTION_SECONDS = 75
_SHUTDOWN_SECONDS = 3


class Refusal(Exception):
    """Its text goes to the site, to follow 'The coordinator refused this site: '."""

    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Service(Protocol):
    def admit(self, method: str, path: str, headers: Mapping[str, str]) -> Callable[[bytes], bytes]:
        """Returns what answers the request's body, or raises a Refusal."""

    def close(self) -> None:
        """Ends the requests that are held open."""


def listen(address: Address) -> socket.socket:
    try:
        family, *_, place = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(place, family=family)
    except OSError as error:
        raise FedsimError(
            f"Cannot listen on {address} ({error.strerror}). Stop what uses the port; or, if a router or "
            f"proxy passes that address on to this machine, add --listen 0.0.0.0:{address.port}."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Gateway:
    """An ASGI application."""

    def __init__(self, service: Service, threads: ThreadPoolExecutor) -> None:
        self._service, self._threads = service, threads

    async def __call__(
        self, scope: Event, receive: Callable[[], Awaitable[Event]], send: Callable[[Event], Awaitable[None]]
    ) -> None:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        try:
            # A stranger is turned away before any of its body is read.
            serve = self._service.admit(scope["method"], scope["path"], headers)
            request = await _body(receive)
            status = HTTPStatus.OK
            body = await asyncio.get_running_loop().run_in_executor(self._threads, serve, request)
        except Refusal as refusal:
            status, body = refusal.status, str(refusal).encode()
        length = b"content-length", str(len(body)).encode()
        await send({"type": "http.response.start", "status": status, "headers": [length]})
        await send({"type": "http.response.body", "body": body})


async def _body(receive: Callable[[], Awaitable[Event]]) -> bytes:
    body = bytearray()
    while True:
        event = await receive()
        if event["type"] == "http.disconnect":
            raise Refusal(HTTPStatus.REQUEST_TIMEOUT, "the request was cut short.")
        body += event["body"]
        if len(body) > MOST_MESSAGE_BYTES:
            raise Refusal(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"a message is over {MOST_MESSAGE_BYTES >> 20} MiB. The study needs a smaller model.",
            )
        if not event.get("more_body"):
            return bytes(body)


@contextmanager
def serving(listener: socket.socket, kit: ServerKit, service: Service) -> Iterator[None]:
    with ThreadPoolExecutor(_MOST_THREADS) as threads:
        config = uvicorn.Config(
            _Gateway(service, threads),
            ssl_certfile=kit.certificate_file,
            ssl_keyfile=kit.key_file,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="critical",
            server_header=False,
            timeout_keep_alive=_IDLE_CONNECTION_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        config.load()
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            service.close()
            server.should_exit = True
            thread.join()
