"""The bundled scenarios with their default settings."""

import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import average_precision_score, roc_auc_score

import fedsim
from fedsim.cli import main


def test_the_mimic_demo_names_the_sites_too_small_to_train(real_data, tmp_path):
    command = ["run", "mimic3_yearly", "--data", str(real_data / "mimic-iii-demo"), "--jobs", "1"]
    command += ["--set", "seeds=[0]", "--out"]
    result = CliRunner().invoke(main, [*command, str(tmp_path / "default")])
    assert result.exit_code == 0 and "training patients): CSRU, TSICU." in result.output
    assert CliRunner().invoke(main, [*command, str(tmp_path / "all"), "--set", "min_cell=1"]).exit_code == 0
    summary = pd.read_csv(tmp_path / "all/summary.csv")
    assert len(summary) == 10 and summary["auroc"].notna().all()


def test_federated_prism_on_challenge_2012_beats_going_alone(real_data, tmp_path):
    arms = ["federated", "local"]
    results = fedsim.run(
        "challenge2012_icus",
        data=real_data / "challenge-2012",
        arms=arms,
        overrides={"seeds": [0]},
        out=tmp_path,
        jobs=1,
        quiet=True,
    )
    federated, local = (results.summary.set_index("arm").loc[arm] for arm in arms)
    assert federated["auroc"] > max(0.86, local["auroc"]) and federated["auprc"] > max(0.53, local["auprc"])
    predictions = pd.read_parquet(tmp_path / "arms/federated/seed-0/predictions.parquet")
    assert (len(predictions), predictions["label"].sum()) == (4000, 568)
    assert federated["auroc"] == pytest.approx(
        roc_auc_score(predictions["label"], predictions["risk"]), abs=1e-4
    )
    assert federated["auprc"] == pytest.approx(
        average_precision_score(predictions["label"], predictions["risk"]), abs=1e-4
    )
