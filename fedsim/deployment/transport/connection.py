"""A hospital's line to the coordinator, which only dials out, and the heartbeat that keeps a line open."""

import secrets
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any

import httpx
from pydantic import ValidationError

from fedsim.core.errors import FedsimError
from fedsim.deployment.kits import SITE_FILE, SiteKit
from fedsim.protocol import flower, handshake
from fedsim.protocol.flower import Endpoint, Message
from fedsim.protocol.handshake import Offer, printable

HEARTBEAT_SECONDS = 10
_SILENCE_SECONDS = 3 * handshake.POLL_SECONDS


class Unreachable(FedsimError):
    """May pass."""


class NotJoined(Exception):
    """The coordinator was restarted, or its proposal has changed."""


class Connection:
    def __init__(self, kit: SiteKit) -> None:
        self.kit, self.node, self.replies = kit, 0, 0
        self.http = httpx.Client(
            base_url=f"https://{kit.address}",
            verify=kit.trust,
            timeout=httpx.Timeout(_SILENCE_SECONDS, connect=handshake.POLL_SECONDS),
            headers={
                handshake.VERSION_HEADER: handshake.software(),
                handshake.SESSION_HEADER: secrets.token_hex(16),
            },
        )

    def offer(self) -> Offer:
        try:
            offer = Offer.model_validate_json(self._post(handshake.OFFER_PATH, b""))
        except ValidationError:
            raise FedsimError("The coordinator's offer cannot be read. Install the same fedsim.") from None
        if offer.site != self.kit.site:
            raise FedsimError(
                f"{self.kit.folder / SITE_FILE} names {self.kit.site}, and the kit's key is enrolled as "
                f"{printable(offer.site)}. Copy the kit again."
            )
        return offer

    def give_key(self, key: bytes) -> None:
        self._post(handshake.KEY_PATH, key)

    def join(self, introduction: bytes) -> None:
        self.node = int(self._post(handshake.JOIN_PATH, introduction))
        self.heartbeat()

    def heartbeat(self) -> None:
        """Also brings the node online. Flower's own activation is refused for a while after a kill."""
        self._call(flower.NODE_HEARTBEAT, heartbeat_interval=flower.LONGEST_HEARTBEAT_SECONDS)

    def poll(self) -> Message | None:
        return flower.pulled_message(self._call(flower.PULL_REQUESTS))

    def reply(self, message: Message) -> None:
        self._call(flower.PUSH_REPLIES, **flower.as_push(message))

    def _call(self, endpoint: Endpoint, **fields: Any) -> Any:
        body = endpoint.request(node={"node_id": self.node}, **fields).SerializeToString()
        return endpoint.response.FromString(self._post(endpoint.path, body))

    def _post(self, path: str, body: bytes) -> bytes:
        headers = flower.signed_headers(self.kit.key) | {handshake.REPLIES_HEADER: str(self.replies)}
        try:
            answer = self.http.post(path, content=body, headers=headers)
        except httpx.TransportError as error:
            raise self._explain(error) from None
        if answer.is_success:
            return answer.content
        if answer.status_code == HTTPStatus.UNAUTHORIZED:
            raise NotJoined
        if answer.is_server_error:
            raise Unreachable(f"The coordinator at {self.kit.address} is not ready. Look at its terminal.")
        raise FedsimError(f"The coordinator refused this site: {printable(answer.text)}")

    def _explain(self, error: httpx.TransportError) -> FedsimError:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, ssl.SSLCertVerificationError):
            cause = cause.__cause__ or cause.__context__
        if cause is not None:
            return FedsimError(
                f"{self.kit.address} does not show the certificate in {self.kit.folder}: the kit is from "
                "another federation, or a proxy opens the connection. Get this coordinator's kit, or have "
                "the address exempted from TLS inspection."
            )
        return Unreachable(
            f"No answer from the coordinator at {self.kit.address} ({error or 'timed out'}). Check that "
            "'fedsim server' runs, and that the firewall lets this machine dial that port."
        )


@contextmanager
def beating(beat: Callable[[], object]) -> Iterator[None]:
    """Tells the SuperLink that a run or a node is alive while its process computes."""
    ended = threading.Event()

    def keep_beating() -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):  # the main thread's next call meets the same fault, and handles it
                beat()

    threading.Thread(target=keep_beating, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
