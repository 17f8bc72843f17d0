"""The loop that takes the place of Flower's SuperNode, which would run whatever code a run's bundle holds."""

import functools
import time
from collections.abc import Callable
from typing import TypeVar

from fedsim.deployment.hospital.audit import Audit
from fedsim.deployment.transport.connection import Connection, NotJoined, Unreachable
from fedsim.deployment.transport.heartbeat import beating
from fedsim.protocol.flower import Message
from fedsim.protocol.handshake import Closing

T = TypeVar("T")
_RETRY_SECONDS = 1
_GOODBYE_TRIES = 10


class Node:
    def __init__(self, connection: Connection, tell: Callable[[str], None]) -> None:
        self.connection, self._tell = connection, tell

    def patiently(self, call: Callable[[], T]) -> T:
        """Waits out a stopped coordinator or a broken link, however long it takes."""
        waited = False
        while True:
            try:
                result = call()
            except Unreachable as error:
                if not waited:
                    self._tell(f"{error} Trying until it answers.")
                waited = True
                time.sleep(_RETRY_SECONDS)
                continue
            if waited:
                self._tell("The coordinator answers.")
            return result

    def serve(self, answer: Callable[[Message], Message], audit: Audit) -> Message:
        """Answers requests until one dismisses the site, and returns that one."""
        with beating(self.connection.heartbeat):
            while True:
                request = self.patiently(self.connection.poll)
                if request is None:
                    continue
                reply = answer(request)
                audit.reply(request, reply)
                if request.metadata.message_type == Closing.DISMISS and reply.has_content():
                    self._say_goodbye(reply)
                    return request
                self.patiently(functools.partial(self.connection.reply, reply))

    def _say_goodbye(self, reply: Message) -> None:
        """The site has all it needs, and the coordinator may be gone already."""
        for _ in range(_GOODBYE_TRIES):
            try:
                return self.connection.reply(reply)
            except NotJoined:
                return None
            except Unreachable:
                time.sleep(_RETRY_SECONDS)
        return None
