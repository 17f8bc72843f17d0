import math

import numpy as np
import pandas as pd
import pytest
import yaml

from fedsim.results.comparisons import chosen_arms, compare, pairs
from fedsim.results.estimates import REPLICATES, Estimate, overall
from fedsim.study.record import StoredScenario
from fedsim.study.scenario import load_scenario


@pytest.fixture
def scenario_of(tmp_path):
    def scenario(arms, **top_level):
        content = {"data": {"source": "mimic3"}, "arms": arms} | top_level
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        return StoredScenario.of(load_scenario(tmp_path / "study.yaml"))

    return scenario


def yearly(memory, **choices):
    return {"arrival": "incremental", "memory": memory} | choices


def test_only_arms_that_differ_in_one_choice_are_compared(scenario_of):
    arms = {
        "replay": yearly("replay"),
        "finetune": yearly("finetune"),
        "alone": yearly("replay", scope="local"),
        "at-once": {},
        "pooled": {"scope": "centralized"},
        "pooled-logistic": {"scope": "centralized", "model": "logistic"},
        "alone-and-longer": {"scope": "local", "training": {"rounds": 99}},
    }
    assert set(pairs(scenario_of(arms), list(arms))) == {
        ("replay", "finetune", "memory"),
        ("replay", "alone", "scope"),
        ("replay", "at-once", "arrival"),
        ("finetune", "at-once", "arrival"),
        ("at-once", "pooled", "scope"),
        ("pooled-logistic", "pooled", "model"),
    }


def test_arms_tuned_over_the_same_grid_compare_whichever_value_won(scenario_of):
    grid = {"sweep": {"model.hidden": [8, 16]}}
    scenario = scenario_of(
        {"joint": grid, "tuned": grid | {"scope": "local"}, "fixed": {"scope": "centralized"}}
    )
    found = set(pairs(scenario, ["joint+hidden=8", "tuned+hidden=16", "fixed"]))
    assert found == {("joint+hidden=8", "tuned+hidden=16", "scope")}


def test_the_lowest_validation_loss_is_chosen_for_each_setting_of_the_data(scenario_of):
    scenario = scenario_of(
        {"a": {"sweep": {"model.hidden": [8, 16], "data.training_share": [0.5, 1]}}, "b": {}}
    )
    arms = list(scenario.arms)
    assert chosen_arms(scenario, dict(zip(arms, [0.5, 0.1, 0.4, 0.2, math.nan], strict=True))) == [
        "a+hidden=8+training_share=1",
        "a+hidden=16+training_share=0.5",
        "b",
    ]
    assert chosen_arms(scenario, dict.fromkeys(arms, math.nan)) == ["b"]


@pytest.mark.parametrize(
    ("metric", "shift", "stays", "events", "verdict"),
    [
        ("auroc", 0.03, 500, 50, "better"),
        ("auroc", -0.03, 500, 50, "worse"),
        ("auroc", 0.01, 500, 50, "no clear difference"),
        ("brier", 0.03, 500, 50, "worse"),
        ("forgetting", -0.03, 500, 50, "better"),
        ("auroc", 0.03, 500, 9, "too few events to tell"),
        ("auroc", math.nan, 500, 50, "no model to compare"),
        ("auroc", 0.03, 400, 50, "other test patients"),
    ],
)
def test_the_verdict_follows_the_interval(scenario_of, metric, shift, stays, events, verdict):
    def estimates(replicates, count):
        return {overall(metric): Estimate(replicates, replicates[:1], ((count, events),), events)}

    noise = np.r_[0, np.random.default_rng(0).normal(0, 0.01, REPLICATES)]
    scenario = scenario_of({"alone": {"scope": "local"}, "joint": {}})
    arms = {"alone": estimates(0 * noise, 500), "joint": estimates(shift + noise, stays)}
    table = compare(scenario, arms, pd.DataFrame())
    assert table["verdict"].tolist() == [verdict]
