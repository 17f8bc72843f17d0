"""Runs two one-core Ray nodes on loopback, each with its own temporary folder, until its input closes."""

import os
import sys
from pathlib import Path

from fedsim.core.offline import silence_flower, silence_ray


def main(folder):
    silence_flower()
    silence_ray(loopback_only=True)
    (folder / "ray_bootstrap_config.yaml").write_text("{}")  # stops Ray from asking cloud metadata addresses
    os.environ |= {"HOME": str(folder), "RAY_TMPDIR": "/tmp"}
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    for node in range(2):
        (folder / f"node-{node}").mkdir()
        os.environ["TMPDIR"] = str(folder / f"node-{node}")
        cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=100 * 2**20)
    print("ready", cluster.address, flush=True)
    sys.stdin.read()
    cluster.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
