"""The one door to Flower: it turns telemetry off before the import, and holds every private name."""

from fedsim.core.offline import silence_flower

silence_flower()

import copy
import functools
import ssl
import sys
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import httpx
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.app import Array, ArrayRecord, Context, Error, Message, Metadata, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import constant, serde  # private
from flwr.proto import control_pb2, fleet_pb2, heartbeat_pb2, message_pb2, runtime_pb2  # private
from flwr.serverapp import Grid, ServerApp
from flwr.supercore import constant as core_constant  # private
from flwr.supercore.primitives import asymmetric  # private
from flwr.supercore.run import Run  # private
from flwr.supercore.task_identity import TaskIdentity  # private

from fedsim.protocol.messages import Packet

__all__ = ["ClientApp", "Context", "Error", "Grid", "Message", "RecordDict", "Run", "ServerApp"]

SUPERLINK_NODE = constant.SUPERLINK_NODE_ID
LONGEST_HEARTBEAT_SECONDS = constant.HEARTBEAT_MAX_INTERVAL
MOST_SECONDS_AHEAD = constant.SYSTEM_TIME_TOLERANCE  # of a node's clock
MOST_SECONDS_BEHIND = constant.SYSTEM_TIME_TOLERANCE + constant.TIMESTAMP_TOLERANCE
TASK_TOKEN_HEADER = core_constant.TASK_TOKEN_HEADER
SERVER_APP_TASK = core_constant.TaskType.SERVER_APP
SIGNATURE_HEADERS = (
    core_constant.FLEET_HTTP_PUBLIC_KEY_HEADER,
    constant.TIMESTAMP_HEADER,
    core_constant.FLEET_HTTP_SIGNATURE_HEADER,
)
PROTOBUF = {"content-type": "application/protobuf"}

_RECORD = "packet"


def to_content(packet: Packet) -> RecordDict:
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


def has_identity() -> bool:
    return TaskIdentity._run_id is not None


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


class RunGrid(Grid):
    """The parts of a Grid that do not depend on its transport."""

    _run: Run

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)


@dataclass(frozen=True)
class Endpoint:
    """One call of the SuperLink's HTTP API, with the protobuf classes of its two bodies."""

    path: str
    request: Any
    response: Any

    def call(self, http: httpx.Client, headers: Mapping[str, str] | None = None, /, **fields: Any) -> Any:
        body = self.request(**fields).SerializeToString()
        answer = http.post(self.path, content=body, headers={**PROTOBUF, **(headers or {})})
        return self.response.FromString(answer.raise_for_status().content)


def _endpoint(path: str, module: Any, name: str) -> Endpoint:
    return Endpoint(f"/v1/{path}", getattr(module, f"{name}Request"), getattr(module, f"{name}Response"))


REGISTER_NODE = _endpoint("control/register-node", control_pb2, "RegisterNode")
START_RUN = _endpoint("control/start-run", control_pb2, "StartRun")
STOP_RUN = _endpoint("control/stop-run", control_pb2, "StopRun")
ACQUIRE_TASK = _endpoint("runtime/acquire-task", runtime_pb2, "AcquireTask")
START_TASK = _endpoint("runtime/pull-task-input", runtime_pb2, "PullTaskInput")
TASK_HEARTBEAT = _endpoint("runtime/send-task-heartbeat", runtime_pb2, "SendTaskHeartbeat")
PUSH_REQUESTS = _endpoint("runtime/push-messages", runtime_pb2, "PushAppMessages")
PULL_REPLIES = _endpoint("runtime/pull-messages", runtime_pb2, "PullAppMessages")
NODE_HEARTBEAT = _endpoint("fleet/send-node-heartbeat", heartbeat_pb2, "SendNodeHeartbeat")
PULL_REQUESTS = _endpoint("fleet/pull-messages", fleet_pb2, "PullMessages")
PUSH_REPLIES = _endpoint("fleet/push-messages", fleet_pb2, "PushMessages")


def as_push(message: Message) -> dict[str, Any]:
    """The fields of a push that carries a message whole.

    Flower's own nodes send a message as five objects, a request each. Whole, it never half arrives.
    """
    wire = serde.message_to_proto(message)
    wire.metadata.message_id = message.object_id
    tree = message_pb2.ObjectTree(object_id=wire.metadata.message_id)
    return {"messages_list": [wire], "message_object_trees": [tree]}


def pulled_message(response: Any) -> Message | None:
    return serde.message_from_proto(response.messages_list[0]) if response.messages_list else None


def signed_headers(key: EllipticCurvePrivateKey) -> dict[str, str]:
    """Flower's node authentication: the time, signed."""
    time = datetime.now(UTC).isoformat()
    public_key = b64encode(asymmetric.public_key_to_bytes(key.public_key())).decode()
    signature = b64encode(asymmetric.sign_message(key, time.encode())).decode()
    return dict(zip(SIGNATURE_HEADERS, (public_key, time, signature), strict=True))


@dataclass(frozen=True)
class Signature:
    public_key: bytes
    time: str
    signature: bytes

    @classmethod
    def of(cls, headers: Mapping[str, str]) -> "Signature":
        """Raises KeyError or ValueError for a request that is not signed."""
        public_key, time, signature = (headers[name] for name in SIGNATURE_HEADERS)
        return cls(b64decode(public_key), time, b64decode(signature))

    def holds(self) -> bool:
        key = asymmetric.bytes_to_public_key(self.public_key)
        return asymmetric.verify_signature(key, self.time.encode(), self.signature)

    def seconds_ahead(self) -> float:
        return (datetime.fromisoformat(self.time) - datetime.now(UTC)).total_seconds()


def build_bundle(files: Mapping[str, bytes]) -> bytes:
    from flwr.cli.build import build_fab_from_files  # private, and slow to import

    return build_fab_from_files(files)[0]


def become_superlink(arguments: list[str], certificate: str) -> None:
    """Runs the command `flower-superlink` in this process, for holders of the certificate's key alone.

    Flower takes runs from anyone who reaches its port, and has no option that asks for a certificate.
    """
    import uvicorn
    from flwr.superlink.cli import flower_superlink  # private, and slow to import

    uvicorn.run = functools.partial(uvicorn.run, ssl_cert_reqs=ssl.CERT_REQUIRED, ssl_ca_certs=certificate)
    sys.argv = ["flower-superlink", *arguments]
    flower_superlink()
