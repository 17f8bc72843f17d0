"""The only way out of a site. Every reply is built here, held to the site's rules, and written to its log.

- An answer about fewer than `min_cell` patients is withheld.
- A part of a sum is masked, so that the coordinator can read only the total.
- What is the hospital's own stays at home, or leaves only as its policy allows.
- A failure leaves as a code, since an exception's text can hold patient data.

A simulation holds every record anyway. It applies the first rule and the last, and encodes sums alike.
"""

import functools
import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fedsim.clients.audit import Audit
from fedsim.core.arrays import Array, Arrays
from fedsim.core.settings import Settings
from fedsim.core.storage import keep_latest, write_file
from fedsim.protocol import sums
from fedsim.protocol.flower import Error, Message, from_content, packed_content, to_content
from fedsim.protocol.messages import (
    OWN_SCORES,
    SIMULATION_ONLY,
    SUMMED,
    Action,
    Answer,
    Fault,
    Packet,
    SiteFault,
    Task,
)

log = logging.getLogger(__name__)
Compute = Callable[[Action, Task, Arrays], Answer]
_REPLIES_SAVED = 32  # more than a coordinator asks again when it resumes a period


@dataclass(frozen=True)
class Hospital:
    """The terms on which a real hospital takes part in a study."""

    min_cell: int  # which no task can lower
    own_scores: bool
    clear_updates: bool
    keys: sums.MaskKeys
    audit: Audit
    sent: Path  # a folder for what it must remember of its masked replies


@dataclass(frozen=True)
class Release:
    site: str
    hospital: Hospital | None = None  # None in a simulation

    def answer(self, request: Message, compute: Compute) -> Message:
        return self._reply(request, lambda: self._packet(request, compute))

    def acknowledge(self, request: Message, take: Callable[[Packet], object]) -> Message:
        """For a message that brings something, and asks for nothing."""

        def packet() -> Packet:
            take(from_content(request.content))
            return Packet()

        return self._reply(request, packet)

    def _reply(self, request: Message, packet: Callable[[], Packet]) -> Message:
        try:
            reply = Message(to_content(packet()), reply_to=request)
        except Exception as error:
            log.exception("Site %s could not answer %r", self.site, request.metadata.message_type)
            reply = Message(Error(int(_fault(error))), reply_to=request)
        if self.hospital is not None:
            self.hospital.audit.reply(request, reply)
        return reply

    def _packet(self, request: Message, compute: Compute) -> Packet:
        action, packed = Action(request.metadata.message_type), packed_content(request.content)
        hospital, (task, arrays) = self.hospital, _read(packed)
        if hospital is not None:
            task = task.at(min_cell=max(task.min_cell, hospital.min_cell))
            if action is Action.UNMASK:
                return Packet(arrays={"keys": _Masks(self.site, hospital, task).give_up_keys(**arrays)})
            if action is Action.UPDATE and not hospital.clear_updates:
                raise PermissionError("asked for an update without a mask, which the policy does not allow")

        def summand() -> Array:
            answer = compute(action, task, arrays)
            words = sums.encode(answer.arrays, len(task.among))
            return words if answer.covers(task.min_cell) else np.zeros_like(words)

        if action in SUMMED:
            if hospital is None:
                return Packet(arrays={sums.SUMMAND: summand()})
            masked = _Masks(self.site, hospital, task).cover(sums.request_digest(action, packed), summand)
            return Packet(arrays={sums.SUMMAND: masked})
        answer = compute(action, task, arrays)
        if hospital is not None and (
            action in SIMULATION_ONLY or (action in OWN_SCORES and not hospital.own_scores)
        ):
            return Packet()
        return Packet(answer.fields | (answer.means if answer.covers(task.min_cell) else {}), answer.arrays)


def introduce(facts: Settings, kind: str, audit: Audit) -> bytes:
    """What a real hospital says of itself in the handshake."""
    sent = facts.model_dump_json().encode()
    audit.introduction(kind, sent)
    return sent


@dataclass(frozen=True)
class _Masks:
    """Two values under one mask would give away their difference, and so would two sets of absent sites."""

    site: str
    hospital: Hospital
    task: Task

    def cover(self, request: bytes, summand: Callable[[], Array]) -> Array:
        saved = self.hospital.sent / "latest" / request.hex()
        if saved.exists():  # a GPU may not compute the same bits twice
            return np.frombuffer(saved.read_bytes(), "<u8")
        if self.site not in self.task.among:
            raise PermissionError("asked for a sum that this site is not part of")
        keys, words = self.hospital.keys, summand()
        peers = [site for site in self.task.among if site != self.site]
        masked = words + sums.pair_masks(self.site, keys.with_peers(peers, request), len(words))
        if self.task.quorum:
            masked += sums.stream(keys.own(request), len(words))
        self._commit(f"{request.hex()}.reply", masked.tobytes())
        write_file(saved, masked.tobytes())
        keep_latest(saved.parent, _REPLIES_SAVED)
        return masked

    def give_up_keys(self, request: Array, present: Array) -> Array:
        """The key of this site's own mask, then those that it shares with the sites left out of the total."""
        digest, keys = request.tobytes(), self.hospital.keys
        absent = [site for site, there in zip(self.task.among, present, strict=True) if not there]
        if self.site in absent or not (self.hospital.sent / f"{digest.hex()}.reply").exists():
            raise PermissionError("asked to unmask a sum that this site is not part of")
        self._commit(f"{digest.hex()}.absent", repr(absent).encode())
        given = [keys.own(digest), *keys.with_peers(absent, digest).values()]
        return np.frombuffer(b"".join(given), np.uint8).reshape(-1, sums.KEY_BYTES)

    def _commit(self, name: str, content: bytes) -> None:
        path, digest = self.hospital.sent / name, hashlib.sha256(content).digest()
        if not path.exists():
            write_file(path, digest)
        elif path.read_bytes() != digest:
            raise SiteFault(Fault.ANSWER_CHANGED)


@functools.lru_cache(maxsize=1)
def _read(packed: bytes) -> tuple[Task, Arrays]:
    """The simulated sites of a process all get the same request."""
    request = Packet.from_bytes(packed)
    return Task.model_validate(request.fields), request.arrays


def forget_requests() -> None:
    _read.cache_clear()


def _fault(error: Exception) -> Fault:
    if isinstance(error, SiteFault):
        return error.fault
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return Fault.OUT_OF_MEMORY
    return Fault.DIVERGED if isinstance(error, FloatingPointError) else Fault.UNEXPECTED
