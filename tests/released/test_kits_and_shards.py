import json
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

PATIENCE = 300  # seconds; only a hang takes this long
CLIENTS = [
    "client --kit kits/North --data shards/North --approve any",
    "client --kit kits/South --approve any",  # its policy names its own files
]


def new_key(path):
    key = ec.generate_private_key(ec.SECP384R1())
    path.touch(mode=0o600)
    path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return key


def certificate_like(old, key):
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(old.issuer, old.subject, key.public_key(), old.serial_number)
    for extension in old.extensions:
        builder = builder.add_extension(extension.value, extension.critical)
    builder = builder.not_valid_before(now - timedelta(days=1)).not_valid_after(now + timedelta(days=3_650))
    return builder.sign(key, hashes.SHA384()).public_bytes(Encoding.PEM)


@pytest.fixture(autouse=True)
def kits(stored):
    """The archive holds no private key, so the kits get new ones in the released form, and a free port."""
    folder = Path("kits")
    assert not list(folder.rglob("*.key"))
    old = x509.load_pem_x509_certificate((folder / "server/coordinator.crt").read_bytes())
    certificate = certificate_like(old, new_key(folder / "server/coordinator.key"))
    for path in folder.glob("*/coordinator.crt"):
        path.write_bytes(certificate)
    roster = json.loads((folder / "server/federation.json").read_text())
    for entry in roster["keys"]:
        if not entry["revoked"]:
            public = new_key(folder / entry["site"] / "site.key").public_key()
            entry["public_key"] = public.public_bytes(
                Encoding.PEM, PublicFormat.SubjectPublicKeyInfo
            ).decode()
    (folder / "server/federation.json").write_text(json.dumps(roster))
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
    for path in folder.glob("*/*.json"):
        path.write_text(path.read_text().replace(roster["address"], address))


def test_a_new_study_runs_on_the_old_kits_shard_and_work_folders():
    work = {path: path.read_bytes() for path in Path("kits").glob("*/work/**/*.*") if path.is_file()}
    server = "server study.yaml --kit kits/server --out new-study --arm federated-replay"
    processes = [
        subprocess.Popen([sys.executable, "-m", "fedsim", *line.split()]) for line in [*CLIENTS, server]
    ]
    try:
        assert [process.wait(PATIENCE) for process in processes] == [0, 0, 0]
    finally:
        for process in processes:
            process.kill()
            process.wait()

    now, then = (
        pd.read_csv(f"{run}/summary.csv", index_col="arm").loc["federated-replay"]
        for run in ("new-study", "runs/deployed")
    )
    assert (now["n"], now["events"]) == (then["n"], then["events"])
    assert sum(path.name == "audit.jsonl" for path in work) == 2
    for path, old in work.items():
        content = path.read_bytes()
        if path.name == "audit.jsonl":
            assert content.startswith(old) and len(content) > len(old)
        else:
            assert content == old, path


def test_doctor_reads_a_kit_its_policy_and_its_shard(shell):
    policy = Path("kits/North/policy.yaml")
    policy.write_text(policy.read_text().replace("min_cell: 5", "min_cell: 7"))
    lines = shell("fedsim doctor --kit kits/North --data shards/North", status=1).splitlines()
    assert [line.split()[1] for line in lines if line.startswith("FAIL")] == ["connection"]
    stays = (pd.read_csv("visits/visits.csv")["hospital"] == "North").sum()
    assert "min_cell is 7" in "".join(lines) and f"{stays} stays" in "".join(lines)


def test_the_coordinator_adds_and_revokes_sites(shell):
    shell("fedsim federation add kits --site East")
    enrolled = shell("fedsim federation revoke kits --site South")
    assert "East, North" in enrolled and "West" not in enrolled
    assert Path("kits/East/coordinator.crt").read_bytes() == Path("kits/North/coordinator.crt").read_bytes()


def test_an_old_audit_log_is_summed_up(shell):
    entries = [json.loads(line) for line in Path("kits/North/work/audit.jsonl").read_text().splitlines()]
    summary = " ".join(shell("fedsim audit --kit kits/North").split())
    rounds = pd.DataFrame(entries).query("kind == 'train.round'").groupby("study")["bytes"]
    assert len(rounds)
    for _study, sizes in rounds:
        assert f"{len(sizes)} {sizes.sum():,} {sizes.max():,} Model weights" in summary
    assert "No approval is on record" in summary
