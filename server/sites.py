"""Asking hospitals by name, over any Flower Grid. Nothing that fails a check here reaches a model."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from fedsim.core.arrays import Arrays
from fedsim.core.errors import FedsimError
from fedsim.core.settings import Settings
from fedsim.protocol.flower import Grid, Message, packed_content, to_content
from fedsim.protocol.messages import FAULT_CAUSES, TRAINING, Fault, Form, Packet, Query
from fedsim.protocol.sums import SUMMAND, from_vector, vector_length

# The error code by which a Grid says that a quorum lets the study go on without a site's reply.
EXCUSED = 200

Fields = TypeVar("Fields", bound=Settings)


class BadReply(FedsimError):
    """A site failed, or sent something unusable. The arm stops, since going on would change its results."""


@dataclass(frozen=True)
class Reply:
    site: str
    query: Query
    packet: Packet

    def refuse(self, problem: str, fix: str = "Check that it runs the same fedsim version") -> BadReply:
        return BadReply(f"site {self.site} sent {problem} ({self.query.occasion}). {fix}.")

    def fields(self, kind: type[Fields]) -> Fields:
        try:
            return kind.model_validate(self.packet.fields)
        except ValidationError:
            raise self.refuse("a malformed reply") from None

    def arrays(self, forms: Mapping[str, Form] | None = None) -> Arrays:
        arrays, forms = self.packet.arrays, self.query.reply if forms is None else forms
        if arrays.keys() != forms.keys():
            raise self.refuse("other arrays than were asked for")
        for name, form in forms.items():
            if not form.fits(arrays[name]):
                raise self.refuse(f"{name} in the wrong shape or type")
            if not np.isfinite(arrays[name]).all():
                raise self.refuse("NaN or infinite values", "Lower the model's learning_rate")
        return arrays


class Meter:
    """What a period costs in time and traffic, and which requests a quorum went on without."""

    def __init__(self, so_far: Mapping[str, Any] | None = None) -> None:
        self._started = time.perf_counter()
        self.totals: dict[str, Any] = {"bytes_to_sites": 0, "bytes_from_sites": 0, "seconds": 0}
        self.totals |= so_far or {}

    def note_missed(self, site: str, query: Query) -> None:
        number = query.task.round + 1 if query.action in TRAINING else None
        missed = {"site": site, "round": number, "request": query.action.name.lower()}
        self.totals["missed"] = [*self.totals.get("missed", ()), missed]

    def read(self) -> dict[str, Any]:
        seconds = self.totals["seconds"] + time.perf_counter() - self._started
        return self.totals | {"seconds": round(seconds, 3)}


class Sites:
    def __init__(self, grid: Grid, nodes: Mapping[str, int]) -> None:
        self._grid, self._nodes = grid, nodes
        self.meter = Meter()

    def sum(self, names: Iterable[str], query: Query) -> Arrays:
        """The total of the sites' answers, and nothing of any one of them."""
        total = np.zeros(vector_length(query.reply))
        for reply in self.each(names, query):
            total += reply.arrays({SUMMAND: Form(total.dtype, total.shape)})[SUMMAND]
        return from_vector(total, query.reply)

    def each(self, names: Iterable[str], query: Query) -> list[Reply]:
        """For the few things that are a hospital's own. In order of name; an excused site has no reply."""
        names = sorted(names)
        content = to_content(Packet(query.task.model_dump(mode="json"), query.arrays))
        requests = [Message(content, self._nodes[name], query.action.value) for name in names]
        answers = {answer.metadata.src_node_id: answer for answer in self._grid.send_and_receive(requests)}
        self.meter.totals["bytes_to_sites"] += len(names) * len(packed_content(content))
        replies = [self._open(name, query, answers.get(self._nodes[name])) for name in names]
        return [reply for reply in replies if reply is not None]

    def _open(self, site: str, query: Query, answer: Message | None) -> Reply | None:
        if answer is None:
            raise BadReply(f"site {site} did not answer ({query.occasion}).")
        if answer.has_error():
            code = answer.error.code
            if code == EXCUSED:
                self.meter.note_missed(site, query)
                return None
            cause = FAULT_CAUSES[Fault(code)] if code in FAULT_CAUSES else f"failed with Flower's code {code}"
            raise BadReply(f"site {site} ({query.occasion}) {cause}.")
        try:
            packed = packed_content(answer.content)
            packet = Packet.from_bytes(packed)
        except Exception:  # Flower, safetensors and json each have their own errors for this
            raise BadReply(f"site {site} sent an unreadable reply ({query.occasion}).") from None
        self.meter.totals["bytes_from_sites"] += len(packed)
        return Reply(site, query, packet)
