import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

import fedsim
from fedsim.cli import main
from fedsim.study.job_folder import JobFolder


@pytest.fixture
def new_patients(visits, tmp_path):
    """The study's patients, without outcome or period."""
    pd.read_csv(visits).drop(columns=["ill", "year"]).to_csv(tmp_path / "new.csv", index=False)
    return tmp_path / "new.csv"


def predict(model, data, out, *more):
    return CliRunner().invoke(main, ["predict", str(model), "--data", str(data), "--out", str(out), *more])


def model_of(study, arm="federated", site=None):
    return JobFolder.of(study.folder, arm, 0).model(site)


def assert_reproduces(risks, saved):
    np.testing.assert_allclose(risks.set_index("stay")["risk"][saved["stay"]], saved["risk"], atol=1e-6)


@pytest.mark.parametrize(
    ("arm", "site", "suffix"),
    [("federated", None, "csv"), ("tuned+penalty=10", None, "parquet"), ("local", "=1+1", "csv")],
)
def test_predict_reproduces_the_saved_predictions(study, predictions, new_patients, arm, site, suffix):
    out, saved = new_patients.with_name(f"risks.{suffix}"), predictions(arm)
    for _ in range(2):  # earlier risks may be replaced
        assert predict(model_of(study, arm, site), new_patients, out).exit_code == 0
    assert_reproduces(getattr(pd, f"read_{suffix}")(out), saved[saved["site"] == site] if site else saved)


def test_predict_reproduces_the_predictions_on_real_patients(real_data, tmp_path):
    data, quick = real_data / "mimic-iii-demo", {"training.rounds": 2}
    fedsim.run(
        "mimic3_yearly", data=data, out=tmp_path, arms=["federated"], overrides=quick, jobs=1, quiet=True
    )
    job = JobFolder.of(tmp_path, "federated", 0)
    assert_reproduces(
        fedsim.load_model(job.model()).predict(data, tell=print), pd.read_parquet(job.predictions)
    )


def test_prism_names_each_stays_prototype_and_the_inputs_it_lacks(study, predictions, new_patients):
    risks = fedsim.load_model(model_of(study)).predict(new_patients, tell=print)
    risks = risks.merge(pd.read_csv(new_patients), left_on="stay", right_on="visit")
    assert (risks["least_certain_inputs"] == np.where(risks["rare"].isna(), "<b>rare</b>", "")).all()
    tested = risks.merge(predictions("federated")[["stay", "site", "label"]])
    counted = tested.groupby(["site", "prototype"])["label"].agg(["size", "sum"])
    explanation = json.loads(JobFolder.of(study.folder, "federated", 0).explanation.read_text())
    members = [each for each in explanation["members"] if each["prototype"] is not None]
    assert len(members) > 3
    for each in members:
        assert counted.loc[each["site"], each["prototype"]].tolist() == [each["stays"], each["events"]]
    np.testing.assert_allclose(np.sum(explanation["attention"], axis=0), 1, atol=1e-4)


def test_unknown_and_empty_columns_are_named(study, new_patients):
    pd.read_csv(new_patients).assign(shoe_size=42, pulse=np.nan).to_csv(new_patients, index=False)
    with pytest.warns(UserWarning) as heard:
        fedsim.load_model(model_of(study)).predict(new_patients)
    notes = dict(str(warning.message).split(": ", 1) for warning in heard)
    assert "shoe_size" in notes["Unknown to the model, and not used"]
    assert notes["Missing in every stay"] == "pulse."


def test_another_scenario_reads_another_layout(study, predictions, visits, new_patients, tmp_path):
    pd.read_csv(new_patients).rename(columns={"pulse": "hr"}).to_csv(new_patients, index=False)
    out = tmp_path / "risks.csv"
    refused = predict(model_of(study), new_patients, out)
    assert (refused.exit_code, refused.output.count("\n"), out.exists()) == (1, 1, False)
    assert "new.csv" in refused.output
    assert "pulse" in refused.output
    scenario = yaml.safe_load(visits.with_name("study.yaml").read_text())
    scenario["data"]["features"]["pulse"] = "hr"
    (tmp_path / "other.yaml").write_text(yaml.safe_dump(scenario))
    assert predict(model_of(study), new_patients, out, "--scenario", tmp_path / "other.yaml").exit_code == 0
    assert_reproduces(pd.read_csv(out), predictions("federated"))


@pytest.mark.parametrize(
    ("damage", "out", "words"),
    [
        ({}, "new.csv", "fedsim predict did not write it"),
        ({}, "risks.xlsx", ".csv or .parquet"),
        ({"model.json": None}, "risks.csv", "has no model.json"),
        ({"model.json": '{"format_version": 1}'}, "risks.csv", "model.json, model:"),
        ({"model.safetensors": "cut short"}, "risks.csv", "model.safetensors is missing, damaged"),
    ],
)
def test_bad_input_gets_one_line_and_overwrites_nothing(study, new_patients, tmp_path, damage, out, words):
    model, before = shutil.copytree(model_of(study), tmp_path / "model"), new_patients.read_bytes()
    for name, content in damage.items():
        (model / name).unlink()
        if content:
            (model / name).write_text(content)
    result = predict(model, new_patients, tmp_path / out)
    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert words in result.output
    assert sorted(tmp_path.iterdir()) == [model, new_patients]
    assert new_patients.read_bytes() == before


def test_a_local_arms_folder_points_to_a_hospitals(study):
    with pytest.raises(fedsim.FedsimError, match=r"such as .*local/seed-0/model/."):
        fedsim.load_model(model_of(study, "local"))
