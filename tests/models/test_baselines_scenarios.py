"""The bundled scenarios that rerun the two papers."""

import pytest

import fedsim
from fedsim.study.scenario import load_scenario

ONE_ROUND = {"training": {"rounds": 1, "first_period_rounds": 1, "period_rounds": 1}, "seeds": [0]}


def test_each_arm_of_table_3_is_named_after_its_model():
    arms = load_scenario("prism_paper").arms
    assert all(name == arm.model.name for name, arm in arms.items())
    assert arms["prism"].model.preset == "paper"


@pytest.mark.parametrize("name", ["prism_ablations", "hrpog_paper"])
def test_no_two_arms_are_the_same_experiment(name):
    scenario = load_scenario(name)
    experiments = {
        repr((scenario.arms[arm], scenario.arm_data.get(arm, scenario.data))) for arm in scenario.arms
    }
    assert len(experiments) == len(scenario.arms) > 10


def test_hrp_og_learns_hypertension_year_by_year_on_the_built_in_cohort(tmp_path):
    overrides = {"data.synthetic.patients": 8_000, "memories.replay.generator_steps": 5, "seeds": [0]}
    results = fedsim.run(
        "hrpog_paper", out=tmp_path, arms=["hrp-og"], overrides=overrides, jobs=1, quiet=True
    )
    assert results.metrics.trained_through.nunique() == 12
    assert results.summary.auroc.item() > 0.6


def test_every_arm_of_hrpog_paper_scores_the_mimic_demo(real_data, tmp_path):
    data = real_data / "mimic-iii-demo"
    results = fedsim.run("hrpog_paper", data=data, out=tmp_path, overrides=ONE_ROUND, jobs=1, quiet=True)
    assert list(results.summary.arm) == list(load_scenario("hrpog_paper").arms)
    assert results.summary.set_index("arm").log_loss["hrp-og"] > 0
