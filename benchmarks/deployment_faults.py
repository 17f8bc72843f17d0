"""A server and three clients, each in network and mount namespaces of its own, against `fedsim run`.

    sudo .venv/bin/python benchmarks/deployment_faults.py [--patients 5400]

The study runs undisturbed, and again while a client is killed, the server is killed, and a link drops every
packet for a minute. Fails unless both give the simulation's model.safetensors. Needs iproute2 and nftables.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

SITES = ["hospital-1", "hospital-2", "hospital-3"]
HOSTS = ["server", *SITES]
NETWORK, PORT = "192.0.2", 8443  # the addresses exist only inside the namespaces
ARM = "federated-replay"
MODEL = f"arms/{ARM}/seed-0/model/model.safetensors"
FEDSIM = [sys.executable, "-m", "fedsim"]
PATIENCE_SECONDS, CUT_SECONDS = 1_200, 60


def shell(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def require(condition, failure):
    if not condition:
        sys.exit(f"FAILED: {failure}")


class Network:
    """The hosts' links meet at a bridge in a namespace of its own, with no way out."""

    def __init__(self, stack):
        self.names = {host: f"fedsim-{os.getpid()}-{host}" for host in ["switch", *HOSTS]}
        for name in self.names.values():
            shell("ip", "netns", "add", name)
            stack.callback(shell, "ip", "netns", "delete", name)
        self.ip("switch", "link add name bridge0 up type bridge")
        for number, host in enumerate(HOSTS, 1):
            self.ip("switch", f"link add port{number} type veth peer name eth0 netns {self.names[host]}")
            self.ip("switch", f"link set port{number} master bridge0 up")
            self.ip(host, f"address add {NETWORK}.{number}/24 dev eth0")
            self.ip(host, "link set eth0 up")
            self.ip(host, "link set lo up")

    def ip(self, host, words):
        shell("ip", "-n", self.names[host], *words.split())

    def inside(self, host):
        return ["ip", "netns", "exec", self.names[host]]

    def cut(self, host, seconds):
        """Silently, so that open connections hang instead of failing."""
        chains = " ".join(
            f"chain {hook} {{ type filter hook {hook} priority 0; policy drop; }};"
            for hook in ("input", "output")
        )
        shell(*self.inside(host), "nft", f"table inet cut {{ {chains} }}")
        time.sleep(seconds)
        shell(*self.inside(host), "nft", "delete table inet cut")


class Study:
    """Each host sees one folder of the study, which holds its kit and its shard."""

    def __init__(self, folder, network, data_settings, stack):
        self.folder, self.network, self.settings, self.stack = folder, network, data_settings, stack
        self.processes, self.home = {}, folder.parent.with_name("home")
        self.home.mkdir(exist_ok=True)
        folder.mkdir()
        shell(
            *FEDSIM,
            "federation",
            "init",
            folder / "kits",
            "--address",
            f"{NETWORK}.1:{PORT}",
            "--site",
            *SITES,
        )
        shell(*FEDSIM, "data", "split", "mimic3_yearly", *data_settings, "--out", folder / "shards")
        for host in HOSTS:
            (folder / host).mkdir()
            (folder / "kits" / host).rename(folder / host / "kit")
            if host in SITES:
                (folder / "shards" / host).rename(folder / host / "shard")
        for host in HOSTS:
            visible = shell(*self.as_host(host), "find", folder.parents[1], "-name", "stays.parquet").split()
            wanted = [str(self.home / "shard" / "stays.parquet")] if host in SITES else []
            require(visible == wanted, f"{host} can read {visible}")

    def as_host(self, host):
        """Shows the host's folder as its home, covers all others, and gives up the right to undo that."""
        script = 'mount --bind "$1" "$2" && mount -t tmpfs none "$3" && cd "$2" && shift 3 && exec "$@"'
        mounts = [
            "unshare",
            "--mount",
            "sh",
            "-c",
            script,
            "sh",
            self.folder / host,
            self.home,
            self.folder.parent,
        ]
        return [*self.network.inside(host), *mounts, "setpriv", "--bounding-set=-all", "--inh-caps=-all"]

    def start(self, host):
        arguments = ["client", "--kit", "kit", "--data", "shard", "--device", "cpu", "--approve", "any"]
        if host == "server":
            arguments = [
                "server",
                "mimic3_yearly",
                "--kit",
                "kit",
                "--out",
                "out",
                "--arm",
                ARM,
                *self.settings,
            ]
        with (self.folder / f"{host}.log").open("ab") as log:
            self.processes[host] = subprocess.Popen(
                [*self.as_host(host), *FEDSIM, *arguments],
                env={"HOME": str(self.home), "PATH": os.environ["PATH"]},
                stdout=log,
                stderr=log,
            )
        self.stack.callback(self.processes[host].kill)

    def kill_and_restart(self, host):
        require(self.processes[host].poll() is None, f"{host} had ended before it was killed")
        self.processes[host].kill()
        self.processes[host].wait()
        self.start(host)

    def log(self, host):
        return (self.folder / f"{host}.log").read_text()

    def until_training(self, site, stage):
        """Returns when the site has computed that period's second round, and is about to send it."""
        audit, deadline = self.folder / site / "kit/work/audit.jsonl", time.monotonic() + PATIENCE_SECONDS
        while not audit.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        with audit.open() as lines:
            while f'"stage": {stage}, "round": 1' not in (line := lines.readline()):
                require(time.monotonic() < deadline, f"no progress:\n{self.log('server')}")
                time.sleep(0 if line else 0.005)

    def finish(self):
        for host, process in self.processes.items():
            require(process.wait(PATIENCE_SECONDS) == 0, self.log(host))
        for name in self.network.names.values():
            require(not shell("ip", "netns", "pids", name), f"a process is left in {name}")
        received = [
            next((self.folder / site).glob("kit/work/*/models/*/*/model.safetensors")) for site in SITES
        ]
        return {digest(path) for path in [self.folder / "server" / "out" / MODEL, *received]}


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def disturb(study):
    study.until_training("hospital-1", 1)
    for site in SITES:
        require(not shell(*study.network.inside(site), "ss", "-Hltu"), f"{site} has an open port")
    study.until_training("hospital-1", 2)
    study.kill_and_restart("hospital-1")
    study.until_training("hospital-2", 5)
    study.kill_and_restart("server")
    study.until_training("hospital-3", 8)
    study.network.cut("hospital-3", CUT_SECONDS)
    for sign in ("hospital-1 has joined again", "Waiting for hospital-3 (last heard"):
        require(sign in study.log("server"), f"the server never said '{sign}'")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=5_400)
    patients = parser.parse_args().patients
    settings = ["--set", "data.sites={by: random, count: 3}", "--set", f"data.synthetic.patients={patients}"]
    settings += ["--set", "seeds=[0]"]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()), "hidden")
        pooled = folder / "pooled"
        os.environ["FEDSIM_CACHE"] = str(pooled / "cache")
        shell(
            *FEDSIM,
            "run",
            "mimic3_yearly",
            *settings,
            "--arm",
            ARM,
            "--device",
            "cpu",
            "--out",
            pooled / "out",
        )
        simulated, network = digest(pooled / "out" / MODEL), Network(stack)
        print(f"{'simulated':12} {simulated}", flush=True)
        for name in ("undisturbed", "disturbed"):
            study, started = Study(folder / name, network, settings, stack), time.monotonic()
            for host in HOSTS:
                study.start(host)
            if name == "disturbed":
                disturb(study)
            digests = study.finish()
            print(f"{name:12} {' '.join(digests)}  in {time.monotonic() - started:.0f} s", flush=True)
            require(digests == {simulated}, "the models differ")
        print(f"\nThe disturbed server said:\n{study.log('server')}")


if __name__ == "__main__":
    main()
