import json
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import psutil
import pytest
import yaml
from click.testing import CliRunner

from fedsim.cli import main
from fedsim.deployment.kits import ServerKit, SiteKit
from fedsim.deployment.kits.enrolment import found_federation
from fedsim.deployment.transport.superlink import free_port
from fedsim.protocol.handshake import Proposal
from fedsim.study.scenario import load_scenario

PATIENCE = 300  # seconds; only a hang takes this long
SCENARIO = {
    "data": {
        "source": "tables",
        "file": "visits.csv",
        "patient": "id",
        "label": "died",
        "max_visits": 1,
        "features": ["pulse", "lactate"],
        "sites": {"by": "hospital"},
        "periods": {"by": "year"},
    },
    "seeds": [0],
    "training": {"first_period_rounds": 3, "period_rounds": 3, "rounds": 3},
    "memories": {"replay": {"generator_steps": 3}},
    "deployment": {"wait_minutes": PATIENCE / 60},
    "arms": {
        "centralized": {"scope": "centralized", "model": "logistic"},
        "local": {"scope": "local", "model": "lightgbm"},
        "federated-replay": {"arrival": "incremental", "memory": "replay"},
        "scaffold": {"strategy": {"name": "scaffold", "site_heads": True}},
    },
}


class Consortium:
    """Two hospitals' tables, a scenario and kits in one folder, and the processes started there."""

    sites = ("north", "south")
    marker = "MRN-7Q4Z"  # in every patient's id

    def __init__(self, folder):
        self.folder, self._processes = folder, []
        self.scenario, self.kits, self.out = folder / "study.yaml", folder / "kits", folder / "out"
        self.scenario.write_text(yaml.safe_dump(SCENARIO, sort_keys=False))
        random, count = np.random.default_rng(0), 480
        died = random.random(count) < 0.3
        visits = pd.DataFrame(
            {
                "id": [f"{self.marker}-{row}" for row in range(count)],
                "hospital": random.choice(self.sites, count),
                "year": random.choice([2019, 2020, 2021], count),
                "pulse": random.normal(80 + 12 * died, 10).round(),
                "lactate": random.lognormal(size=count).round(1),
                "died": np.where(died, "yes", "no"),
            }
        )
        for name, table in [("everyone", visits), *visits.groupby("hospital")]:
            self.files(name).mkdir(parents=True)
            table.to_csv(self.files(name) / "visits.csv", index=False)
        self.address = f"127.0.0.1:{free_port()}"
        found_federation(self.kits, self.address, self.sites)

    def files(self, site):
        return self.folder / "files" / site

    def server_kit(self):
        return ServerKit(self.kits / "server")

    def kit(self, site):
        return SiteKit(self.kits / site)

    def work(self, site):
        return self.kits / site / "work"

    def proposal(self, *arms, **overrides):
        return Proposal.of(load_scenario(self.scenario, None, arms, overrides), "0" * 16)

    def audit(self, site):
        path = self.work(site) / "audit.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def command(self, *arguments):
        """In this process."""
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    def refusal(self, *arguments):
        result = self.command(*arguments)
        assert result.exit_code == 1, result.output
        (line,) = result.stderr.splitlines()
        return line

    def split(self, *options):
        shards = self.folder / "shards"
        result = self.command(
            "data", "split", self.scenario, "--data", self.files("everyone"), "--out", shards, *options
        )
        assert result.exit_code == 0, result.output
        return shards

    def start(self, *arguments):
        """As a process of its own, whose `output()` is what it has printed."""
        log = self.folder / f"{arguments[0]}-{len(self._processes)}.log"
        with log.open("wb") as output:
            command = [sys.executable, "-m", "fedsim", *map(str, arguments)]
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=self.folder
            )
        process.output = log.read_text
        self._processes.append(process)
        return process

    def finish(self, *processes):
        """Fails with the first that fails, for which the others would wait."""
        self.until(lambda: any(codes := [each.poll() for each in processes]) or None not in codes)
        for process in processes:
            assert not process.returncode, process.output()

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, [process.output() for process in self._processes]
            time.sleep(0.01)

    def until_ended(self, process):
        def ended():
            with suppress(psutil.NoSuchProcess):
                return process.status() == psutil.STATUS_ZOMBIE
            return True

        self.until(ended)

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        for process in self._processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module", autouse=True)
def no_proxy():
    """A client honours HTTPS_PROXY, and these stay on loopback."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture
def consortium(tmp_path):
    with Consortium(tmp_path) as made:
        yield made


@pytest.fixture(scope="module")
def shared_consortium(tmp_path_factory):
    with Consortium(tmp_path_factory.mktemp("consortium")) as made:
        yield made
