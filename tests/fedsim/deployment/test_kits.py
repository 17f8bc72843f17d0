import json
import shutil
import stat

import pytest

from fedsim.core.errors import FedsimError
from fedsim.deployment.kits import Address, SiteKit
from fedsim.deployment.kits.policy import read_policy


def test_init_takes_names_in_either_form_and_keeps_keys_private(consortium, tmp_path):
    new = tmp_path / "new"
    names = ["St. Mary's [east]", "../up", "Zürich"]
    options = ["--address", "Hub.example.org:8443", "--site", names[0], "--site", *names[1:]]
    assert consortium.command("federation", "init", new, *options).exit_code == 0
    kits = [kit for kit in new.iterdir() if kit.name != "server"]
    assert sorted(SiteKit(kit).site for kit in kits) == sorted(names)
    assert {SiteKit(kit).address for kit in kits} == {Address("hub.example.org", 8443)}
    keys = list(new.rglob("*.key"))
    assert len({key.read_bytes() for key in keys}) == 4
    assert {stat.S_IMODE(key.stat().st_mode) for key in keys} == {0o600}
    assert [path.name for path in (new / "server").iterdir() if b"PRIVATE" in path.read_bytes()] == [
        "coordinator.key"
    ]


@pytest.mark.parametrize(
    ("address", "sites", "complaint"),
    [
        ("hub", ["a"], "is not HOST:PORT"),
        ("https://hub:1", ["a"], "is not HOST:PORT"),
        ("hub:70000", ["a"], "is not HOST:PORT"),
        ("0.0.0.0:8443", ["a"], "cannot dial"),
        ("hub:1", ["Server"], "uses this name itself"),
        ("hub:1", ["all"], "uses this name itself"),
        ("hub:1", ["north", "North"], "north is already a site"),
        ("hub:1", ["a\x1b[2J"], "visible characters"),
        ("hub:1", ["x" * 300], "too long"),
    ],
)
def test_init_refuses_before_it_writes(consortium, tmp_path, address, sites, complaint):
    new = tmp_path / "new"
    assert complaint in consortium.refusal("federation", "init", new, "--address", address, "--site", *sites)
    assert not new.exists()


def test_init_never_replaces_a_federation(consortium):
    before = consortium.server_kit().roster()
    arguments = "federation", "init", consortium.kits, "--address", "hub:1", "--site", "a"
    assert "already holds something" in consortium.refusal(*arguments)
    assert consortium.server_kit().roster() == before


def test_a_revoked_site_can_get_a_new_key(consortium):
    kits = consortium.kits
    assert "already a site" in consortium.refusal("federation", "add", kits, "--site", "north")
    assert "Did you mean 'north'" in consortium.refusal("federation", "revoke", kits, "--site", "nort")
    assert (
        "Still enrolled: south" in consortium.command("federation", "revoke", kits, "--site", "North").output
    )
    assert "Move it away" in consortium.refusal("federation", "add", kits, "--site", "north")
    shutil.rmtree(kits / "north")
    assert consortium.command("federation", "add", kits / "server", "--site", "north").exit_code == 0
    old, _, new = consortium.server_kit().roster().keys
    assert (old.site, old.revoked, new.site, new.revoked) == ("north", True, "north", False)
    assert old.public_key != new.public_key


@pytest.mark.parametrize(
    ("file", "damage", "complaint"),
    [
        ("site.key", lambda path: path.chmod(0o644), "chmod 600"),
        ("site.key", lambda path: path.write_text("x"), "is damaged"),
        ("coordinator.crt", lambda path: path.write_text("x"), "is damaged"),
        ("coordinator.crt", lambda path: path.unlink(), "No such file"),
        ("site.json", lambda path: path.write_text(json.dumps({"format_version": 1})), "is damaged"),
        ("site.json", lambda path: path.write_text(json.dumps({"format_version": 2})), "has format 2"),
        ("policy.yaml", lambda path: path.write_text("device: cpu\nmin_cel: 3"), "line 2: min_cel"),
        ("policy.yaml", lambda path: path.write_text("columns:"), "line 1: columns"),
        ("policy.yaml", lambda path: path.write_text("min_cell: 0"), "line 1: min_cell"),
    ],
)
def test_a_faulty_kit_is_named_in_one_line(consortium, file, damage, complaint):
    kit = consortium.kits / "north"
    damage(kit / file)
    line = consortium.refusal("client", "--kit", kit, "--data", consortium.files("north"))
    assert complaint in line
    assert file in line


def test_swapped_kits_are_recognised(consortium):
    assert "not a site's kit" in consortium.refusal("client", "--kit", consortium.kits / "server")
    server = "server", consortium.scenario, "--kit", consortium.kits / "north", "--out", consortium.out
    assert "not a coordinator's kit" in consortium.refusal(*server)


def test_a_policy_is_read_forgivingly_and_the_command_line_wins(consortium, monkeypatch):
    kit = consortium.kits / "north"
    with pytest.raises(FedsimError, match="No data is named"):
        _ = read_policy(kit).data_path
    (kit / "policy.yaml").write_bytes(
        b"\xef\xbb\xbfMin-Cell: '11'\r\nDevice: CPU\r\ndata: ../../files/north\r\n"
    )
    policy = read_policy(kit)
    assert (policy.min_cell, policy.device, policy.data) == (11, "cpu", consortium.files("north"))
    monkeypatch.chdir(consortium.folder)
    assert read_policy(kit, data="files/south").data == consortium.files("south")
