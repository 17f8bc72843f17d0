import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

from fedsim.results.choices import Question, chosen_arms, compared_pairs, headlines, like_for_like, standings
from fedsim.results.comparisons import judged
from fedsim.results.estimates import NO_PAIRS, REPLICATES, Estimate, difference
from fedsim.results.sizes import shrunken, size_groups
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
    assert set(like_for_like(scenario_of(arms), list(arms))) == {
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
    found = set(like_for_like(scenario, ["joint+hidden=8", "tuned+hidden=16", "fixed"]))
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


def test_the_best_arms_are_those_that_rank_best_within_hospitals(scenario_of):
    arms = {
        "heads": {"strategy": {"site_heads": True}},
        "plain": {},
        "replay": yearly("replay"),
        "alone": {"scope": "local"},
        "trees": {"scope": "local", "model": "lightgbm"},
        "pooled": {"scope": "centralized"},
    }
    summary = pd.DataFrame(
        {
            "arm": list(arms),
            "validation_within_site_auroc": [0.70, 0.74, 0.72, 0.68, 0.69, 0.75],
            "validation_auroc": [0.90, 0.74, 0.72, 0.89, 0.88, 0.75],  # some know which hospital is sicker
        }
    )
    scenario, standing = scenario_of(arms), standings(summary)
    assert [(each.question, each.arm, each.reference) for each in headlines(scenario, standing)] == [
        (Question.ALONE, "plain", "trees"),
        (Question.POOLED, "plain", "pooled"),
        (Question.BY_PERIOD, "replay", "pooled"),
    ]
    choices = {(pair.arm, pair.reference): pair.choice for pair in compared_pairs(scenario, standing)}
    assert (choices["plain", "trees"], choices["plain", "alone"]) == ("best", "scope")


def test_arms_on_other_data_do_not_compete(scenario_of):
    scenario = scenario_of({"a": {}, "b": {"scope": "local"}}, sweep={"data.training_share": [0.5, 1]})
    found = headlines(scenario, dict(zip(scenario.arms, [0.7, 0.8, 0.75, 0.6], strict=True)))
    assert [(each.arm[1:], each.reference[1:]) for each in found] == [
        ("+training_share=0.5",) * 2,
        ("+training_share=1",) * 2,
    ]


NOISE = np.r_[0, stats.norm.ppf((np.arange(REPLICATES) + 0.5) / REPLICATES)]


def gap(by_seed, se=0.01, stays=500, events=200, metric="auroc"):
    """The difference from an arm that scores 0 with every seed."""
    by_seed, counts = np.array(by_seed, float), ((500, events),) * len(by_seed)
    ours = Estimate(by_seed.mean() + se * NOISE, by_seed, ((stays, events),) * len(by_seed), events)
    return difference(ours, Estimate(0 * NOISE, np.zeros(len(by_seed)), counts, events)) | {"metric": metric}


@pytest.mark.parametrize(
    ("by_seed", "options", "verdict"),
    [
        ([0.03] * 3, {}, "better"),
        ([-0.03] * 3, {}, "worse"),
        ([0.0] * 3, {}, "no clear difference"),
        ([0.015] * 3, {}, "no worse"),
        ([-0.004] * 3, {"se": 0.001}, "no worse"),
        ([0.0, 0.03, 0.06], {}, "no clear difference"),
        ([0.03] * 3, {"metric": "brier"}, "worse"),
        ([0.0] * 3, {"metric": "brier", "se": 0.001}, "no clear difference"),
        ([-0.03] * 3, {"metric": "forgetting"}, "better"),
        ([0.03] * 3, {"events": 9}, "too few events to tell"),
        ([math.nan] * 3, {}, "no model to compare"),
        ([0.03] * 3, {"stays": 400}, "other test patients"),
        ([0.05], {}, "better"),
        ([0.025], {}, "too few seeds to tell"),
        ([0.0], {}, "no clear difference"),
    ],
)
def test_the_verdict_follows_the_interval(scenario_of, by_seed, options, verdict):
    scenario = scenario_of({"a": {}}, seeds=list(range(len(by_seed))))
    assert judged([gap(by_seed, **options)], scenario)[0]["verdict"] == verdict


def test_the_margin_is_the_scenarios(scenario_of):
    verdicts = [judged([gap([-0.025] * 3)], scenario_of({"a": {}}, margin=margin)) for margin in (0.04, 0.05)]
    assert [row["verdict"] for (row,) in verdicts] == ["worse", "no worse"]


def test_where_only_the_seeds_vary_the_interval_is_students():
    by_seed = [0.01, 0.04, 0.02]
    found, wanted = gap(by_seed, se=1e-9), stats.ttest_1samp(by_seed, 0).confidence_interval()
    assert (found["low"], found["high"]) == pytest.approx(tuple(wanted))


def test_luck_as_large_as_the_patients_error_is_seldom_a_finding():
    random = np.random.default_rng(0)
    gaps = [gap(random.normal(0, 0.01) + random.normal(0, 0.01 * np.sqrt(3), 3)) for _ in range(1_000)]
    assert np.mean([not each["low"] <= 0 <= each["high"] for each in gaps]) == pytest.approx(0.05, abs=0.02)
    assert np.mean([abs(each["difference"]) > 1.96 * 0.01 for each in gaps]) > 0.13


@pytest.mark.parametrize("gaining", [0, 3, 20])
def test_the_hospitals_with_a_finding_are_those_of_benjamini_and_hochberg(scenario_of, gaining):
    gains = np.random.default_rng(gaining).normal(0.035 * (np.arange(60) < gaining), 0.01)
    rows = judged([gap([gain] * 3, events=10_000) for gain in gains], scenario_of({"a": {}}, margin=0))
    chances = 2 * stats.norm.sf(abs(gains) / 0.01)
    found = [row["verdict"] in ("better", "worse") for row in rows]
    assert found == list(stats.false_discovery_control(chances) < 0.05) != list(chances < 0.05)
    assert found == [not row["low"] <= 0 <= row["high"] for row in rows]


def test_a_thin_size_band_joins_its_neighbour_but_no_far_larger_hospitals():
    def groups(events):
        return size_groups(
            {band: replace(NO_PAIRS, positive_units=n, negative_units=99) for band, n in events}
        )

    assert groups([(1, 3), (5, 4), (10, 50), (3_000, 50)]) == {
        "1 to 9": [1, 5],
        "10 to 29": [10],
        "3,000 or more": [3_000],
    }
    assert list(groups([(0, 50), (1, 3), (300, 50)])) == ["1 to 4", "300 to 999"]


@pytest.mark.parametrize("spread", [0.01, 0.06])
def test_shrunken_gains_are_nearer_the_truth_and_their_intervals_hold_it(spread):
    random, errors, held = np.random.default_rng(0), [], []
    for _ in range(100):
        truth, se = random.normal(0.05, spread, 40), random.uniform(0.03, 0.1, 40)
        own, typical_se = random.normal(truth, se), np.sqrt((se**2).sum()) / 40
        known = np.arange(40) < 20  # the others have too few events for a standard error
        mean, low, high = shrunken(own, np.where(known, se, np.nan), own.mean(), typical_se)
        assert mean[~known] == pytest.approx(own.mean())
        errors.append([np.mean((guess - truth)[known] ** 2) for guess in (mean, own)])
        held.append((low <= truth) & (truth <= high))
    ours, unshrunken = np.mean(errors, axis=0)
    assert ours < 0.6 * unshrunken
    assert np.mean(held) > 0.9
