"""The only way out of a site. Every reply is built here, held to the site's rules, and written to its log."""

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass

import torch

from fedsim.clients.audit import Audit
from fedsim.core.arrays import Arrays
from fedsim.core.settings import Settings
from fedsim.protocol.flower import Error, Message, from_content, packed_content, to_content
from fedsim.protocol.messages import SUMMED, Action, Answer, Fault, Packet, SiteFault, Task
from fedsim.protocol.sums import SUMMAND, as_vector

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Release:
    site: str
    min_cell: int = 1  # the site's own, which no task can lower
    audit: Audit | None = None  # a real hospital has one

    def answer(self, request: Message, compute: Callable[[Action, Task, Arrays], Answer]) -> Message:
        def packet() -> Packet:
            action, (task, arrays) = (
                Action(request.metadata.message_type),
                _read(packed_content(request.content)),
            )
            task = task.at(min_cell=max(task.min_cell, self.min_cell))
            if self.audit is not None and task.model.holds_records:
                raise PermissionError(
                    f"asked for a {task.model.name} model, which would hold this site's records"
                )
            answer = compute(action, task, arrays)
            if action in SUMMED:
                return Packet(arrays={SUMMAND: as_vector(answer.arrays)})
            return Packet(
                answer.fields | (answer.means if answer.patients >= task.min_cell else {}), answer.arrays
            )

        return self._reply(request, packet)

    def acknowledge(self, request: Message, take: Callable[[Packet], object]) -> Message:
        """For a message that brings something, and asks for nothing."""

        def packet() -> Packet:
            take(from_content(request.content))
            return Packet()

        return self._reply(request, packet)

    def introduce(self, introduction: Settings, kind: str = "introduction") -> bytes:
        sent = introduction.model_dump_json().encode()
        if self.audit is not None:
            self.audit.introduction(kind, sent)
        return sent

    def _reply(self, request: Message, packet: Callable[[], Packet]) -> Message:
        try:
            reply = Message(to_content(packet()), reply_to=request)
        except Exception as error:
            # Left to itself, Flower would send the exception's text, which can hold patient data.
            log.exception("Site %s could not answer %r", self.site, request.metadata.message_type)
            reply = Message(Error(int(_fault(error))), reply_to=request)
        if self.audit is not None:
            self.audit.reply(request, reply)
        return reply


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
