"""The overhead of a round in a fedsim deployment and in a stock Flower one, on loopback.

    python benchmarks/deployment_overhead.py

Both run deployment_echo.py with TLS and node authentication. Fails if fedsim takes over a fifth of stock.
"""

import argparse
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from cryptography.hazmat.primitives import serialization

from fedsim.clients.audit import Audit
from fedsim.core.schema import Schema
from fedsim.data.cohort import Provenance
from fedsim.deployment.coordinator.grid import LinkGrid
from fedsim.deployment.coordinator.host import hosting
from fedsim.deployment.coordinator.members import Members
from fedsim.deployment.hospital.client import Node, give_key
from fedsim.deployment.kits import ServerKit, SiteKit
from fedsim.deployment.kits.enrolment import found_federation
from fedsim.deployment.transport.connection import Connection
from fedsim.deployment.transport.superlink import BUNDLE_FILES, free_port
from fedsim.protocol.flower import Context, RecordDict  # which also turns Flower's telemetry off
from fedsim.protocol.handshake import Introduction, Proposal
from fedsim.study.arm import Deployment

NODES = {"north": 2, "south": 3}
PATIENCE_SECONDS = 900


@contextmanager
def running(command, log):
    with (
        log.open("wb") as output,
        psutil.Popen(list(map(str, command)), stdout=output, stderr=output) as process,
    ):
        try:
            yield
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in [process, *process.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()


def until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("Timed out.")
        time.sleep(0.2)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def time_stock(folder, kit, rounds):
    port, result, app = free_port(), folder / "stock.json", folder / "app"
    address, certificate = f"127.0.0.1:{port}", kit.certificate_file
    app.mkdir()
    shutil.copy(Path(__file__).with_name("deployment_echo.py"), app)
    project = BUNDLE_FILES["pyproject.toml"].decode()
    project = project.replace("fedsim.server.app:app", "deployment_echo:server")
    project = project.replace("fedsim.clients.app:app", "deployment_echo:client")
    (app / "pyproject.toml").write_text(
        f"{project}[tool.flwr.app.config]\nrounds = {rounds}\nresult = {json.dumps(str(result))}\n"
    )
    (folder / "config.toml").write_text(
        f'[superlink.stock]\naddress = "{address}"\nroot-certificates = {json.dumps(str(certificate))}\n'
    )
    os.environ["FLWR_HOME"] = str(folder)
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    tls = ["--ssl-ca-certfile", certificate, "--ssl-certfile", certificate, "--ssl-keyfile", kit.key_file]
    with ExitStack() as stack:
        link = ["flower-superlink", "--host", "127.0.0.1", "--port", port, "--enable-supernode-auth", *tls]
        stack.enter_context(running(link, folder / "link.log"))
        until(lambda: listening(port))
        for site in NODES:
            key, private, public = (
                SiteKit(kit.folder.with_name(site)).key,
                folder / site,
                folder / f"{site}.pub",
            )
            encodings, form = serialization.Encoding, serialization.PrivateFormat.OpenSSH
            private.write_bytes(key.private_bytes(encodings.PEM, form, serialization.NoEncryption()))
            public.write_bytes(
                key.public_key().public_bytes(encodings.OpenSSH, serialization.PublicFormat.OpenSSH)
            )
            subprocess.run(
                ["flwr", "supernode", "register", public, "stock"], check=True, capture_output=True
            )
            node = ["flower-supernode", "--superlink", address, "--root-certificates", certificate]
            node += ["--auth-supernode-private-key", private, "--host", "127.0.0.1", "--port", free_port()]
            stack.enter_context(running(node, folder / f"stock-{site}.log"))
        subprocess.run(["flwr", "run", app, "stock"], check=True, capture_output=True)
        until(lambda: result.exists() and result.stat().st_size)
    return json.loads(result.read_text())


def time_fedsim(folder, kit, rounds):
    import deployment_echo

    result = folder / "fedsim.json"
    proposal = Proposal(
        study="0" * 16, scenario="echo", data={}, files=(), arms={}, seeds=(0,), min_cell=5, quorum=None
    )
    members = Members(proposal, list(NODES), folder / "out")
    rules = Deployment(wait_minutes=PATIENCE_SECONDS / 60)
    with ExitStack() as stack:
        host = stack.enter_context(hosting(kit, kit.address, members, rules, lambda _line: None))
        for site in NODES:
            command = [sys.executable, __file__, "--site", kit.folder.with_name(site)]
            stack.enter_context(running(command, folder / f"fedsim-{site}.log"))
        host.gather_keys()
        host.gather_approvals()
        with host.link.new_run() as run:
            context = Context(run.id, 1, {}, RecordDict(), {"rounds": rounds, "result": str(result)})
            deployment_echo.server(LinkGrid(run, host.waiter, NODES), context)
    return json.loads(result.read_text())


def be_site(kit):
    """The client's own loop and audit log, around the echo."""
    import deployment_echo

    connection = Connection(SiteKit(kit))
    give_key(connection, kit, connection.offer())
    until(lambda: not connection.offer().awaited)
    proposal = connection.offer().proposal
    introduction = Introduction(
        approved=proposal.fingerprint,
        features=Schema(series=(), max_length=1),
        periods=("all",),
        provenance=Provenance(data="simulated", sites="simulated", periods=None, notes={}),
        min_cell=5,
        own_scores=True,
        device="cpu",
        torch="",
    )
    connection.join(introduction.model_dump_json().encode())
    context = Context(0, connection.node, {}, RecordDict(), {})
    audit = Audit(kit, proposal.study)

    def answer(request):
        reply = deployment_echo.client(request, context)
        audit.reply(request, reply)
        return reply

    Node(connection, print).serve(answer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--stock-rounds", type=int, default=8)
    parser.add_argument("--site", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.site:
        return be_site(options.site)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        found_federation(folder / "kits", f"127.0.0.1:{free_port()}", list(NODES))
        kit = ServerKit(folder / "kits" / "server")
        times = {"fedsim": time_fedsim(folder, kit, options.rounds)}
        times["stock Flower"] = time_stock(folder, kit, options.stock_rounds)
    for name, seconds in times.items():
        print(
            f"{name:13} median {statistics.median(seconds):.3f} s, mean {statistics.mean(seconds):.3f} s, "
            f"{min(seconds):.3f} to {max(seconds):.3f} s, over {len(seconds)} rounds"
        )
    ratio = statistics.median(times["stock Flower"]) / statistics.median(times["fedsim"])
    print(f"fedsim takes 1/{ratio:.0f} of stock. {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}.")
    return int(ratio < 5)


if __name__ == "__main__":
    sys.exit(main())
