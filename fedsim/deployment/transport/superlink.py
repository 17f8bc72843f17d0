"""Starts, watches and stops Flower's SuperLink. It listens on loopback, for the coordinator's key alone."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from fedsim.core.errors import FedsimError
from fedsim.deployment.kits import ServerKit
from fedsim.deployment.kits.credentials import LOOPBACK
from fedsim.deployment.transport.connection import beating
from fedsim.protocol import flower
from fedsim.protocol.flower import Endpoint, Message

LOG_FILE = "superlink.log"
_PATIENCE_SECONDS = 120
_LIFE_SECONDS = 365 * 24 * 3_600  # of a message; the scenario says how long to wait for its reply
# Flower wants a bundle for each run. This one only names the installed apps, and nobody ever opens it.
BUNDLE_FILES = {
    "pyproject.toml": b"""\
[project]
name = "fedsim"
version = "1.0.0"

[tool.flwr.app]
publisher = "fedsim"

[tool.flwr.app.components]
serverapp = "fedsim.server.app:app"
clientapp = "fedsim.clients.app:app"
"""
}


class Stopped(FedsimError):
    """The study cannot go on for now, and the same command resumes it."""


class SuperLink:
    def __init__(self, process: "subprocess.Popen[bytes]", http: httpx.Client, log: Path) -> None:
        self.process, self.http, self._log = process, http, log

    def check(self) -> None:
        if self.process.poll() is not None:
            raise self.failure("has ended")

    def failure(self, what: str) -> Stopped:
        return Stopped(f"Flower's SuperLink {what} (see {self._log}). Run the same command again to resume.")

    def call(self, endpoint: Endpoint, headers: Mapping[str, str] | None = None, /, **fields: Any) -> Any:
        try:
            return endpoint.call(self.http, headers, **fields)
        except httpx.HTTPError:
            raise self.failure(f"failed at {endpoint.path}") from None

    def register(self, public_key: str) -> int:
        return int(self.call(flower.REGISTER_NODE, public_key=public_key.encode()).node_id)

    @contextmanager
    def new_run(self) -> Iterator["FlowerRun"]:
        """Submits a run and takes it up in this process, so that the SuperLink starts no code of its own."""
        run_id = self.call(flower.START_RUN, fab={"content": flower.build_bundle(BUNDLE_FILES)}).run_id
        taken = self.call(flower.ACQUIRE_TASK, supported_task_types=[flower.SERVER_APP_TASK])
        if taken.task.run_id != run_id:
            raise self.failure("was given a run by another program on this machine")
        token = {flower.TASK_TOKEN_HEADER: taken.token}
        self.call(flower.START_TASK, token)
        flower.act_as_server(run_id, flower.SUPERLINK_NODE)
        with beating(lambda: flower.TASK_HEARTBEAT.call(self.http, token)):
            yield FlowerRun(self, run_id, token)
        self.call(flower.STOP_RUN, run_id=run_id)  # which frees what the SuperLink kept of its messages

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            self.check()
            with suppress(httpx.TransportError):
                self.http.get("/health")
                return
            time.sleep(0.1)
        raise self.failure("did not start")


class FlowerRun:
    def __init__(self, link: SuperLink, run_id: int, token: Mapping[str, str]) -> None:
        self.link, self.id, self._token = link, run_id, token

    def push(self, request: Message, node: int) -> str:
        """Sends a new copy of a request, since Flower delivers a message only once. Returns its id."""
        copy = Message(request.content, node, request.metadata.message_type, ttl=_LIFE_SECONDS)
        return str(self.link.call(flower.PUSH_REQUESTS, self._token, **flower.as_push(copy)).message_ids[0])

    def pull(self, message_id: str) -> Message | None:
        """The site's reply, or None if the SuperLink has none, or only a notice of its own."""
        reply = flower.pulled_message(
            self.link.call(flower.PULL_REPLIES, self._token, message_ids=[message_id])
        )
        return None if reply is None or reply.metadata.src_node_id == flower.SUPERLINK_NODE else reply


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running_superlink(kit: ServerKit) -> Iterator[SuperLink]:
    port, log = free_port(), kit.folder / LOG_FILE
    options = {
        "host": LOOPBACK,
        "port": port,
        "ssl-ca-certfile": kit.certificate_file,
        "ssl-certfile": kit.certificate_file,
        "ssl-keyfile": kit.key_file,
        "isolation": "process",  # so that it launches nothing for a submitted run
    }
    command = [sys.executable, "-P", "-m", __name__, str(kit.certificate_file), "--enable-supernode-auth"]
    command += [f"--{name}={value}" for name, value in options.items()]
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=os.environ | {"FLWR_HOME": str(kit.folder / ".flower"), "FLWR_LOG_LEVEL": "WARNING"},
            start_new_session=True,  # Ctrl-C is for this process to handle
        ) as process,
        httpx.Client(
            base_url=f"https://{LOOPBACK}:{port}",
            verify=kit.trust,
            trust_env=False,
            timeout=_PATIENCE_SECONDS,
            # The SuperLink closes a connection after five idle seconds, and a request must not cross that.
            limits=httpx.Limits(keepalive_expiry=2),
        ) as http,
    ):
        link = SuperLink(process, http, log)
        try:
            link.wait_until_up()
            yield link
        finally:
            process.kill()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns once the parent's end of the pipe is closed
    os._exit(0)  # its state is all in memory


if __name__ == "__main__":  # the SuperLink, as a process that ends with its parent, however that ends
    threading.Thread(target=_end_with_parent, daemon=True).start()
    flower.become_superlink(sys.argv[2:], certificate=sys.argv[1])
