"""What `predict` does when new patients' inputs mean something else than the training patients'."""

import re

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

import fedsim
from fedsim.cli import main

FEATURES = {
    "age": {"static": True},
    "weight": {"unit": "kg"},
    "height": {"possible": [100, 250]},
    "temperature": None,
    "creatinine": {"unit": "mg/dL"},
    "glucose": {"skewed": True},
    "enzyme": None,
    "flag": None,
    "smoker": {"categories": ["no", "yes"]},
}


def draw(patients, seed):
    random, count = np.random.default_rng(seed), 2 * patients
    return pd.DataFrame(
        {
            "id": np.arange(count) // 2,
            "seen": [f"{day:02}/03/2020" for day in (4, 25)] * patients,
            "hospital": random.choice(["North", "South"], count),
            "age": random.normal(60, 15, count).round(),
            "weight": random.normal(80, 15, count).round(1),
            "height": random.normal(170, 9, count).round(),
            "temperature": random.normal(37, 0.6, count).round(1),
            "creatinine": random.lognormal(0, 0.4, count).round(2),
            "glucose": random.lognormal(4.8, 0.3, count).round(),
            "enzyme": random.lognormal(3, 1.5, count).round(1),
            "flag": (random.random(count) < 0.03).astype(int),
            "smoker": random.choice(["no", "yes"], count),
            "ill": random.integers(2, size=count),
        }
    )


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("units")
    draw(400, 0).to_csv(folder / "train.csv", index=False)
    data = {"source": "tables", "path": "train.csv", "patient": "id", "date": "seen", "label": "ill"}
    data |= {"sites": {"by": "hospital"}, "features": FEATURES}
    arms = {"lstm": {"model": "lstm"}, "logistic": {"model": "logistic"}}
    (folder / "study.yaml").write_text(
        yaml.safe_dump({"data": data, "seeds": [0], "training": {"rounds": 1}, "arms": arms})
    )
    fedsim.run(folder / "study.yaml", out=folder / "run", jobs=1, quiet=True)
    return {arm: folder / "run" / "arms" / arm / "seed-0" / "model" for arm in arms}


@pytest.fixture
def predict(models, tmp_path):
    def risks_and_notes(table, arm="logistic", **choices):
        table.to_csv(tmp_path / "new.csv", index=False)
        notes = []
        risks = fedsim.load_model(models[arm]).predict(tmp_path / "new.csv", tell=notes.append, **choices)
        return risks, " ".join(notes)

    return risks_and_notes


CONVERSIONS = [
    ("creatinine", 1, lambda values: values * 88.4),
    ("creatinine", 100, lambda values: values.where(values.index < 140, values * 88.4)),
    ("glucose", 10, lambda values: values / 18),
    ("weight", 50, lambda values: values * 2.2),
    ("height", 10, lambda values: values / 2.54),
    ("temperature", 1, lambda values: values * 1.8 + 32),
    ("age", 10, lambda values: values * 12),
]


@pytest.mark.parametrize(("feature", "patients", "convert"), CONVERSIONS)
def test_another_unit_is_refused_by_name(predict, feature, patients, convert):
    table = draw(patients, 1)
    for arm in ("lstm", "logistic"):
        with pytest.raises(fedsim.FedsimError, match=f"^{feature} seems to be in another unit") as refusal:
            predict(table.assign(**{feature: convert(table[feature]).round(2)}), arm)
        assert str(refusal.value).count("another unit") == 1


def test_like_patients_get_no_note_and_very_ill_or_different_ones_get_risks(predict):
    for patients in (1, 5, 300):
        assert "Unlike" not in predict(draw(patients, patients))[1]
    assert len(predict(draw(1, 1).assign(creatinine=9, weight=190, enzyme=2_000, glucose=700))[0]) == 2
    risks, notes = predict(draw(100, 1).assign(age=20, flag=1, enzyme=0))
    assert len(risks) == 200
    assert "Unlike the training patients: age (100 of 100 patients have about 20," in notes


def test_the_advice_for_right_values_can_be_followed(models, tmp_path):
    draw(30, 1).assign(creatinine=9).to_csv(tmp_path / "dialysis.csv", index=False)
    command = ["predict", str(models["logistic"]), "--data", str(tmp_path / "dialysis.csv")]
    command += ["--out", str(tmp_path / "risks.csv")]
    refused = CliRunner().invoke(main, command)
    assert (refused.exit_code, (tmp_path / "risks.csv").exists()) == (1, False)
    assert "give --as-is creatinine" in refused.output
    taken = CliRunner().invoke(main, [*command, "--as-is", "creatinine"])
    assert (taken.exit_code, "Unlike the training patients: creatinine" in taken.output) == (0, True)


def test_a_missing_site_column_is_named_where_it_can_change_a_risk(predict):
    table = draw(20, 1)
    assert "no column hospital" not in predict(table)[1]
    assert "no column hospital" in predict(table.drop(columns="hospital"))[1]
    assert "no column hospital" not in predict(table.drop(columns="hospital")[1::2])[1]


def test_a_dataframe_gets_the_risks_of_its_file(models, predict):
    table = draw(10, 1)
    typed = table.assign(seen=pd.to_datetime(table["seen"], dayfirst=True)).astype({"smoker": "category"})
    assert fedsim.load_model(models["logistic"]).predict(typed, tell=print).equals(predict(table)[0])


def test_an_unseen_category_costs_that_value_alone(predict):
    table = draw(1, 1)
    risks, notes = predict(table.assign(smoker=["yes", "former"]))
    assert risks.equals(predict(table.assign(smoker=["yes", None]))[0])
    assert re.search("1 unknown category.* smoker", notes)


def test_dates_are_read_as_the_file_shows_or_else_as_in_training(predict):
    def days(seen, **choices):
        return [stay[2:] for stay in predict(draw(1, 1).assign(seen=seen), **choices)[0]["stay"]]

    assert days(["01/02/2021", "03/04/2021"]) == ["2021-02-01", "2021-04-03"]
    assert days(["01/02/2021", "03/24/2021"]) == ["2021-01-02", "2021-03-24"]
    stated = {"data.spelling.dates": "month-first"}
    assert days(["01/02/2021", "03/04/2021"], overrides=stated) == ["2021-01-02", "2021-03-04"]


def test_advice_about_a_setting_can_be_followed(models, tmp_path):
    draw(1, 1).assign(weight=[70, "refused"]).to_csv(tmp_path / "new.csv", index=False)
    command = ["predict", str(models["logistic"]), "--data", str(tmp_path / "new.csv")]
    command += ["--out", str(tmp_path / "risks.csv")]
    assert "--set data.missing=VALUE" in CliRunner().invoke(main, command).output
    assert CliRunner().invoke(main, [*command, "--set", "data.missing=refused"]).exit_code == 0
    assert "Only keys below data" in CliRunner().invoke(main, [*command, "--set", "min_cell=9"]).output
