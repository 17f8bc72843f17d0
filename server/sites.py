"""Asking hospitals by name, over any Flower Grid."""

from collections.abc import Iterable, Mapping

from fedsim.core.arrays import Arrays
from fedsim.protocol.flower import Grid, Message, packed_content, to_content
from fedsim.protocol.messages import FAULT_CAUSES, Action, Fault, Packet, Task
from fedsim.server.meter import Meter
from fedsim.server.replies import BadReply, Reply

# The error code by which a Grid says that a quorum lets the study go on without a site's reply.
EXCUSED = 200


class Sites:
    def __init__(self, grid: Grid, nodes: Mapping[str, int]) -> None:
        self._grid, self._nodes = grid, nodes
        self.meter = Meter()

    def ask(
        self, names: Iterable[str], action: Action, task: Task, weights: Arrays | None = None
    ) -> list[Reply]:
        """The replies in order of site name, whichever came first. An excused site has none."""
        names = sorted(names)
        content = to_content(Packet(task.model_dump(mode="json"), weights or {}))
        requests = [Message(content, self._nodes[name], action.value) for name in names]
        answers = {answer.metadata.src_node_id: answer for answer in self._grid.send_and_receive(requests)}
        self.meter.add({"bytes_to_sites": len(names) * len(packed_content(content))})
        occasion = f"{action.name.lower()}, period {task.period}, round {task.round + 1}"
        by_name = {name: answers.get(self._nodes[name]) for name in names}
        return [
            self._open(name, occasion, answer) for name, answer in by_name.items() if not _excused(answer)
        ]

    def _open(self, site: str, occasion: str, answer: Message | None) -> Reply:
        if answer is None:
            raise BadReply(f"site {site} did not answer ({occasion}).")
        if answer.has_error():
            code = answer.error.code
            cause = (
                FAULT_CAUSES[Fault(code)]
                if code in FAULT_CAUSES
                else f"failed with Flower's error code {code}"
            )
            raise BadReply(f"site {site} ({occasion}) {cause}.")
        try:
            packed = packed_content(answer.content)
            packet = Packet.from_bytes(packed)
        except Exception:  # Flower, safetensors and json each have their own errors for this
            raise BadReply(f"site {site} sent an unreadable reply ({occasion}).") from None
        self.meter.add({"bytes_from_sites": len(packed)})
        return Reply(site, occasion, packet)


def _excused(answer: Message | None) -> bool:
    return answer is not None and answer.has_error() and answer.error.code == EXCUSED
