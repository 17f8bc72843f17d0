"""Who has joined, and what became of each site's request. The gateway's threads and the study share it.

A site polls, works, replies and polls again. So a poll from a site that owes a reply means that the request
or the reply was lost, whatever the cause, and no time-out is needed to find that out.
"""

import threading
import time
from dataclasses import dataclass, field
from enum import Enum, auto

from fedsim.protocol.handshake import POLL_SECONDS, Introduction


class Stage(Enum):
    IDLE = auto()  # nothing was sent, or it was lost
    QUEUED = auto()
    DELIVERED = auto()
    ANSWERED = auto()


@dataclass
class Seat:
    """One run of one site's client."""

    session: str
    node: int
    introduction: Introduction
    last_heard: float = field(default_factory=time.monotonic)
    polls: int = 0
    request: str = ""
    stage: Stage = Stage.IDLE


class Presence:
    def __init__(self) -> None:
        self.seats: dict[str, Seat] = {}
        self.absent: set[str] = set()  # given up on under a quorum, until they poll again
        self._changed, self._changes, self._closed = threading.Condition(), 0, False

    def _announce(self) -> None:
        with self._changed:
            self._changes += 1
            self._changed.notify_all()

    def wait_for_change(self, seen: int, seconds: float) -> int:
        """Takes what the last call returned."""
        with self._changed:
            self._changed.wait_for(lambda: self._changes != seen, seconds)
            return self._changes

    def join(self, site: str, seat: Seat) -> None:
        self.seats[site] = seat
        self.absent.discard(site)
        self._announce()

    def expect(self, seat: Seat, request: str) -> None:
        with self._changed:
            seat.request, seat.stage = request, Stage.QUEUED if request else Stage.IDLE
            self._announce()

    def advance(self, seat: Seat, request: str, stage: Stage) -> None:
        """News of any request but the awaited one is ignored."""
        with self._changed:
            if request == seat.request and seat.stage in (Stage.QUEUED, Stage.DELIVERED):
                seat.stage = stage
                self._announce()

    def hold_poll(self, site: str, seat: Seat) -> str | None:
        """Waits until a request is queued for the site, and returns its id."""
        with self._changed:
            seat.polls += 1
            number = seat.polls
            self.absent.discard(site)
            if seat.stage is Stage.DELIVERED:
                seat.stage = Stage.IDLE
            self._announce()

            def outdated() -> bool:  # nobody is listening at its other end
                return self._closed or number != seat.polls or self.seats.get(site) is not seat

            self._changed.wait_for(lambda: outdated() or seat.stage is Stage.QUEUED, POLL_SECONDS)
            return seat.request if seat.stage is Stage.QUEUED and not outdated() else None

    def close(self) -> None:
        self._closed = True
        self._announce()
