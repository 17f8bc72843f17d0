"""The examples are read from the released docs, and run on few patients for few rounds."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pandas as pd
import pytest
import yaml

import fedsim
from fedsim.cli import main

FEW_ROUNDS = {"rounds": 2, "first_period_rounds": 1, "period_rounds": 1}
QUICKLY = "--jobs 1 " + " ".join(f"--set training.{key}={value}" for key, value in FEW_ROUNDS.items())


def blocks(page, language=r"\w*"):
    found = re.findall(r"```(\w*)\n(.*?)```", Path("docs", page).read_text(), re.DOTALL)
    return [text for kind, text in found if re.fullmatch(language, kind)]


def commands(page):
    lines = "".join(blocks(page)).replace("\\\n", " ").splitlines()
    return [line.strip(" &") for line in lines if line.strip().startswith("fedsim ") and "[--" not in line]


def settings(page, index=0):
    return yaml.safe_load(blocks(page, "yaml")[index])


def own_study(**changes):
    """The study of the first steps, with one seed unless `changes` has more."""
    shutil.copy("visits/visits.csv", ".")
    study = settings("getting-started.md") | {"seeds": [0], "training": FEW_ROUNDS} | changes
    Path("study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    return study


def test_every_command_is_understood():
    lines = [line for page in Path("docs").iterdir() for line in commands(page.name)]
    assert len(lines) > 20
    for line in lines:
        command, words = main, shlex.split(line, comments=True)[1:]
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        command.make_context(line, words)


def test_every_bundled_scenario_is_valid_by_name_and_as_a_users_copy(shell):
    copies = sorted(Path("scenarios").glob("*.yaml"))
    assert len(copies) == 12
    for scenario in [*copies, *(copy.stem for copy in copies)]:
        # The data is looked for only once the whole scenario has passed.
        assert "absent does not exist" in shell(f"fedsim run {scenario} --data absent --jobs 1", status=1)
    for key in "arms.federated.unheard_of", "data.unheard_of":
        assert "unheard_of" in shell(f"fedsim run {copies[0]} --data absent --set {key}=1", status=1)


@pytest.mark.parametrize(
    ("page", "index", "scenario"),
    [
        ("data.md", 1, "mimic4_eras"),
        ("data-sources.md", 0, "meds_labels"),
        ("deployment.md", 0, "mimic3_yearly"),
    ],
)
def test_settings_for_data_that_is_not_at_hand_are_valid(page, index, scenario, shell):
    study = yaml.safe_load(Path(f"scenarios/{scenario}.yaml").read_text())
    for section, keys in settings(page, index).items():
        study[section] = study.get(section, {}) | keys
    Path("study.yaml").write_text(yaml.safe_dump(study))
    assert "absent does not exist" in shell("fedsim run study.yaml --data absent --jobs 1", status=1)


def test_the_built_in_study_and_its_trial_deployments_first_steps(shell):
    small = "--set data.synthetic.patients=150"
    shell(f"{commands('getting-started.md')[0]} {small} {QUICKLY} --arm federated-replay")
    assert len(list(Path("runs").glob("mimic3_yearly-*/report.html"))) == 1
    shutil.rmtree("shards")
    shutil.rmtree("kits")
    split, init, *_ = commands("deployment.md")
    shell(f"{split} {small}")
    shell(init)
    for folder in "shards", "kits":
        assert Path(folder, "hospital-1").is_dir() and Path(folder, "hospital-2").is_dir()


def test_a_study_of_ones_own_table_from_inspect_to_predict(shell):
    arms = own_study()["arms"]
    *_, inspect, run = commands("getting-started.md")
    shell(inspect)
    shell(f"{run} --jobs 1")
    assert set(arms) <= set(pd.read_csv("study/summary.csv").dropna(subset="auroc")["arm"])
    predictions = pd.read_parquet("study/arms/federated/seed-0/predictions.parquet")
    assert {"stay", "patient", "site", "period", "label", "risk"} <= set(predictions)

    shutil.move("study", "runs/STUDY")
    shutil.move("new/visits", "NEW_PATIENTS")
    Path("risks.csv").unlink()
    shell(commands("predict.md")[0])
    names = {}
    exec(blocks("predict.md", "python")[0], names)
    written = pd.read_csv("risks.csv")
    assert {"stay", "patient", "risk", "alert", "prototype", "least_certain_inputs", "trained_on"} <= set(
        written
    )
    assert len(written) == len(pd.read_csv("NEW_PATIENTS/visits.csv"))
    assert list(names["risks"]["risk"]) == pytest.approx(list(written["risk"]), abs=1e-5)


@pytest.mark.parametrize("page", ["extending.md", "baselines.md"])
def test_the_arms_train_and_ones_own_model_among_them(page):
    assert Path("my_model.py").read_text() == blocks("extending.md", "python")[0]
    arms = own_study(**settings(page))["arms"]
    summary = fedsim.run("study.yaml", jobs=1, quiet=True).summary
    assert set(summary.dropna(subset="auroc")["arm"]) == set(arms)


def test_the_sweep_names_its_variants():
    own_study(**settings("scenarios.md", 1))
    one_size = {"sweep": {"models.prism.hidden": [32], "data.training_share": [1]}}
    summary = fedsim.run("study.yaml", overrides=one_size, jobs=1, quiet=True).summary
    assert "federated+hidden=32+training_share=1+learning_rate=0.001" in set(summary["arm"])
    assert sorted(summary["chosen"]) == [False, True]


def test_the_icu_study_as_a_scenario_and_from_python(shell, monkeypatch):
    Path("study.yaml").write_text(blocks("scenarios.md", "yaml")[0])
    shell(f"fedsim run study.yaml --data icu --out out --set seeds=[0] {QUICKLY}")
    assert set(pd.read_csv("out/summary.csv").dropna(subset="auroc")["arm"]) == {
        "pooled",
        "together",
        "trees",
    }

    def briefly(*scenario, overrides, run=fedsim.run, **options):
        return run(*scenario, overrides=overrides | {"training": FEW_ROUNDS}, jobs=1, **options)

    monkeypatch.setattr(fedsim, "run", briefly)
    names = {"fedsim": fedsim}
    exec(blocks("scenarios.md", "python")[0], names)
    results = names["results"]
    assert list(results.summary["n"]) == [100] and set(results.metrics["seed"]) == {0, 1}
    assert {"arm", "by", "group", "metric", "value", "low", "high", "sd", "n", "events"} <= set(
        results.groups
    )
    assert "verdict" in results.comparisons


def shard_sizes(shell, data, folder):
    Path("study.yaml").write_text(yaml.safe_dump({"data": data, "arms": {"federated": {}}}))
    printed = shell(f"fedsim data split study.yaml --data {folder} --out new-shards")
    return [int(count) for count in re.findall(r"(\d+) stays", printed)]


def test_a_wide_table_with_sites_that_join_and_leave(shell):
    data = settings("own-tables.md")["data"] | settings("data.md")["data"]
    visits = pd.read_csv("visits/visits.csv")
    absent = "(hospital == 'North' and seen < '2015') or (hospital == 'South' and seen >= '2019')"
    assert shard_sizes(shell, data, "visits") == list(
        visits.query(f"not ({absent})").groupby("hospital").size()
    )


def test_a_long_table(shell):
    Path("long").mkdir()
    visits = pd.DataFrame({"id": range(60), "encounter": range(100, 160), "admitted": "2020-01-01 08:00"})
    visits.assign(outcome=["died", "home", "transferred"] * 20).to_csv("long/visits.csv", index=False)
    tests = pd.DataFrame({"test": ["glucose", "sodium", "lactate"], "result": [5.5, 140, 1.2]})
    results = visits[["encounter"]].merge(tests, how="cross").assign(taken="2020-01-01 10:30")
    results.to_csv("long/results.csv", index=False)
    assert shard_sizes(shell, settings("own-tables.md", 1)["data"], "long") == [60]
