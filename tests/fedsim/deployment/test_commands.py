"""A server and two clients as separate processes on loopback, against the simulation of the same scenario."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pandas as pd
import psutil
import pytest

import fedsim
from fedsim.core.storage import read_arrays
from fedsim.models.layers.site_heads import for_site, sites_with_heads
from fedsim.saved_model import open_model
from support import same_arrays

_AT_A_HOSPITAL = ["arm", "site", "metric", "difference", "low", "high", "n", "events"]
REPLAY = "arms/federated-replay/seed-0/model/model.safetensors"


@pytest.fixture(scope="module")
def simulated(shared_consortium):
    study, out = shared_consortium, shared_consortium.folder / "simulated"
    fedsim.run(study.scenario, data=study.files("everyone"), out=out, jobs=1, device="cpu", quiet=True)
    return out


def start_server(study, *options):
    return study.start("server", study.scenario, "--kit", study.kits / "server", "--out", study.out, *options)


def start_client(study, site, data, approve=("--approve", "any")):
    return study.start("client", "--kit", study.kits / site, "--data", data, "--device", "cpu", *approve)


@pytest.fixture(scope="module")
def deployed(shared_consortium):
    """North reads a shard and approves what its doctor shows. South reads its own files."""
    study = shared_consortium
    data = {"north": study.split() / "north", "south": study.files("south")}
    study.server = start_server(study)
    south = start_client(study, "south", data["south"])
    study.until(lambda: "south has given its key" in study.server.output())
    doctor = study.command("doctor", "--kit", study.kits / "north", "--data", data["north"])
    (study.fingerprint,) = re.findall(r"Fingerprint: (\S+)", doctor.output)
    north = start_client(study, "north", data["north"], ["--approve", study.fingerprint.upper()])
    study.finish(north, south, study.server)
    assert f"Fingerprint: {study.fingerprint}" in south.output()
    return study


def test_the_models_are_the_simulations_byte_for_byte(deployed, simulated):
    models = sorted(str(path.relative_to(deployed.out)) for path in deployed.out.rglob("model.safetensors"))
    assert models == [REPLAY, "arms/scaffold/seed-0/model/model.safetensors"]
    assert (deployed.out / REPLAY).read_bytes() == (simulated / REPLAY).read_bytes()
    with_heads = read_arrays(simulated / models[1])
    assert same_arrays(read_arrays(deployed.out / models[1]), for_site(with_heads, None))
    for site in deployed.sites:
        (own,) = deployed.work(site).glob("study-*/models/scaffold/seed-0/model.safetensors")
        assert sites_with_heads(read_arrays(own)) == [site]
        assert same_arrays(for_site(read_arrays(own), site), for_site(with_heads, site))


def test_the_folder_is_the_simulations_without_patient_level_files(deployed, simulated):
    def files(folder):
        return {str(path.relative_to(folder)) for path in folder.rglob("[!.]*") if path.is_file()}

    at_home = ("centralized", "local/seed-0/model", ".parquet")
    wanted = {name for name in files(simulated) if not any(part in name for part in at_home)}
    found = {name for name in files(deployed.out) if not name.startswith("sums/")}
    assert found == wanted | {"members.json", "scores.json"}
    real, simulation = (
        pd.read_csv(folder / "summary.csv", index_col="arm")[["auroc", "auprc", "n", "events"]]
        for folder in (deployed.out, simulated)
    )
    # With 90 test patients the sums are few, and the scores less exact than with thousands.
    pd.testing.assert_frame_equal(real, simulation.drop("centralized"), atol=0.03, check_exact=False)
    real, simulation = (
        pd.read_csv(folder / "comparisons.csv").query("site != 'all'").reset_index(drop=True)[_AT_A_HOSPITAL]
        for folder in (deployed.out, simulated)
    )
    assert len(real)
    pd.testing.assert_frame_equal(real, simulation)
    record = json.loads((deployed.out / "run.json").read_text())
    assert (record["status"], record["deployment"]["skipped_arms"]) == ("finished", ["centralized"])
    assert record["deployment"]["fingerprints"] == [deployed.fingerprint]
    for line in ("Skipping centralized: ", "north has joined.", "south has joined."):
        assert line in deployed.server.output()


def test_each_site_has_the_shared_model_and_its_own(deployed, simulated):
    for site in deployed.sites:
        (models,) = (deployed.kits / site).glob("work/study-*/models")
        local = f"arms/local/seed-0/model/{site}/model.safetensors"
        for arm, original in (("federated-replay", REPLAY), ("local", local)):
            assert (models / arm / "seed-0/model.safetensors").read_bytes() == (
                simulated / original
            ).read_bytes()
            assert open_model(models / arm / "seed-0")[0].features.series[0].name == "pulse"


def test_the_audit_logs_account_for_every_byte_that_the_server_counted(deployed):
    log = json.loads((deployed.out / "arms/federated-replay/seed-0/job.json").read_text())
    entries = [entry for site in deployed.sites for entry in deployed.audit(site)]
    work = [each for each in entries if each.get("arm") == "federated-replay" and "stage" in each]
    assert sum(entry["bytes"] for entry in work) == sum(stage["bytes_from_sites"] for stage in log["stages"])
    trained = next(entry for entry in work if entry["kind"] == "train.round")
    summand = trained["arrays"]["summand"]
    assert summand["bytes"] == 8 * summand["shape"][0] < trained["bytes"]
    assert [entry["kind"] for entry in entries[:2]] == ["key", "introduction"]


def test_the_audit_summary_counts_what_the_log_holds_and_names_a_damaged_line(deployed, tmp_path):
    text, entries = (
        deployed.command("audit", "--kit", deployed.kits / "north").output,
        deployed.audit("north"),
    )
    sizes = [entry["bytes"] for entry in entries if entry["kind"] == "train.round"]
    assert re.search(rf"{len(sizes)} +{sum(sizes):,} +{max(sizes):,}  [A-Z]", text)
    assert sum(map(int, re.findall(r"^ +(\d+) +[\d,]+ +[\d,]+  [A-Z]", text, re.MULTILINE))) == len(entries)
    for words in (
        "Approved by --approve FINGERPRINT",
        deployed.fingerprint,
        "federated-replay, local, scaffold",
    ):
        assert words in text
    (tmp_path / "audit.jsonl").write_text(json.dumps(entries[0]) + '\n{"time": "20')
    assert "first line 2" in deployed.refusal("audit", "--kit", deployed.kits / "north", "--out", tmp_path)


def test_patient_level_files_are_their_owners_alone_and_the_results_are_not(deployed, simulated, tmp_path):
    model, risks = simulated / REPLAY, [tmp_path / "risks.csv", tmp_path / "risks.parquet"]
    for path in risks:
        result = deployed.command("predict", model.parent, "--data", deployed.files("north"), "--out", path)
        assert result.exit_code == 0, result.output
    work, cache = deployed.work("south"), Path(os.environ["FEDSIM_CACHE"])
    groups = [
        risks,
        [work / "audit.jsonl", *work.glob("study-*"), *work.glob("study-*/masking.key")],
        [path for path in work.glob("study-*/state/**/*.safetensors") if path.stem != "model"],
        work.glob("study-*/state/**/*.parquet"),
        deployed.folder.glob("shards/*/*"),
        cache.rglob("stays.parquet"),
        simulated.glob("arms/*/*/predictions.parquet"),
        simulated.glob("arms/*/*/scores.parquet"),
    ]
    for group in groups:
        assert {path.stat().st_mode & 0o077 for path in group} == {0}
    (tmp_path / "ordinary").touch()
    results = [model, *(simulated / name for name in ("report.html", "summary.csv", "run.json"))]
    assert {path.stat().st_mode for path in results} == {(tmp_path / "ordinary").stat().st_mode}


def test_a_finished_study_needs_no_site_and_another_cannot_take_its_folder(deployed):
    server = "server", deployed.scenario, "--kit", deployed.kits / "server", "--out", deployed.out
    before = (deployed.out / "summary.csv").read_bytes()
    assert deployed.command(*server, "--set", "deployment.wait_minutes=0.001").exit_code == 0
    assert "other min_cell" in deployed.refusal(*server, "--set", "min_cell=6")
    assert "other data settings" in deployed.refusal(*server, "--set", "data.split.seed=1")
    assert (deployed.out / "summary.csv").read_bytes() == before


def test_kills_and_ctrl_c_leave_no_process_and_change_no_bit(consortium, simulated):
    study = consortium

    def frozen_in_period(stage):
        """Stops north, which holds the study where it is."""
        study.until(
            lambda: any(each.get("stage") == stage and each["round"] for each in study.audit("north"))
        )
        north.send_signal(signal.SIGSTOP)

    def end_server(how):
        (superlink,) = psutil.Process(server.pid).children(recursive=True)
        server.send_signal(how)
        code = server.wait(300)
        study.until_ended(superlink)
        return code

    arm = "--arm", "federated-replay"
    server = start_server(study, *arm)
    north, south = (start_client(study, site, study.files(site)) for site in study.sites)
    frozen_in_period(0)
    assert end_server(signal.SIGINT) == 130
    assert "Traceback" not in server.output()
    north.send_signal(signal.SIGCONT)

    server = start_server(study, *arm)
    frozen_in_period(1)
    north.kill()
    north.wait()
    north = start_client(study, "north", study.files("north"), approve=())  # which is remembered
    frozen_in_period(2)
    assert "north has joined again." in server.output()
    end_server(signal.SIGKILL)
    assert not (study.out / REPLAY).exists()
    north.send_signal(signal.SIGCONT)

    study.finish(start_server(study, *arm), north, south)
    assert (study.out / REPLAY).read_bytes() == (simulated / REPLAY).read_bytes()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--arm", "centralized"], "Add a federated or local arm"),
        (["--set", "arms.local.sweep={model.learning_rate: [0.1, 0.2]}"], "has a sweep"),
        (["--set", "arms.local.model=mine:Model"], "runs only in simulation"),
        (["--set", "deployment.quorum=3"], "the study has 2 sites"),
        (["--listen", "8443"], "is not HOST:PORT"),
    ],
)
def test_the_server_refuses_at_once_what_it_cannot_run(consortium, options, complaint):
    server = "server", consortium.scenario, "--kit", consortium.kits / "server", "--out", consortium.out
    assert complaint in consortium.refusal(*server, *options)
    assert not consortium.out.exists()


def test_the_server_leaves_a_simulations_folder_alone(consortium, simulated):
    shutil.copytree(simulated, consortium.out)
    server = "server", consortium.scenario, "--kit", consortium.kits / "server", "--out"
    assert "holds a simulation" in consortium.refusal(*server, consortium.out)
    assert "already holds something" in consortium.refusal(*server, consortium.files("north"))
