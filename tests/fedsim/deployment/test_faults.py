"""Sites that fail, stay away or are stricter. They run as threads here, so that a test can steer them."""

import io
import json
import shutil
import threading
from concurrent.futures import Future

import numpy as np
import pytest
from rich.console import Console

from fedsim.clients import learners
from fedsim.compute import repeatable
from fedsim.core.errors import FedsimError
from fedsim.deployment.coordinator.reception import Reception
from fedsim.deployment.coordinator.study import Coordinator
from fedsim.deployment.coordinator.waiting import Absences, Waiter
from fedsim.deployment.hospital.client import take_part
from fedsim.deployment.hospital.participation import Participation
from fedsim.deployment.kits.enrolment import add_sites
from fedsim.deployment.kits.policy import read_policy
from fedsim.protocol.flower import from_content
from fedsim.protocol.messages import Action, Packet
from fedsim.study.scenario import load_scenario
from support import task_for


class Study:
    def __init__(self, consortium, monkeypatch):
        self.consortium, self.screen = consortium, io.StringIO()
        self.before_answer = lambda _site, _kind, _task: None
        answer, turn = Participation.answer, threading.Lock()

        def answer_in_turn(participation, request):
            site = participation.folder.parents[1].name
            self.before_answer(site, request.metadata.message_type, from_content(request.content).fields)
            with turn:  # torch's random state belongs to the process
                return answer(participation, request)

        monkeypatch.setattr(Participation, "answer", answer_in_turn)
        monkeypatch.setattr("fedsim.deployment.hospital.client._RETRY_SECONDS", 0.1)
        self._patch = monkeypatch

    def start(self, site):
        ended, consortium = Future(), self.consortium
        policy = read_policy(consortium.kits / site, data=str(consortium.files(site)), device="cpu")

        def run():
            try:
                ended.set_result(take_part(consortium.kit(site), policy, print, "any"))
            except BaseException as error:
                ended.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return ended

    def coordinate(self, *arms, **deployment):
        consortium, overrides = (
            self.consortium,
            {f"deployment.{key}": value for key, value in deployment.items()},
        )
        scenario, kit = load_scenario(consortium.scenario, None, arms, overrides), consortium.server_kit()
        invocation = {"scenario": "study.yaml", "data": None, "arms": arms, "overrides": overrides}
        Coordinator(scenario, kit, consortium.out, invocation, Console(file=self.screen)).run(kit.address)

    def lose_patience_when(self, condition):
        """In place of a short wait, which a busy machine would overrun elsewhere too."""
        wait, overdue = Waiter.wait, Waiter._overdue

        def watched(waiter, asked, missing, *rest, **options):
            def noted():
                self.waiter, self.missing = waiter, list(missing())
                return self.missing

            return wait(waiter, asked, noted, *rest, **options)

        self._patch.setattr(Waiter, "wait", watched)
        self._patch.setattr(Waiter, "_overdue", lambda *given: condition(self.missing) or overdue(*given))

    def read(self, name):
        return json.loads((self.consortium.out / name).read_text())


@pytest.fixture
def study(consortium, monkeypatch):
    with repeatable("cpu"):
        yield Study(consortium, monkeypatch)


def test_no_id_and_no_exception_text_reaches_the_coordinator(consortium, study, monkeypatch, caplog):
    received, admit = [], Reception.admit

    def recording(reception, method, path, headers):
        serve = admit(reception, method, path, headers)
        return lambda body: received.append(repr(headers).encode() + body) or serve(body)

    def failing(records, task, weights):
        raise ValueError(f"bad record {records.shard.patients[0]}")

    monkeypatch.setattr(Reception, "admit", recording)
    monkeypatch.setitem(learners.HANDLERS, Action.FIT, failing)
    clients = [study.start(site) for site in consortium.sites]
    with pytest.raises(FedsimError, match=r"Arm local failed.*site north.*its own log describes") as failure:
        study.coordinate("local", "federated-replay")
    for client in clients:
        assert "These arms did not finish: local" in str(client.exception(300))

    assert f"bad record {consortium.marker}" in caplog.text  # the site's own log
    assert list(study.read("run.json")["failed_arms"]) == ["local"]
    assert any(b"summand" in message for message in received)
    files = [path for folder in (consortium.out, consortium.kits / "server") for path in folder.rglob("*")]
    assert any(path.name == "model.safetensors" for path in files)
    seen = [*received, *(path.read_bytes() for path in files if path.is_file())]
    seen += [str(failure.value).encode(), study.screen.getvalue().encode()]
    assert not [content for content in seen if consortium.marker.encode() in content]


def test_a_sites_min_cell_holds_whatever_the_scenario_says(consortium, study):
    (consortium.kits / "south" / "policy.yaml").write_text("min_cell: 90")
    clients = [study.start(site) for site in consortium.sites]
    study.coordinate("federated-replay")
    assert [client.result(300) for client in clients] == [None, None]
    log = study.read("arms/federated-replay/seed-0/job.json")
    assert log["stages"][0]["sat_out"] == ["south"]
    trained = [stage["samples"]["south"] for stage in log["stages"] if "south" in stage["samples"]]
    assert len(trained) == 1
    assert trained[0] >= 90
    assert Action.OWN_FIGURES not in {each["kind"] for each in consortium.audit("south")}
    assert study.read("run.json")["deployment"]["sites"]["south"]["min_cell"] == 90
    assert "south uses min_cell 90" in study.screen.getvalue()


def test_the_wait_ends_by_naming_the_site_and_can_be_resumed(consortium, study):
    with pytest.raises(FedsimError, match=r"Waited 0.001 minutes for north \(not connected\), south"):
        study.coordinate("federated-replay", wait_minutes=0.001)
    stalled, released = threading.Event(), threading.Event()

    def stall(site, kind, task):
        if (site, kind, task.get("stage")) == ("south", Action.TRAIN, 1) and not released.is_set():
            stalled.set()
            released.wait()

    study.before_answer = stall
    study.lose_patience_when(lambda _missing: stalled.is_set() and not released.is_set())
    clients = [study.start(site) for site in consortium.sites]
    with pytest.raises(FedsimError, match=r"south \(.*to answer train.round. Run the same command again"):
        study.coordinate("federated-replay")
    released.set()
    study.coordinate("federated-replay")
    assert [client.result(300) for client in clients] == [None, None]
    assert not (consortium.out / "missed.json").exists()
    first_period = [each for each in consortium.audit("north") if each.get("stage") == 0]
    assert [each["round"] for each in first_period if each["kind"] == Action.TRAIN] == [0, 1, 2]


def test_a_quorum_goes_on_and_a_site_that_missed_a_consolidation_comes_back(consortium, study):
    """South is away from the first period's last round until the second period opens."""
    away, back = threading.Event(), threading.Event()

    def steer(site, kind, task):
        if (site, kind, task.get("stage"), task.get("round")) == ("south", Action.TRAIN, 0, 2):
            away.set()
            back.wait()
        if (site, kind, task.get("stage")) == ("north", Action.DESCRIBE, 1):
            back.set()
            consortium.until(lambda: not study.waiter.presence.absent)

    study.before_answer = steer
    study.lose_patience_when(lambda missing: missing == ["south"] and away.is_set() and not back.is_set())
    clients = [study.start(site) for site in consortium.sites]
    study.coordinate("federated-replay", quorum=1)
    assert [client.result(300) for client in clients] == [None, None]
    missed = [
        (each["site"], each["period"], each["round"], each["request"])
        for each in study.read("missed.json")["missed"]
    ]
    assert missed[:2] == [("south", "2019", 3, "train"), ("south", "2019", None, "consolidate")]
    assert {entry[:3] for entry in missed[2:]} == {("south", "2019", None)}  # the period's scoring
    assert study.read("run.json")["deployment"]["missed"] == {"south": len(missed)}
    assert f"Missed requests: south ({len(missed)})" in study.screen.getvalue()
    answered = [(each["kind"], each["stage"]) for each in consortium.audit("south") if "stage" in each]
    assert answered.index((Action.CONSOLIDATE, 0)) < answered.index((Action.TRAIN, 1))
    assert "south" in study.read("arms/federated-replay/seed-0/job.json")["stages"][1]["gate"]


def test_a_quorum_starts_without_a_site(consortium, study):
    """South has given its key and never approves. West gives none, so it is no part of the study."""
    add_sites(consortium.kits, ["west"])

    def lose_patience(missing):
        if missing == ["south", "west"]:
            consortium.command(
                "doctor", "--kit", consortium.kits / "south", "--data", consortium.files("south")
            )
        return missing in (["south"], ["west"])

    study.lose_patience_when(lose_patience)
    north = study.start("north")
    study.coordinate("local", "federated-replay", quorum=1)
    assert north.result(300) is None
    assert study.read("arms/local/seed-0/job.json")["not_scored"] == ["south"]
    log = study.read("arms/federated-replay/seed-0/job.json")
    assert "were absent, or lack an arm's model: south." in study.screen.getvalue()
    assert [entry["kind"] for entry in consortium.audit("south")] == ["key"]
    assert study.read("run.json")["cohort"]["sites"] == ["north", "south"]
    assert "A quorum began the study without: west" in (consortium.out / "report.html").read_text()
    for stage in log["stages"]:
        assert stage["sat_out"] == []  # which would say that it is too small
        assert stage["missed"][0] == {"site": "south", "round": None, "request": "describe"}


def test_a_miss_outlives_a_restart_and_only_the_same_request_clears_it(tmp_path):
    task = task_for(periods=("1",))
    first, later = (Packet(task.model_dump(mode="json"), {"w": np.full(1, value)}) for value in (1.0, 2.0))
    Absences(tmp_path).note(Action.VALIDATE, first, ["n", "s"], excused=["s"])
    Absences(tmp_path).note(Action.VALIDATE, later, ["n", "s"], excused=[])
    assert [each.site for each in Absences(tmp_path).missed] == ["s"]
    Absences(tmp_path).note(Action.VALIDATE, first, ["n", "s"], excused=[])
    assert not Absences(tmp_path).missed


def test_lost_state_is_an_error_even_under_a_quorum(consortium, study):
    def lose_state(site, kind, task):
        if (site, kind, task.get("stage")) == ("south", Action.DESCRIBE, 1):
            shutil.rmtree(next((consortium.kits / "south").glob("work/study-*/state")))

    study.before_answer = lose_state
    clients = [study.start(site) for site in consortium.sites]
    with pytest.raises(FedsimError, match=r"site south .* no longer has what it kept"):
        study.coordinate("federated-replay", quorum=1)
    assert all(isinstance(client.exception(300), FedsimError) for client in clients)


def test_the_server_stops_when_its_superlink_dies(study):
    study.lose_patience_when(lambda _missing: study.waiter._link.process.kill())
    with pytest.raises(FedsimError, match=r"SuperLink has ended.*Run the same command again"):
        study.coordinate("federated-replay")
