"""Waiting for sites: who is there, what became of each request, how long to wait, and who missed what.

A site polls, works, replies and polls again. So a poll from a site that owes a reply means that the request
or the reply was lost, whatever the cause, and no time-out is needed to find that out.
"""

import hashlib
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from fedsim.core.settings import Settings
from fedsim.core.storage import write_file
from fedsim.deployment.files import restore, store
from fedsim.deployment.kits import ServerKit
from fedsim.deployment.transport.connection import HEARTBEAT_SECONDS
from fedsim.deployment.transport.superlink import FlowerRun, Stopped, SuperLink
from fedsim.protocol.flower import Error, Message, to_content
from fedsim.protocol.handshake import POLL_SECONDS, Introduction
from fedsim.protocol.messages import TRAINING, Action, Fault, Packet, Task
from fedsim.study.arm import Deployment
from fedsim.study.job_folder import JobFolder, folder_name

MISSED_FILE = "missed.json"
_FIRST_NOTICE_SECONDS = 5
_LONGEST_SILENCE_SECONDS = 300


class RequestState(Enum):
    IDLE = auto()  # nothing was sent, or it was lost
    QUEUED = auto()
    DELIVERED = auto()
    ANSWERED = auto()


@dataclass
class Session:
    """One run of one site's client."""

    token: str
    node: int
    introduction: Introduction
    last_heard: float = field(default_factory=time.monotonic)
    polls: int = 0
    request: str = ""
    state: RequestState = RequestState.IDLE


class Presence:
    """Who has joined. The gateway's threads and the study share it."""

    def __init__(self) -> None:
        self.sessions: dict[str, Session] = {}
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

    def join(self, site: str, session: Session) -> None:
        self.sessions[site] = session
        self.absent.discard(site)
        self._announce()

    def drop(self, site: str) -> None:
        del self.sessions[site]
        self._announce()

    def expect(self, session: Session, request: str) -> None:
        with self._changed:
            session.request, session.state = request, RequestState.QUEUED if request else RequestState.IDLE
            self._announce()

    def advance(self, session: Session, request: str, state: RequestState) -> None:
        """News of any request but the awaited one is ignored."""
        with self._changed:
            if request == session.request and session.state in (RequestState.QUEUED, RequestState.DELIVERED):
                session.state = state
                self._announce()

    def hold_poll(self, site: str, session: Session) -> str | None:
        """Waits until a request is queued for the site, and returns its id."""
        with self._changed:
            session.polls += 1
            number = session.polls
            self.absent.discard(site)
            if session.state is RequestState.DELIVERED:
                session.state = RequestState.IDLE
            self._announce()

            def outdated() -> bool:  # nobody is listening at its other end
                return self._closed or number != session.polls or self.sessions.get(site) is not session

            self._changed.wait_for(lambda: outdated() or session.state is RequestState.QUEUED, POLL_SECONDS)
            return session.request if session.state is RequestState.QUEUED and not outdated() else None

    def close(self) -> None:
        self._closed = True
        self._announce()


@dataclass
class PendingRequest:
    """One request on its way to one site, and back."""

    site: str
    request: Message
    owed: list[Path] = field(default_factory=list)  # consolidations to send first
    reply: Message | None = None
    _session: Session | None = None

    def step(self, run: FlowerRun, presence: Presence) -> None:
        """Takes the next step, if one can be taken now."""
        session = presence.sessions.get(self.site)
        if self.reply is not None or session is None:
            return
        if session is self._session and session.state is RequestState.ANSWERED:
            self._receive(run.pull(session.request))
            presence.expect(session, "")
        if self.reply is not None or self.site in presence.absent:
            return
        if session is not self._session or session.state is RequestState.IDLE:
            self._session = session
            presence.expect(session, run.push(self._next_request(), session.node))

    def _next_request(self) -> Message:
        if not self.owed:
            return self.request
        content = to_content(Packet.from_bytes(self.owed[0].read_bytes()))
        return Message(content, self.request.metadata.dst_node_id, Action.CONSOLIDATE.value)

    def _receive(self, answer: Message | None) -> None:
        """The reply is rebuilt, so that it is credited to the site that was asked."""
        if answer is None:
            return
        if answer.has_error():
            code = answer.error.code if answer.error.code in list(Fault) else Fault.UNEXPECTED
            self.reply = Message(Error(int(code)), reply_to=self.request)
        elif self.owed:
            self.owed.pop(0).unlink()
        else:
            self.reply = Message(answer.content, reply_to=self.request)


class SitesMissing(Stopped):
    pass


class Waiter:
    """Waits as long as the scenario says, and tells for whom."""

    def __init__(
        self,
        rules: Deployment,
        kit: ServerKit,
        link: SuperLink,
        presence: Presence,
        tell: Callable[[str], None],
    ) -> None:
        self.presence, self.quorum = presence, rules.quorum
        self._rules, self._kit, self._link, self._tell = rules, kit, link, tell

    def wait(
        self, asked: int, missing: Callable[[], Collection[str]], purpose: str, needed: int | None = None
    ) -> list[str]:
        """Calls `missing` after every change, until it is empty. Returns those that are excused.

        `needed` is how many of the sites asked will do; by default the scenario's quorum, or all.
        """
        started, seen, notice = time.monotonic(), -1, _FIRST_NOTICE_SECONDS
        excusable = asked - (min(asked, self._rules.quorum or asked) if needed is None else needed)
        while True:
            seen = self.presence.wait_for_change(seen, 0.5)
            sites, waited = sorted(missing()), time.monotonic() - started
            if not sites:
                return []
            overdue = self._overdue(waited)
            if len(sites) <= excusable and (overdue or not self._worth_waiting_for(sites)):
                if newly := [site for site in sites if site not in self.presence.absent]:
                    self._tell(f"Going on without {self._describe(newly)}.")
                self.presence.absent.update(sites)
                return sites
            if overdue:
                raise SitesMissing(
                    f"Waited {self._rules.wait_minutes:g} minutes for {self._describe(sites)} {purpose}. "
                    "Run the same command again to resume; deployment.wait_minutes and deployment.quorum "
                    "say how long to wait, and for how many."
                )
            self._link.check()
            if waited > notice:
                self._tell(f"Waiting for {self._describe(sites)} {purpose}.")
                notice += min(3 * notice, _LONGEST_SILENCE_SECONDS)

    def _overdue(self, waited_seconds: float) -> bool:
        return waited_seconds > self._rules.wait_minutes * 60

    def _worth_waiting_for(self, sites: list[str]) -> bool:
        return bool(set(sites).intersection(self._kit.roster().sites) - self.presence.absent)

    def _describe(self, sites: list[str]) -> str:
        enrolled = self._kit.roster().sites
        return ", ".join(f"{site} ({self._state(site) if site in enrolled else 'revoked'})" for site in sites)

    def _state(self, site: str) -> str:
        session = self.presence.sessions.get(site)
        if session is None:
            return "not connected"
        silence = time.monotonic() - session.last_heard
        return f"last heard {silence:.0f} s ago" if silence > 1.5 * HEARTBEAT_SECONDS else "connected"


class Missed(Settings):
    site: str
    arm: str
    seed: int
    period: str
    round: int | None  # of training, from 1
    request: str
    digest: str  # tells apart two requests of one kind, such as a period's validations


class _Stored(Settings):
    missed: tuple[Missed, ...]


class Absences:
    """Which site missed which request under a quorum. It is on disk, so that it outlives a restart."""

    def __init__(self, out: Path) -> None:
        self._out, self._path = out, out / MISSED_FILE
        self.missed = dict.fromkeys(restore(self._path, _Stored).missed if self._path.exists() else ())

    def note(self, action: Action, request: Packet, asked: list[str], excused: list[str]) -> None:
        """A request that is repeated after a restart replaces what was noted of it."""
        task, before = Task.model_validate(request.fields), list(self.missed)
        content = request.to_bytes()
        digest = hashlib.sha256(content).hexdigest()[:12]
        for site in asked:
            entry = Missed(
                site=site,
                arm=task.arm,
                seed=task.seed,
                period=task.period,
                round=task.round + 1 if action in TRAINING else None,
                request=action.name.lower(),
                digest=digest,
            )
            if site not in excused:
                self.missed.pop(entry, None)
                continue
            self.missed[entry] = None
            if action is Action.CONSOLIDATE:
                folder = _owed_folder(JobFolder.of(self._out, task.arm, task.seed), site)
                write_file(folder / f"{task.stage:06}.safetensors", content)
        if list(self.missed) != before:
            store(self._path, _Stored(missed=tuple(self.missed)))


def owed_consolidations(job: JobFolder, site: str) -> list[Path]:
    """Each period builds on what a site kept from the last, so a site that returns makes these up first."""
    return sorted(_owed_folder(job, site).glob("*.safetensors"))


def _owed_folder(job: JobFolder, site: str) -> Path:
    return job.work / "owed" / folder_name(site)
