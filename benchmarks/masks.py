"""What the masks cost: in a deployed round at four sites, and for one site with 199 peers.

    python benchmarks/masks.py

A real server and four clients train the default PRISM on loopback, in turns with and without the masks. The
other side is the same code with `Release`'s masking left out, which no user can do.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedsim.deployment.kits.enrolment import found_federation
from fedsim.deployment.transport.superlink import free_port
from fedsim.protocol.sums import MaskKeys, pair_masks

SITES = [f"hospital-{number}" for number in range(1, 5)]
DATA = ["--set", "data.sites={by: random, count: 4}", "--set", "data.synthetic.patients=1200"]
DATA += ["--set", "seeds=[0]", "--set", "data.periods={by: era, order: [CareVue, MetaVision]}"]
ROUNDS, WORDS = 40, 100_000
FEDSIM = [sys.executable, "-m", "fedsim"]
UNMASKED = [
    sys.executable,
    "-c",
    "from fedsim.clients.release import _Masks; from fedsim.cli import main; "
    "_Masks.cover = lambda _self, _request, summand: summand(); main()",
]


def many_peers() -> float:
    own = X25519PrivateKey.generate()
    roster = {f"peer-{number}": X25519PrivateKey.generate().public_key() for number in range(199)}
    started = time.perf_counter()
    pair_masks("site", MaskKeys("study", own, roster).with_peers(roster, b"request"), WORDS)
    return time.perf_counter() - started


def deployed_round(folder: Path, shards: Path, client: list[str]) -> float:
    """The second period's, which has no start-up in it. Its scaling and calibration count as rounds' time."""
    kits, quiet = folder / "kits", {"stdout": subprocess.DEVNULL, "stdin": subprocess.DEVNULL}
    found_federation(kits, f"127.0.0.1:{free_port()}", SITES)
    clients = [
        subprocess.Popen(
            [*client, "client", "--kit", kits / site, "--data", shards / site, "--approve", "any"], **quiet
        )
        for site in SITES
    ]
    arm = f"arms.timed={{arrival: incremental, memory: cumulative, training: {{period_rounds: {ROUNDS}}}}}"
    options = [*DATA, "--set", arm, "--arm", "timed", "--out", folder / "out"]
    try:
        subprocess.run(
            [*FEDSIM, "server", "mimic3_yearly", "--kit", kits / "server", *options], check=True, **quiet
        )
        for each in clients:
            each.wait(60)
    finally:
        for each in clients:
            each.kill()
    return (
        json.loads((folder / "out/arms/timed/seed-0/job.json").read_text())["stages"][1]["seconds"] / ROUNDS
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=2)
    runs = parser.parse_args().runs
    print(f"199 peers, {WORDS:,} values: {statistics.median(many_peers() for _ in range(5)):.3f} s")
    with tempfile.TemporaryDirectory() as scratch:
        shards = Path(scratch, "shards")
        subprocess.run([*FEDSIM, "data", "split", "mimic3_yearly", *DATA, "--out", shards], check=True)
        for run in range(runs):
            masked = deployed_round(Path(scratch, f"masked-{run}"), shards, FEDSIM)
            plain = deployed_round(Path(scratch, f"plain-{run}"), shards, UNMASKED)
            print(f"A round at 4 sites: {masked:.3f} s masked, {plain:.3f} s not, {masked / plain - 1:+.0%}")


if __name__ == "__main__":
    main()
