"""The one door to Flower: it turns telemetry off before the import, and holds every private name."""

from fedsim.offline import silence_flower

silence_flower()

import copy

from flwr.app import Array, ArrayRecord, Context, Error, Message, Metadata, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.run import Run  # private
from flwr.supercore.task_identity import TaskIdentity  # private

from fedsim.protocol.messages import Packet

__all__ = ["ClientApp", "Context", "Error", "Grid", "Message", "RecordDict", "Run", "ServerApp"]

_RECORD = "packet"


def to_content(packet: Packet) -> RecordDict:
    """A single array, since over a network each array costs its own requests."""
    packed = packet.to_bytes()
    array = Array(dtype="uint8", shape=(len(packed),), stype="safetensors", data=packed)
    return RecordDict({_RECORD: ArrayRecord({_RECORD: array})})


def packed_content(content: RecordDict) -> bytes:
    return content.array_records[_RECORD][_RECORD].data


def from_content(content: RecordDict) -> Packet:
    return Packet.from_bytes(packed_content(content))


def act_as_server(run_id: int, node_id: int) -> None:
    """Flower creates no outgoing message before this process has an identity."""
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = run_id, node_id, run_id


def with_id(message: Message, message_id: str) -> Message:
    """A copy with its id set, which is otherwise the SuperLink's job."""
    old = message.metadata
    metadata = Metadata(
        old.run_id,
        message_id,
        old.src_node_id,
        old.dst_node_id,
        old.reply_to_message_id,
        old.group_id,
        old.created_at,
        old.ttl,
        old.message_type,
    )
    return Message(content=copy.deepcopy(message.content), metadata=metadata)  # type: ignore[call-overload, no-any-return]
