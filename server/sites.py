"""Asking hospitals by name, over any Flower Grid. Nothing that fails a check here reaches a model."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from fedsim.core.arrays import Array, Arrays
from fedsim.core.errors import FedsimError
from fedsim.core.settings import Settings
from fedsim.core.storage import keep_latest, read_arrays, write_arrays
from fedsim.protocol import sums
from fedsim.protocol.flower import Grid, Message, packed_content, to_content
from fedsim.protocol.messages import FAULT_CAUSES, TRAINING, Action, Fault, Form, Packet, Query, Task

# The error code by which a Grid says that a quorum lets the study go on without a site's reply.
EXCUSED = 200
AWAITED = "awaited"  # the group of the messages that it must not excuse
_SUMS_KEPT = 64  # more than are asked for between two checkpoints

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
    def __init__(self, grid: Grid, nodes: Mapping[str, int], quorum_sums: Path | None = None) -> None:
        """`quorum_sums` is a folder, given if the Grid may excuse sites."""
        self._grid, self._nodes, self._quorum_sums = grid, nodes, quorum_sums
        self.meter = Meter()

    def sum(self, names: Iterable[str], query: Query, awaited: bool = False) -> Arrays:
        """The total of the sites' answers, and nothing of any one of them. `awaited` excuses no site."""
        among = tuple(sorted(names))
        if len(among) > sums.MOST_SITES:
            raise FedsimError(f"A federation may have {sums.MOST_SITES:,} sites. Group them into fewer.")
        query = replace(query, task=query.task.at(among=among, quorum=self._quorum_sums is not None))
        if self._quorum_sums is None or not among:
            return sums.decode(self._add_up(query, awaited)["total"], query.reply)
        return sums.decode(self._sum_under_quorum(self._quorum_sums, query, awaited), query.reply)

    def each(self, names: Iterable[str], query: Query, awaited: bool = False) -> list[Reply]:
        """For the few things that are a hospital's own. In order of name; an excused site has no reply."""
        names, content, group = sorted(names), to_content(query.packet), AWAITED if awaited else ""
        requests = [Message(content, self._nodes[name], query.action.value, group_id=group) for name in names]
        answers = {answer.metadata.src_node_id: answer for answer in self._grid.send_and_receive(requests)}
        self.meter.totals["bytes_to_sites"] += len(names) * len(packed_content(content))
        replies = [self._open(name, query, answers.get(self._nodes[name])) for name in names]
        return [reply for reply in replies if reply is not None]

    def _add_up(self, query: Query, awaited: bool) -> Arrays:
        total, replies = (
            np.zeros(sums.word_count(query.reply), np.uint64),
            self.each(query.task.among, query, awaited),
        )
        for reply in replies:
            total += reply.arrays({sums.SUMMAND: Form(total.dtype, total.shape)})[sums.SUMMAND]
        present = {reply.site for reply in replies}
        return {"total": total, "present": np.array([site in present for site in query.task.among], bool)}

    def _sum_under_quorum(self, folder: Path, query: Query, awaited: bool) -> Array:
        """A site unmasks a sum for one set of sites only, so each step is stored for a restart."""
        request = sums.request_digest(query.action, query.packet.to_bytes())
        path = folder / f"{request.hex()}.safetensors"
        if not path.exists():
            write_arrays(path, self._add_up(query, awaited))
        if "present" in (stored := read_arrays(path)):
            write_arrays(path, stored := {"total": self._unmasked(query.task, request, **stored)})
        keep_latest(folder, _SUMS_KEPT)
        return stored["total"]

    def _unmasked(self, task: Task, request: bytes, total: Array, present: Array) -> Array:
        absent = [site for site, there in zip(task.among, present, strict=True) if not there]
        arrays = {"request": np.frombuffer(request, np.uint8), "present": present}
        query = Query(
            Action.UNMASK, task, arrays, {"keys": Form(np.uint8, (1 + len(absent), sums.KEY_BYTES))}
        )
        for reply in self.each(set(task.among) - set(absent), query, awaited=True):
            own, *shared = map(bytes, reply.arrays()["keys"])
            pairs = sums.pair_masks(reply.site, dict(zip(absent, shared, strict=True)), len(total))
            total = total - sums.stream(own, len(total)) - pairs
        return total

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
