"""The real command on a real Ray: same results however it is run or stopped, and nothing left behind."""

import contextlib
import ipaddress
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import pytest

CLUSTER = Path(__file__).with_name("two_node_cluster.py")


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


class Launcher:
    """Starts commands, and knows their descendants by an inherited variable even once they are orphaned."""

    def __init__(self, folder):
        self.folder, self.mark, self.seen = folder, uuid.uuid4().hex, set()

    def start(self, *arguments):
        environment = os.environ | {"FEDSIM_TEST_MARK": self.mark, "SPT_NOENV": "1"}
        options = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "text": True,
        }
        command = [sys.executable, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=environment, start_new_session=True, **options)

    def fedsim(self, *arguments):
        return self.start("-m", "fedsim", "run", *arguments, "--out", "out")

    def note_descendants(self, process):
        self.seen.update(psutil.Process(process.pid).children(recursive=True))
        return self.seen

    def alive(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                ours = process in self.seen or process.environ().get("FEDSIM_TEST_MARK") == self.mark
                found += [process] if ours and process.status() != psutil.STATUS_ZOMBIE else []
        return found

    def running(self, title):
        """Ray names each worker after what it is doing."""
        found = []
        for process in self.alive():
            with contextlib.suppress(psutil.Error):
                found += [process] if title in "".join(process.cmdline()[:1]) else []
        return found

    def training(self):
        return any((self.folder / "out").glob("arms/replay/*/work/federation-0/RoundState-*"))


@pytest.fixture
def launcher(tmp_path):
    (tmp_path / "models.py").write_text("raise SystemExit('a user file shadowed a package')")
    launcher = Launcher(tmp_path)
    yield launcher
    for process in launcher.alive():
        process.kill()


def finish(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    return output


def is_loopback(address):
    parsed = ipaddress.ip_address(address.ip)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def test_two_jobs_give_the_same_files_as_one_and_stay_on_loopback(launcher, study, differing_files):
    process = launcher.fedsim(study, "--jobs", 2)
    wait_for(launcher.training)
    launcher.note_descendants(process)
    sockets = []
    for member in launcher.alive():
        with contextlib.suppress(psutil.NoSuchProcess):
            sockets += member.net_connections()
    assert any(socket.status == psutil.CONN_LISTEN for socket in sockets)
    assert all(
        is_loopback(address) for socket in sockets for address in (socket.laddr, socket.raddr) if address
    )
    assert "Synthetic data" in finish(process)
    assert differing_files(launcher.folder / "out") == []
    wait_for(lambda: not launcher.alive(), 30)


def test_a_run_resumes_after_ctrl_c_and_after_kill_9(launcher, study, differing_files):
    checkpoints = launcher.folder / "out/arms/replay/seed-0/work/federation-0"
    for stage, stop in enumerate(
        [lambda pid: os.killpg(pid, signal.SIGINT), lambda pid: os.kill(pid, signal.SIGKILL)]
    ):
        process = launcher.fedsim(study, "--jobs", 2)
        wait_for((checkpoints / f"RoundState-{stage}.safetensors").exists)
        launcher.note_descendants(process)
        stop(process.pid)
        output = process.communicate(timeout=120)[0]
        assert process.returncode == (130, -9)[stage] and "Traceback" not in output, output
        wait_for(lambda: not launcher.alive(), 60)
    assert not (launcher.folder / "out/summary.csv").exists()
    finish(launcher.fedsim(study, "--jobs", 1))
    assert differing_files(launcher.folder / "out") == []


def test_sites_on_actors_give_the_same_files_even_if_an_actor_dies(launcher, study, differing_files):
    longer = "--arm", "replay", "--set", "training.period_rounds=100"
    process = launcher.fedsim(study, *longer, "--jobs", 2)
    wait_for(lambda: launcher.note_descendants(process) and launcher.running("_SiteWorker.answer"))
    time.sleep(0.5)
    for actor in launcher.running("_SiteWorker"):
        actor.kill()
    finish(process)
    finish(launcher.start("-m", "fedsim", "run", study, *longer, "--jobs", 1, "--out", "alone"))
    weights = "arms/replay/seed-0/model/model.safetensors"
    assert (launcher.folder / "out" / weights).read_bytes() == (
        launcher.folder / "alone" / weights
    ).read_bytes()


def test_a_two_node_cluster_gives_the_same_files_though_a_worker_is_killed(launcher, study, differing_files):
    cluster = launcher.start(CLUSTER, launcher.folder)
    address = wait_for(lambda: (line := cluster.stdout.readline()).startswith("ready ") and line.split()[1])
    process = launcher.fedsim(study, "--ray-address", address)
    wait_for(
        lambda: any(launcher.folder.glob("node-*/fedsim-*/arms/replay/*/work/federation-0/StageResult-0*"))
    )
    launcher.note_descendants(cluster)
    workers = launcher.running("ray::_simulate")
    assert workers
    for worker in workers:
        worker.kill()
    finish(process)
    finish(cluster)
    assert differing_files(launcher.folder / "out") == []
    assert not list(launcher.folder.glob("out/arms/*/*/work"))
