import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner
from scipy.special import expit

import fedsim
from fedsim.cli import main
from fedsim.core.schema import Feature
from fedsim.data.cohort.prepare import prepare
from fedsim.study.drafting.giveaways import telling_features
from fedsim.study.scenario import load_scenario


@pytest.fixture(scope="module")
def patients():
    random, count = np.random.default_rng(0), 900
    age, pressure = random.integers(20, 95, count), random.normal(130, 20, count).round()
    ill = (pressure >= 150) | (random.random(count) < expit((age - 80) / 15))
    return pd.DataFrame(
        {
            "PatientID": [f"{number:05}" for number in random.permutation(count)],
            "Admitted": pd.Timestamp("2019-01-01") + pd.to_timedelta(random.integers(0, 1_000, count), "D"),
            "Hospital": random.choice(["North", "South", "West"], count),
            "Age (years)": age,
            "Gender": random.choice(["F", "M", "f"], count),
            "weight": np.where(random.random(count) < 0.1, -999, random.normal(80, 9, count).round(1)),
            "smoker": random.choice(["never", "former", "current", None], count),
            "diag_1": [f"I{n:02}.{n % 3}" for n in random.integers(10, 40, count)],
            "name": [f"Person {number}" for number in range(count)],
            "pressure": pressure,
            "tablets": np.where(ill & (random.random(count) < 0.4), "yes", "no"),
            "review": np.where(ill, random.normal(3, 1, count), np.nan),
            "length_of_stay": random.integers(1, 30, count),
            "ill": np.where(ill, "Yes", "No"),
        }
    )


@pytest.fixture
def init(tmp_path):
    def run(tables, *options, label="ill", **saving):
        for name, frame in tables.items():
            frame.to_csv(tmp_path / name, index=False, **saving)
        out = tmp_path / "drafts/study.yaml"
        paths = [str(tmp_path / name) for name in tables]
        result = CliRunner().invoke(main, ["init", *paths, "--label", label, "--out", str(out), *options])
        assert result.exit_code == 0 or isinstance(result.exception, SystemExit), result.exception
        result.path, result.data = out, yaml.safe_load(out.read_text())["data"] if out.exists() else None
        return result

    return run


def test_a_draft_finds_the_roles_and_leaves_out_what_gives_the_label_away(init, patients):
    result = init({"visits.csv": patients}, sep=";", decimal=",", date_format="%d/%m/%Y")
    data = result.data
    roles = data["patient"], data["date"], data["sites"], data["periods"], data["spelling"]
    assert roles == ("PatientID", "Admitted", {"by": "Hospital"}, {"by": "year"}, {"dates": "day-first"})
    assert data["features"] == {
        "age": {"column": "Age (years)", "static": True},
        "sex": {"column": "Gender", "categories": ["female", "male"], "static": True},
        "weight": {"missing": [-999]},
        "smoker": {"categories": ["current", "former", "never"]},
    }
    assert data["codes"]["diag"]["columns"] == ["diag_1"]
    for text in (result.output, result.path.read_text()):
        named = text.partition("give the label away")[2]
        assert all(
            f"{name}: " in named for name in ("pressure", "tablets", "review", "length_of_stay", "name")
        )
    scenario = load_scenario(result.path)
    assert {arm.scope for arm in scenario.arms.values()} == {"federated", "local", "centralized"}
    assert prepare(scenario.data).stays["label"].sum() == (patients["ill"] == "Yes").sum()
    assert "exists. Choose another --out" in init({"visits.csv": patients}).output


def test_files_without_ids_sites_or_headers_run_as_drafted(init, patients, tmp_path):
    frame = patients[["Age (years)", "Gender"]].assign(
        grade=(patients["ill"] == "Yes") * (1 + patients.index % 3)
    )
    tables = {f"{site}.data": frame[patients["Hospital"] == site] for site in ("North", "South", "West")}
    options = ["--set", "data.columns=[age,sex,grade]"]
    refused = init(tables, *options, label="grade", header=False)
    assert (refused.exit_code, refused.data) == (1, None) and "holds: 0, 1, 2, 3" in refused.output
    result = init(tables, *options, "--set", "data.label.above=0", label="grade", header=False)
    assert all(feature["static"] for feature in result.data["features"].values())
    short = {"seeds": [0], "training.rounds": 3}
    arms = ["federated", "federated-logistic", "centralized-lightgbm"]
    results = fedsim.run(result.path, out=tmp_path / "run", arms=arms, overrides=short, jobs=1, quiet=True)
    assert set(results.groups["group"]) >= {"North", "South", "West", "female"}
    assert results.summary["auroc"].max() > 0.6
    assert (results.folder / "report.html").exists()


def test_repeated_ids_stay_one_patient_whatever_else_is_missing(init, patients):
    frame = patients[["weight", "ill"]].assign(
        subject=patients.index // 3, encounter_id=patients.index + 5_000
    )
    data = init({"a.csv": frame}).data
    assert (data["patient"], data["visit"], list(data["features"])) == ("subject", "encounter_id", ["weight"])


def test_odd_names_and_values_stay_text_in_the_draft(init, patients):
    odd = ["no", "a: b # c", "010", "1e3", "x\u2028y", "[z]"]
    frame = pd.DataFrame({name: np.resize([*odd[1:], "on"], 900) for name in odd})
    frame = frame.assign(
        ill=patients["ill"].map({"Yes": "relapse", "No": "remission"}), **{"notes\x1b": "same"}
    )
    result = init({"it's.csv": frame})
    source = load_scenario(result.path).data
    assert {name: set(feature.categories) for name, feature in source.features.items()} == {
        name: {*odd[1:], "on"} for name in odd
    }
    assert source.label.positive == ("relapse",) and "\x1b" not in result.output


def test_a_strong_risk_factor_is_no_giveaway():
    random = np.random.default_rng(1)
    for count, slope, offset in ((300, 2.5, 0), (3_000, 3, 0), (30_000, 3, 0), (30_000, 1.5, -4)):
        values = random.normal(size=count)
        labels = (random.random(count) < expit(slope * values + offset)).astype(int)
        table = pd.DataFrame({"fine": values, "rounded": values.round(1)})
        assert telling_features(tuple(Feature(name=name) for name in table), table, labels) == {}
