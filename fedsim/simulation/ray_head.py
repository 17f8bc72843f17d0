"""The embedded Ray's head, as a script. Once it is up, it writes its address into its private home."""

import signal
import sys
from pathlib import Path
from typing import Any

from ray._private.node import Node
from ray._private.parameter import RayParams

_OBJECT_STORE_BYTES = 100 * 2**20  # jobs map their data from disk, so little passes through it


class _LeanNode(Node):
    """`ray.init` would start three more Python processes, which a run on one machine has no use for."""

    def start_api_server(self, **_options: Any) -> None:
        self._webui_url = ""


def serve(home: Path, workers: int) -> None:
    parameters = RayParams(
        num_cpus=workers,
        object_store_memory=_OBJECT_STORE_BYTES,
        temp_dir=str(home),
        include_dashboard=False,
        include_log_monitor=False,  # type: ignore[arg-type]
        no_monitor=True,
    )
    node = _LeanNode(parameters, head=True)
    (home / "address.partial").write_text(node.address)
    (home / "address.partial").rename(home / "address")
    signal.pause()


if __name__ == "__main__":
    serve(Path.home(), int(sys.argv[1]))
