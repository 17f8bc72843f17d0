"""A site's own record of all that it sends: a line of JSON per message, written before the message leaves."""

import hashlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedsim.core.storage import open_private
from fedsim.protocol.flower import Message, from_content, packed_content
from fedsim.protocol.messages import Packet

FORMAT_VERSION = 1
AUDIT_FILE = "audit.jsonl"
_OCCASION = ("arm", "seed", "stage", "round")


class Audit:
    def __init__(self, folder: Path, study: str) -> None:
        self._path, self._study = folder / AUDIT_FILE, study

    def introduction(self, kind: str, sent: bytes) -> None:
        self._write(kind, {"fields": json.loads(sent)}, sent)

    def reply(self, request: Message, reply: Message) -> None:
        kind, asked = request.metadata.message_type, occasion(request)
        if reply.has_error():
            self._write(kind, asked | {"error_code": reply.error.code}, b"")
            return
        sent = packed_content(reply.content)
        packet = Packet.from_bytes(sent)
        arrays = {
            name: {"shape": array.shape, "type": array.dtype.name, "bytes": array.nbytes}
            for name, array in packet.arrays.items()
        }
        self._write(kind, asked | {"fields": packet.fields, "arrays": arrays}, sent)

    def _write(self, kind: str, details: Mapping[str, Any], sent: bytes) -> None:
        entry = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "study": self._study,
            "kind": kind,
            "bytes": len(sent),
            "sha256": hashlib.sha256(sent).hexdigest(),
            **details,
            "format_version": FORMAT_VERSION,
        }
        with open_private(self._path) as file:
            file.write(json.dumps(entry) + "\n")


def occasion(request: Message) -> dict[str, Any]:
    try:
        fields = from_content(request.content).fields
        return {key: fields[key] for key in _OCCASION if key in fields}
    except Exception:  # an unreadable request is answered with an error, and that too is recorded
        return {}
