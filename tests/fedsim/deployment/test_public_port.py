"""What a real gateway and SuperLink accept and refuse. These tests also use every private name of Flower."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import httpx
import psutil
import pytest

from fedsim.core.errors import FedsimError
from fedsim.deployment.coordinator.grid import LinkGrid
from fedsim.deployment.coordinator.host import hosting, send_results
from fedsim.deployment.coordinator.members import Members
from fedsim.deployment.hospital.client import give_key
from fedsim.deployment.hospital.participation import Participation
from fedsim.deployment.kits import ServerKit, SiteKit
from fedsim.deployment.kits.credentials import new_key
from fedsim.deployment.kits.enrolment import add_sites, found_federation, revoke_sites
from fedsim.deployment.kits.policy import Policy
from fedsim.deployment.transport import gateway, superlink
from fedsim.deployment.transport.connection import Connection, NotJoined
from fedsim.protocol import flower, handshake
from fedsim.protocol.flower import Error, Message, from_content, to_content
from fedsim.protocol.handshake import JOIN_PATH, OFFER_PATH
from fedsim.protocol.messages import Action, Fault, Packet
from fedsim.server.sites import EXCUSED
from fedsim.study.scenario import load_scenario

NODES = {"north": 2, "south": 3}


@pytest.fixture(scope="module")
def told():
    return []


@pytest.fixture(scope="module")
def host(shared_consortium, told):
    add_sites(shared_consortium.kits, ["west"])
    kit, scenario = shared_consortium.server_kit(), load_scenario(shared_consortium.scenario)
    members = Members(shared_consortium.proposal(), kit.roster().sites, shared_consortium.out)
    with hosting(kit, kit.address, members, scenario.deployment, told.append) as opened:
        for site in members.sites:
            connection = Connection(shared_consortium.kit(site))
            give_key(connection, shared_consortium.work(site), connection.offer())
        opened.reception.fix_keys()
        yield opened


@pytest.fixture
def consortium(shared_consortium, host):
    return shared_consortium


def joined(consortium, site):
    connection = Connection(consortium.kit(site))
    policy = Policy(data=consortium.files("everyone"), out=consortium.work(site))
    study = Participation(policy, "cpu", connection.offer(), print)
    connection.replies = study.kept.replies
    connection.join(study.introduction.model_dump_json().encode())
    return connection


def question(site, **fields):
    return Message(to_content(Packet(fields)), NODES[site], "query.anything")


def refusal_of(consortium, kit):
    return consortium.refusal("client", "--kit", kit, "--data", consortium.files("north"))


def test_an_unenrolled_key_is_refused(consortium, tmp_path):
    kit = shutil.copytree(consortium.kits / "north", tmp_path / "kit")
    (kit / "site.key").unlink()
    new_key(kit / "site.key")
    assert "its key is not enrolled" in refusal_of(consortium, kit)


def test_an_enrolled_public_key_is_not_enough(consortium):
    public_key, *_ = flower.SIGNATURE_HEADERS
    north, south = (Connection(consortium.kit(site)) for site in consortium.sites)
    headers = flower.signed_headers(south.kit.key)
    headers[public_key] = flower.signed_headers(north.kit.key)[public_key]
    assert south.http.post(OFFER_PATH, headers=headers).status_code == 403
    assert south.http.post(OFFER_PATH).status_code == 403


def test_a_key_revoked_in_a_running_study_is_refused(consortium, told):
    connection = joined(consortium, "west")
    revoke_sites(consortium.kits, ["west"])
    with pytest.raises(FedsimError, match="its key has been revoked"):
        connection.heartbeat()
    assert "its key has been revoked" in refusal_of(consortium, consortium.kits / "west")
    assert any(line.startswith("Refused west") for line in told)


def test_a_site_added_after_the_start_waits_for_the_next_study(consortium):
    (kit,) = add_sites(consortium.kits, ["east"])
    assert "this study began without it" in refusal_of(consortium, kit)


def test_a_kit_from_another_federation_is_refused(consortium, tmp_path):
    (kit,) = found_federation(tmp_path / "other", consortium.address, ["north"])
    assert "the kit is from another federation" in refusal_of(consortium, kit)


def test_another_version_is_refused(consortium, tmp_path, told):
    metadata = tmp_path / "fedsim-9.9.dist-info" / "METADATA"
    metadata.parent.mkdir()
    metadata.write_text("Metadata-Version: 2.1\nName: fedsim\nVersion: 9.9\n")
    options = ["--kit", consortium.kits / "north", "--data", consortium.files("north")]
    ended = subprocess.run(
        [sys.executable, "-m", "fedsim", "client", *options],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert ended.returncode == 1
    assert ended.stderr.startswith("Error: The coordinator refused this site: it runs fedsim 9.9")
    assert any(line.startswith("Refused north: it runs fedsim 9.9") for line in told)


def test_other_code_under_the_same_version_is_refused(consortium, monkeypatch):
    def software_if(change):
        with monkeypatch.context() as patch:
            patch.setattr(
                Path, "read_text", lambda path, *given, **options: change(path, read(path, *given, **options))
            )
            return handshake.software.__wrapped__()

    read = Path.read_text
    assert software_if(lambda _path, text: text) == handshake.software()
    for name in ("release.py", "approval.py", "federation.py"):
        edited = software_if(lambda path, text, name=name: text + "#" * (path.name == name))
        connection = Connection(consortium.kit("north"))
        connection.http.headers[handshake.VERSION_HEADER] = edited
        with pytest.raises(FedsimError, match=r"it runs fedsim \S+ \(code .* Install the same"):
            connection.offer()


def test_a_wrong_clock_is_named(consortium, monkeypatch):
    class Fast(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(hours=1)

    connection = Connection(consortium.kit("north"))
    with monkeypatch.context() as patch:
        patch.setattr(flower, "datetime", Fast)
        headers = flower.signed_headers(connection.kit.key)
    assert "s ahead of the coordinator's" in connection.http.post(OFFER_PATH, headers=headers).text


def test_a_run_cannot_be_submitted_over_the_public_port(consortium, host):
    connection = joined(consortium, "north")
    headers, bundle = flower.signed_headers(connection.kit.key), flower.build_bundle(superlink.BUNDLE_FILES)
    with pytest.raises(httpx.HTTPStatusError) as refused:
        flower.START_RUN.call(connection.http, headers, fab={"content": bundle})
    assert refused.value.response.status_code == 404
    assert "accepts no runs" in refused.value.response.text
    assert not host.link.call(flower.ACQUIRE_TASK, supported_task_types=[flower.SERVER_APP_TASK]).token
    closed = [flower.REGISTER_NODE.path, flower.ACQUIRE_TASK.path, "/v1/fleet/get-fab", "/docs"]
    assert {connection.http.post(path, headers=headers).status_code for path in closed} == {404}


def test_the_superlink_listens_on_loopback_and_serves_the_coordinators_key_alone(consortium, host, tmp_path):
    sockets = psutil.Process(host.link.process.pid).net_connections()
    (port,) = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
    assert port.ip == "127.0.0.1"
    found_federation(tmp_path / "other", consortium.address, ["north"])
    other, with_other_key = ServerKit(tmp_path / "other/server"), consortium.kit("north").trust
    with_other_key.load_cert_chain(other.certificate_file, other.key_file)

    def submit(trust):
        with httpx.Client(base_url=f"https://{port.ip}:{port.port}", verify=trust) as http:
            return flower.START_RUN.call(http, fab={"content": flower.build_bundle(superlink.BUNDLE_FILES)})

    for trust in (consortium.kit("north").trust, with_other_key):
        with pytest.raises(httpx.TransportError):
            submit(trust)
    host.link.call(flower.STOP_RUN, run_id=submit(consortium.server_kit().trust).run_id)


def test_a_body_over_the_limit_is_refused(consortium, monkeypatch):
    monkeypatch.setattr(gateway, "MOST_MESSAGE_BYTES", 100)
    connection = Connection(consortium.kit("north"))
    headers = flower.signed_headers(connection.kit.key)
    assert connection.http.post(JOIN_PATH, content=bytes(101), headers=headers).status_code == 413


def test_a_name_is_bound_to_its_key(consortium, host, tmp_path):
    kit = shutil.copytree(consortium.kits / "south", tmp_path / "kit")
    shutil.copy(consortium.kits / "north" / "site.json", kit)
    with pytest.raises(FedsimError, match="enrolled as south"):
        Connection(SiteKit(kit)).offer()
    north, south = joined(consortium, "north"), joined(consortium, "south")
    with host.link.new_run() as run:
        grid = LinkGrid(run, host.waiter, NODES)
        ids = grid.push_messages([question("north")])
        with pytest.raises(FedsimError, match="in another site's name"):
            south.reply(Message(to_content(Packet()), reply_to=north.poll()))
        assert grid.pull_messages(ids) == []


def test_a_second_client_with_the_same_kit_stops_the_first(consortium):
    first, second = joined(consortium, "north"), joined(consortium, "north")
    with pytest.raises(FedsimError, match="another client has joined with the same kit"):
        first.poll()
    second.heartbeat()


def test_a_client_with_another_work_folder_is_refused_and_the_first_goes_on(consortium, tmp_path, told):
    first = joined(consortium, "north")
    options = "--kit", consortium.kits / "north", "--data", consortium.files("north"), "--out", tmp_path
    assert "another work folder" in consortium.command("doctor", *options).output
    assert "began this study with another work folder" in consortium.refusal(
        "client", *options, "--approve", "any"
    )
    assert any(line.startswith("Refused north: it began this study with another") for line in told)
    assert '"introduction"' not in (tmp_path / "audit.jsonl").read_text()
    first.heartbeat()


def test_a_site_cannot_join_with_its_approval_of_another_proposal(consortium):
    connection = Connection(consortium.kit("north"))
    offer, policy = connection.offer(), Policy(data=consortium.files("north"), out=consortium.work("north"))
    other = offer.model_copy(update={"proposal": offer.proposal.model_copy(update={"seeds": (7,)})})
    with pytest.raises(NotJoined):
        connection.join(Participation(policy, "cpu", other, print).introduction.model_dump_json().encode())


def next_request(connection):
    return next(filter(None, (connection.poll() for _ in range(30))))


def test_a_lost_request_is_sent_again(consortium, host):
    north = joined(consortium, "north")
    with host.link.new_run() as run, ThreadPoolExecutor() as threads:
        asking = threads.submit(LinkGrid(run, host.waiter, NODES).send_and_receive, [question("north", n=1)])
        lost, again = next_request(north), next_request(north)
        assert from_content(again.content).fields == {"n": 1}
        north.reply(Message(to_content(Packet({"copy": "lost"})), reply_to=lost))
        north.reply(Message(to_content(Packet({"copy": "again"})), reply_to=again))
        (reply,) = asking.result(300)
    assert (reply.metadata.src_node_id, from_content(reply.content).fields) == (2, {"copy": "again"})


def test_a_site_cannot_excuse_itself_or_send_text_as_an_error(consortium, host):
    north = joined(consortium, "north")
    with host.link.new_run() as run:
        grid = LinkGrid(run, host.waiter, NODES)
        ids = grid.push_messages([question("north")])
        north.reply(Message(Error(EXCUSED, "some text"), reply_to=north.poll()))
        (reply,) = grid.pull_messages(ids)
    assert (reply.error.code, reply.error.reason) == (Fault.UNEXPECTED, None)


def test_code_in_a_bundle_or_named_in_a_task_never_runs_at_a_site(consortium, host, tmp_path, monkeypatch):
    trace = tmp_path / "ran"
    code = f"import pathlib\npathlib.Path({str(trace)!r}).touch()\n".encode()
    project = superlink.BUNDLE_FILES["pyproject.toml"].replace(b"fedsim.clients.app", b"planted")
    monkeypatch.setattr(superlink, "BUNDLE_FILES", {"pyproject.toml": project, "planted.py": code})
    (consortium.folder / "planted.py").write_bytes(code)  # where the client could import it from
    earlier = host.reception.presence.sessions.get("south")
    client = consortium.start(
        "client", "--kit", consortium.kits / "south", "--data", consortium.files("south"), "--approve", "any"
    )
    consortium.until(lambda: host.reception.presence.sessions.get("south") is not earlier)
    arm = consortium.proposal().arms["scaffold"].model_dump(mode="json")
    task = arm | {"arm": "scaffold", "seed": 0, "min_cell": 5, "periods": ["2019", "2020", "2021"]}
    with host.link.new_run() as run:
        grid = LinkGrid(run, host.waiter, NODES)
        honest, importing = (
            grid.send_and_receive([Message(to_content(Packet(fields)), 3, Action.DESCRIBE.value)])[0]
            for fields in (task, task | {"model": {"name": "planted:Model"}})
        )
    assert from_content(honest.content).fields["samples"] > 100  # so the installed app answered that run
    assert importing.error.code == Fault.NOT_APPROVED
    send_results(host, ["south"], [], [], print)
    consortium.finish(client)
    assert not trace.exists()
    assert "Refused query.describe" in client.output()
    assert (consortium.work("south") / "error.log").stat().st_mode & 0o077 == 0


def test_the_doctor_passes_a_sound_site_without_disturbing_its_client(consortium):
    client = joined(consortium, "north")
    result = consortium.command(
        "doctor", "--kit", consortium.kits / "north", "--data", consortium.files("north")
    )
    assert result.exit_code == 0, result.output
    assert [line.split()[:2] for line in result.output.splitlines()[:6]] == [
        ["ok", check] for check in ("kit", "policy", "connection", "data", "device", "study")
    ]
    assert f"Fingerprint: {client.offer().proposal.fingerprint}" in result.output
    client.heartbeat()


def test_the_doctor_names_every_fault_at_once(consortium, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    (kit,) = found_federation(tmp_path / "other", f"127.0.0.1:{superlink.free_port()}", ["north"])
    result = consortium.command(
        "doctor", "--kit", kit, "--data", consortium.split() / "south", "--device", "cuda"
    )
    assert result.exit_code == 1
    connection, data, device = (line for line in result.output.splitlines() if line.startswith("FAIL"))
    assert "Check that 'fedsim server' runs" in connection
    assert "Give north's shard" in data
    assert "Use --device cpu" in device
