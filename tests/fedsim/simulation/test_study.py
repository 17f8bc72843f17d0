import json
import re
import shutil
import socket
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from click.testing import CliRunner

import fedsim
from fedsim.cli import main
from fedsim.core.storage import write_file
from fedsim.results.run_folder import claimed
from fedsim.simulation.cluster import Mirror, read_files, write_files
from fedsim.study.record import RunRecord

DOCS = Path(__file__).parents[3] / "docs"


def command(*arguments):
    result = CliRunner().invoke(main, ["run", *map(str, arguments)])
    assert isinstance(result.exception, SystemExit | None), result.exception
    return result


def test_the_output_folder_keeps_the_contract(reference):
    folder = reference.folder
    for name in ("summary", "metrics"):
        assert pd.read_csv(folder / f"{name}.csv")["origin"].str.contains("synthetic").all()
    assert {"arm", "auroc", "auprc", "next_period_auroc", "forgetting"} <= set(reference.summary)
    assert list(reference.metrics)[:9] == [
        "arm",
        "seed",
        "trained_through",
        "site",
        "period",
        "metric",
        "value",
        "n",
        "events",
    ]
    assert {"scenario", "versions", "data_fingerprint", "format_version", "provenance"} <= set(
        json.loads((folder / "run.json").read_text())
    )
    predictions = [pd.read_parquet(path) for path in folder.glob("arms/*/seed-0/predictions.parquet")]
    assert len(predictions) == 3 and all(
        list(table["stay"]) == list(predictions[0]["stay"]) for table in predictions
    )
    assert list(predictions[0]) == ["stay", "patient", "site", "period", "label", "risk"]
    assert len(list(folder.glob("arms/local/seed-0/model/HOSP-?/model.safetensors"))) == 4
    assert (folder / "report.html").exists()


@pytest.mark.parametrize(
    "change", [["--set", "min_cell=2"], ["--set", "data.split.seed=1"], ["--arm", "trees"]], ids=str
)
def test_a_folder_with_a_different_run_is_never_overwritten(change, study, reference):
    before = read_files(reference.folder)
    result = command(study, "--out", reference.folder, *change)
    assert result.exit_code == 1 and "Choose another --out" in result.output
    assert read_files(reference.folder) == before


def test_a_folder_with_the_users_own_files_is_refused(study, tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    assert "not a fedsim run" in command(study, "--out", tmp_path).output
    assert read_files(tmp_path) == {"summary.csv": b"mine"}


def test_a_folder_in_use_is_refused(study, reference, tmp_path):
    with claimed(tmp_path, RunRecord.read(reference.folder)):
        assert "in use" in command(study, "--out", tmp_path).output


def test_a_finished_run_trains_nothing_again(study, reference, tmp_path, monkeypatch, differing_files):
    shutil.copytree(reference.folder, tmp_path / "out")
    monkeypatch.delattr("fedsim.clients.site.Site.answer")
    assert command(study, "--out", tmp_path / "out", "--jobs", 1).exit_code == 0
    assert differing_files(tmp_path / "out") == []


def test_a_failed_arm_is_named_and_the_others_finish(study, tmp_path, differing_files):
    result = command(study, "--out", tmp_path, "--jobs", 1, "--set", "arms.replay.model.learning_rate=1e30")
    assert result.exit_code == 1 and "Arm replay failed" in result.output and "learning_rate" in result.output
    assert sorted(pd.read_csv(tmp_path / "summary.csv")["arm"]) == ["local", "trees"]
    assert differing_files(tmp_path, "local") == []
    assert RunRecord.read(tmp_path).status == "failed"


def test_cuda_without_a_gpu_is_refused_before_anything_is_written(study, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    result = command(study, "--out", tmp_path / "out", "--device", "cuda")
    assert result.exit_code == 1 and result.output.count("\n") == 1 and "--device cpu" in result.output
    assert not (tmp_path / "out").exists()


def test_a_wrong_data_path_is_an_error_not_the_synthetic_cohort(tmp_path):
    result = command("mimic3_yearly", "--data", tmp_path / "absent", "--out", tmp_path / "out")
    assert result.exit_code == 1 and "absent does not exist" in result.output


def test_a_cluster_that_does_not_answer_is_named_at_once(study, tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        result = command(study, "--out", tmp_path, "--ray-address", f"127.0.0.1:{reserved.getsockname()[1]}")
    assert result.exit_code == 1 and "no cluster answers" in result.output


def test_a_sweep_trains_each_variant_on_its_own_data_and_chooses_on_validation(study, tmp_path):
    sweep = {"sweep": {"model.penalty": [10, 1000], "data.training_share": [0.5, 1]}}
    summary = fedsim.run(study, out=tmp_path, arms=["local"], overrides=sweep, jobs=1, quiet=True).summary
    for share, rows in summary.groupby(summary["arm"].str.split("=").str[-1]):
        assert list(rows["chosen"]) == list(
            rows["validation_log_loss"] == rows["validation_log_loss"].min()
        ), share
    trained = [
        sum(sum(stage["samples"].values()) for stage in json.loads(path.read_text())["stages"])
        for path in sorted(tmp_path.glob("arms/local+penalty=10+*/seed-0/job.json"))
    ]
    assert trained[0] == pytest.approx(trained[1] / 2, rel=0.25)


def test_a_sweep_may_not_change_the_test_patients(study, tmp_path):
    result = command(study, "--out", tmp_path, "--set", "sweep.data.split.seed=[0,1]")
    assert result.exit_code == 1 and "other test patients" in result.output


def test_the_documented_model_runs_by_import_path_and_a_changed_one_is_a_new_run(
    study, tmp_path, monkeypatch
):
    code = re.search(r"```python\n(# my_model.py.*?)```", (DOCS / "extending.md").read_text(), re.DOTALL)[1]
    (tmp_path / "my_model.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    choices = (
        "--arm",
        "replay",
        "--set",
        "arms.replay.model=my_model:MlpSettings",
        "--jobs",
        1,
        "--out",
        "out",
    )
    assert command(study, *choices).exit_code == 0
    assert pd.read_csv("out/summary.csv")["auroc"][0] > 0.65
    (tmp_path / "my_model.py").write_text(code.replace("ReLU", "Sigmoid"))
    assert "has changed since Python imported it" in command(study, *choices).output
    del sys.modules["my_model"]
    assert "Choose another --out" in command(study, *choices).output


def test_a_mirror_sends_what_changed_and_removes_what_is_gone(tmp_path):
    node, home, sent = tmp_path / "node", tmp_path / "home", []
    for folder in (node, home):
        write_files(folder, {"kept": b"1", "work/changed": b"1", "gone": b"1"})
    mirror = Mirror(node, lambda files, removed: (sent.extend(files), write_files(home, files, removed)))
    write_file(node / "work/changed", b"2")
    (node / "gone").unlink()
    mirror.copy()
    assert sent == ["work/changed"] and read_files(home) == {"kept": b"1", "work/changed": b"2"}
