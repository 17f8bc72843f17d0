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

import fedsim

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
    wait_for(lambda: launcher.note_descendants(process) and launcher.running("ray::"))
    sockets = []
    for member in launcher.alive():
        with contextlib.suppress(psutil.NoSuchProcess):
            sockets += member.net_connections()
    assert any(socket.status == psutil.CONN_LISTEN for socket in sockets)
    assert all(
        is_loopback(address) for socket in sockets for address in (socket.laddr, socket.raddr) if address
    )
    # Without this file, Ray would ask the clouds' metadata addresses where it runs.
    (raylet,) = launcher.running("raylet")
    assert Path(raylet.environ()["HOME"], "ray_bootstrap_config.yaml").read_text() == "{}"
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


def test_workers_and_site_actors_give_the_same_files_even_if_they_die(launcher, study, differing_files):
    """The caller takes the long job, a worker takes the others, and its core then goes to an actor."""
    longer = "--set", "training.period_rounds=200"
    process = launcher.fedsim(study, *longer, "--jobs", 2)
    for title in "ray::_simulate", "_SiteWorker.answer":
        for worker in wait_for(
            lambda title=title: launcher.note_descendants(process) and launcher.running(title)
        ):
            worker.kill()
    finish(process)
    assert (
        differing_files(launcher.folder / "out", "local")
        == differing_files(launcher.folder / "out", "trees")
        == []
    )
    finish(
        launcher.start(
            "-m", "fedsim", "run", study, *longer, "--arm", "replay", "--jobs", 1, "--out", "alone"
        )
    )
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


STRANGER = """
import os, sys, threading
from fedsim.simulation.embedded_ray import embedded_ray

for attempt in range(2):
    with embedded_ray(1) as embedded:
        assert embedded.connect(threading.Event())
        import ray, subprocess

        assert ray.get(ray.remote(lambda: 7).remote()) == 7
        address = ray.get_runtime_context().gcs_address
        ask = [sys.executable, "-c", f"import ray; ray._raylet.GcsClient({address!r}).get_all_node_info()"]
        for token in os.environ["RAY_AUTH_TOKEN"], "another":
            environment = os.environ | {"RAY_AUTH_TOKEN": token, "RAY_py_gcs_connect_timeout_s": "1"}
            answer = subprocess.run(ask, env=environment, capture_output=True, text=True)
            assert answer.returncode == 0 or "token" in answer.stderr, answer.stderr
            print("refused" if answer.returncode else "let in")
    assert "RAY_AUTH_TOKEN" not in os.environ and not ray.is_initialized()
"""


def test_each_embedded_ray_of_a_process_lets_in_only_its_own_token(launcher):
    assert finish(launcher.start("-c", STRANGER)).splitlines() == ["let in", "refused"] * 2


def test_a_run_goes_on_alone_if_ray_does_not_start(study, tmp_path, differing_files, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", "not json")
    with pytest.warns(UserWarning, match="Ray did not start"):
        fedsim.run(study, out=tmp_path, jobs=2, quiet=True)
    assert differing_files(tmp_path) == []


CALLERS_RAY = """
import sys, threading, fedsim
from fedsim.simulation.embedded_ray import embedded_ray

with embedded_ray(1) as callers:
    callers.connect(threading.Event())
    fedsim.run(sys.argv[1], out="out", jobs=2, quiet=True)
    assert sys.modules["ray"].is_initialized()
"""


def test_a_ray_that_the_caller_joined_is_used_and_left_running(launcher, study, differing_files):
    process = launcher.start("-c", CALLERS_RAY, study)
    wait_for(lambda: launcher.note_descendants(process) and launcher.running("ray::_simulate"))
    assert len(launcher.running("raylet")) == 1
    finish(process)
    assert differing_files(launcher.folder / "out") == []
