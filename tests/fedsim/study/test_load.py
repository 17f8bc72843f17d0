import subprocess
import sys

import numpy as np
import pytest
import yaml

from fedsim.core.errors import FedsimError
from fedsim.study.document import parse_assignment
from fedsim.study.scenario import bundled_scenarios, load_scenario

CLEAN = """\
seeds: [0, 1]
data:
  source: mimic3
  sites: {by: random, count: 3}
models:
  prism: {hidden: 16, learning_rate: 0.001}
arms:
  yearly:
    arrival: incremental
    memory: replay
  pooled:
    scope: centralized
    model: {name: prism, hidden: 8}
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, encoding="utf-8", **options):
        (tmp_path / "study.yaml").write_bytes(text.encode(encoding))
        return load_scenario(tmp_path / "study.yaml", **options)

    return write_and_load


@pytest.mark.parametrize("name", bundled_scenarios())
def test_bundled_scenarios_load_by_name_from_any_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_scenario(name) == load_scenario(f"scenarios/{name}.yaml")


def test_an_arms_options_win_over_shared_ones_and_set_wins_over_the_file(load):
    arms = load(CLEAN, overrides={"arms.yearly.memory.gate": False, "models.prism.learning_rate": 0.5}).arms
    assert [(arm.model.hidden, arm.model.learning_rate) for arm in arms.values()] == [(16, 0.5), (8, 0.5)]
    assert arms["yearly"].memory.gate is False


def test_the_paper_preset_gives_the_papers_sizes_unless_overridden(load):
    model = load(CLEAN, overrides={"models.prism": {"preset": "paper"}}).arms["pooled"].model
    assert (model.feature_size, model.prototypes, model.max_steps, model.hidden) == (8, 256, None, 8)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN, "utf-16"),
        (CLEAN.replace("scope: centralized", "Scope: Centralized").replace("replay", "REPLAY"), "utf-8"),
        (
            CLEAN.replace("learning_rate: 0.001", "learning-rate: 1e-3").replace(
                "source: mimic3", "Source: MIMIC3"
            ),
            "utf-8",
        ),
    ],
    ids=["windows", "utf-16", "letter case", "spelling"],
)
def test_a_scenario_as_people_type_it_reads_the_same(text, encoding, load):
    assert load(text, encoding) == load(CLEAN)


@pytest.mark.parametrize(
    ("right", "wrong", "expected"),
    [
        ("seeds", "seed", "line 1: seed: unknown key 'seed'. Did you mean 'seeds'?"),
        ("arms:", "armz:", "line 7: armz: unknown key 'armz'. Did you mean 'arms'?"),
        ("source", "sorce", "line 3: data.sorce: unknown key 'sorce'. Did you mean 'source'?"),
        ("count", "cuont", "line 4: data.sites.cuont: unknown key 'cuont'. Did you mean 'count'?"),
        (
            "hidden: 16",
            "hiden: 16",
            "line 6: models.prism.hiden: unknown key 'hiden'. Did you mean 'hidden'?",
        ),
        ("hidden: 8", "hidden: -8", "line 13: arms.pooled.model.hidden: input should be greater"),
        ("hidden: 8", "hidden: yes", "line 13: arms.pooled.model.hidden: this takes a number"),
        ("replay", "repaly", "line 10: arms.yearly.memory: unknown memory 'repaly'. Did you mean 'replay'?"),
        (
            "centralized",
            "centralised",
            "line 12: arms.pooled.scope: unknown scope 'centralised'. Did you mean",
        ),
        ("    memory: replay\n", "", "line 9: arms.yearly.arrival: an incremental arm needs a memory"),
        ("memory: replay", "memory: retrain\n    model: lightgbm", "lightgbm cannot be averaged"),
        ("pooled", "yearly", "line 11: 'yearly' is given twice"),
        ("pooled", "../pooled", "line 11: arms.../pooled: this name becomes a folder"),
        ("[0, 1]", "3", "line 1: seeds: this takes a list"),
        ("  source", "\tsource", "line 3: not valid YAML"),
        ("name: prism", "name: 'os:system'", "runs only in simulation"),
    ],
)
def test_a_mistake_names_its_line_and_its_fix(right, wrong, expected, load):
    with pytest.raises(FedsimError) as raised:
        load(CLEAN.replace(right, wrong))
    assert (
        "study.yaml" in str(raised.value) and expected in str(raised.value) and "\n" not in str(raised.value)
    )


def test_a_mistake_in_set_or_arm_names_the_option(load):
    with pytest.raises(FedsimError, match=r"--set training.round: .*Did you mean 'rounds'"):
        load(CLEAN, overrides={"training.round": 3})
    with pytest.raises(FedsimError, match=r"--arm poold: .*Did you mean 'pooled'"):
        load(CLEAN, arms=["poold"])


def test_aliases_cannot_expand_without_bound(load):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
    with pytest.raises(FedsimError, match="Remove aliases"):
        load(bomb)


def test_an_alias_bomb_in_set_or_in_python_is_refused(load):
    lists = ", ".join(["&a0 [x, x]", *(f"&a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 40))])
    merges = ", ".join(["&a0 {x: 1}", *(f"&a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}" for n in range(1, 40))])
    for bomb in (lists, merges):
        with pytest.raises(FedsimError, match=r"--set seeds expands .* Remove aliases"):
            parse_assignment(f"seeds=[{bomb}]")
    circle = []
    circle.append(circle)
    with pytest.raises(FedsimError, match="Remove aliases"):
        load(CLEAN, overrides={"seeds": circle})


def test_a_study_too_large_to_be_meant_is_refused(load):
    many = {"arms": {f"arm{n}": {} for n in range(1_000)}, "sweep.model.hidden": list(range(1, 1_001))}
    with pytest.raises(FedsimError, match="2,000,000 trainings, and the limit is 10,000"):
        load(CLEAN, overrides=many)
    for overrides in ({"models.prism.hidden": 4096}, {"sweep.model.hidden": [8, 4096]}):
        with pytest.raises(FedsimError, match="hidden is 4,096, and the limit is 1,024"):
            load(CLEAN, overrides=overrides)


def test_a_dict_is_a_scenario(load):
    given = yaml.safe_load(CLEAN) | {"seeds": np.arange(2)}
    assert load_scenario(given) == load(CLEAN)
    with pytest.raises(FedsimError, match=r"The scenario: seed: unknown key 'seed'"):
        load_scenario(given | {"seed": 1})
    with pytest.raises(FedsimError, match="The scenario is a list"):
        load_scenario([given])


def test_codes_and_names_stay_as_they_are_written(load):
    text = "arms: {a: {}}\ndata: {source: tables, label: y, features: {x: {categories: [%s]}}}"
    written = ["042", "250.10", "250.1", "10:30", "on", "2019-01-31"]
    assert list(load(text % ", ".join(written)).data.features["x"].categories) == written


def test_a_path_is_relative_to_where_it_was_written(load, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    source = load(CLEAN.replace("  sites", "  years_file: years.csv\n  sites"), data="tables").data
    assert (source.years_file, source.path) == (tmp_path / "years.csv", tmp_path / "elsewhere/tables")


def test_a_sweep_expands_over_the_arms_that_it_concerns(load):
    scenario = load(CLEAN + "sweep:\n  memories.replay.gate: [true, false]\n  model.layers: [1, 2]\n")
    assert list(scenario.sweeps["pooled"]) == ["pooled+layers=1", "pooled+layers=2"]
    arm = scenario.arms["yearly+gate=false+layers=2"]
    assert (len(scenario.arms), arm.memory.gate, arm.model.layers, arm.model.hidden) == (6, False, 2, 16)
    with pytest.raises(FedsimError, match=r"line 14: .*Did you mean 'layers'"):
        load(CLEAN + "sweep:\n  model.layrs: [1, 2]\n")


def test_checking_a_scenarios_keys_imports_no_heavy_library(tmp_path):
    (tmp_path / "study.yaml").write_text(CLEAN.replace("hidden: 8", "hiden: 8"))
    code = """import sys, fedsim.cli
try: fedsim.cli.main(["run", "study.yaml"])
finally: print(sorted({"torch", "pandas", "ray", "flwr"} & set(sys.modules)))"""
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert "hiden" in result.stderr and result.stdout.strip() == "[]"
