"""A deployment's scores: how near they come to the exact ones, and what cannot be had from them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from deployed_study import DeployedStudy
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score

from fedsim.data.cache import prepared
from fedsim.deployment.coordinator.score_plan import make_plan
from fedsim.protocol.flower import Error, Message, packed_content
from fedsim.protocol.messages import Action
from fedsim.protocol.scoring import BAND, EVERYONE, PERIOD, WITHHOLDING, Cell, Standing, least_worth
from fedsim.report.page import write_report
from fedsim.results.estimates import WITHIN
from fedsim.results.summed import steps
from fedsim.server.sites import EXCUSED
from fedsim.study.scenario import load_scenario
from results_support import printed
from support import QUICK, draw_cohort, run_arm

ARMS = {
    "together": {"model": "logistic"},
    "alone": {"model": "logistic", "scope": "local"},
    "yearly": {"model": "logistic", "arrival": "incremental", "memory": "finetune"},
}
# Test patients with the outcome and without.
SIZES = {"A": (150, 450), "B": (110, 240), "C": (16, 39)}


def cohort_with(sizes):
    """Each site also has 300 patients to train and validate on."""
    cohort = draw_cohort(sum(4 * max(size) + 400 for size in sizes.values()))
    stays = cohort.stays.assign(site="", split="")
    for site, counts in sizes.items():
        for split, (events, others) in {"test": counts, "train": (60, 140), "validation": (30, 70)}.items():
            for label, count in ((1, events), (0, others)):
                free = stays.index[(stays["site"] == "") & (stays["label"] == label)][:count]
                stays.loc[free, ["site", "split"]] = site, split
    kept = np.flatnonzero(stays["site"] != "")
    description = cohort.description.model_copy(update={"sites": tuple(sizes)})
    return replace(
        cohort,
        description=description,
        stays=stays.iloc[kept].reset_index(drop=True),
        samples=cohort.samples.take(kept),
    )


def study_of(folder, sizes, arms=ARMS, **changes):
    (folder / "cohort").mkdir()
    cohort_with(sizes).save(folder / "cohort")
    content = {"seeds": [0], "data": {"source": "mimic3"}, "training": QUICK, "arms": arms}
    return DeployedStudy(load_scenario(content | changes), folder / "cohort", folder)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = study_of(tmp_path_factory.mktemp("study"), SIZES).train()
    study.results = study.score()
    study.sent, study.first = study.exchanges, study.stored
    return study


def assert_near(found, exact, tolerances):
    """Each end of an interval lies within a tenth of the exact interval's width."""
    for score, tolerance in tolerances.items():
        ends = [f"{score}_low", f"{score}_high"]
        assert exact[score].notna().any()
        np.testing.assert_allclose(found[score], exact[score], atol=tolerance, err_msg=score)
        errors = (found[ends] - exact[ends]).abs().max(axis=1, skipna=False) / (
            exact[ends[1]] - exact[ends[0]]
        )
        assert (errors[exact[score].notna()] < 0.1).all(), (score, errors)


def assert_same_differences(found, exact):
    both = found.merge(exact, on=["arm", "reference", "site", "metric"], suffixes=("", "_exact"))
    assert len(both) == len(exact)
    for end in ("low", "high"):
        errors = (both[end] - both[f"{end}_exact"]).abs() / (both["high_exact"] - both["low_exact"])
        assert (errors[both["metric"] != "auprc"] < 0.1).all(), both.assign(error=errors).to_string()


def test_pooled_scores_and_their_intervals_are_the_exact_ones(study):
    found, exact = study.results, study.exact
    tolerances = dict.fromkeys(["auroc", "next_period_auroc", "forgetting", "calibration_slope"], 0.002)
    tolerances |= dict.fromkeys([WITHIN, "brier", "log_loss", "calibration_intercept"], 1e-5)
    assert_near(found.summary, exact.summary, tolerances | {"auprc": 0.005})
    for column, tolerance in {
        "n": 0,
        "events": 0,
        "validation_auroc": 0.005,
        "validation_log_loss": 1e-6,
        "f1": 0.03,
    }.items():
        np.testing.assert_allclose(found.summary[column], exact.summary[column], atol=tolerance)
    assert_same_differences(found.comparisons, exact.comparisons)


def test_a_hospital_with_16_events_and_39_others_gets_a_simulations_verdict(study):
    found, exact = (
        each.comparisons.query("site == 'C'").reset_index(drop=True) for each in (study.results, study.exact)
    )
    columns = ["arm", "metric", "difference", "low", "high", "verdict", "n", "events"]
    pd.testing.assert_frame_equal(found[columns], exact[columns], check_dtype=False)
    assert found["low"].notna().all() and set(found["events"]) == {16}


def test_hospitals_keep_the_rows_that_a_simulation_stores(study, tmp_path):
    job = run_arm(tmp_path, study.cohort, ARMS["yearly"])
    order = ["trained_through", "site"]
    kept = study.rows("yearly").sort_values(order, kind="stable", ignore_index=True)
    pd.testing.assert_frame_equal(kept, pd.read_parquet(job.scores))
    assert not list(study.out.rglob("*.parquet"))


def test_no_subgroup_and_no_remainder_is_small(study):
    groups = study.results.groups.query("arm == 'together' and metric == 'auroc' and by != 'site'")
    assert {"female", "male", "45 to 64", "(withheld)"} <= set(groups["group"])
    for _, parts in groups.groupby("by"):
        assert parts["n"].sum() == sum(map(sum, SIZES.values()))
        assert parts["n"].min() >= 20
    exact = study.exact.groups.merge(groups.dropna(subset="value"), on=["arm", "by", "group", "metric"])
    assert exact["value_y"].between(exact["low_x"], exact["high_x"]).all()
    own = study.results.metrics.query("site != 'all'")
    assert set(own["period"]) == {"all"} and own.query("metric == 'sensitivity'")["value"].isna().all()


def test_the_counts_of_alerts_carry_noise_since_a_threshold_has_an_edge(study):
    errors = []
    for scored in study.first.cells:
        if scored.cell.by in (EVERYONE, PERIOD):
            rows = study.rows(scored.cell.arm).query("alert and trained_through == @scored.cell.stage")
            rows = rows[rows["period"] == scored.cell.group] if scored.cell.by == PERIOD else rows
            errors += (scored.alerts - rows[["negatives", "positives"]].to_numpy().sum(axis=0)).tolist()
    assert len(errors) == 40 and 0.8 < np.std(errors) < 2.4


def test_many_small_hospitals_hide_each_other_and_a_held_out_one_counts_apart(tmp_path):
    small = {f"small {index}": (index % 5, 12) for index in range(14)}
    sizes = {"A": (60, 150), "outside": (30, 70)} | small
    arms = {"together": ARMS["together"]}
    study = study_of(
        tmp_path, sizes, arms, seeds=[0, 1], data={"source": "mimic3", "sites": {"held_out": ["outside"]}}
    )
    found, exact = study.train().score(), study.exact
    assert study.stored.plan.covering is None
    assert set(found.groups.query("by == 'site'")["group"]) == {"A", "outside"}
    for column in ("n", "events", WITHIN, "held_out_auroc", "brier"):
        assert found.summary[column].item() == pytest.approx(exact.summary[column].item(), abs=1e-6)
    assert_near(found.summary, exact.summary, {WITHIN: 1e-6, "auroc": 0.002})


def test_a_hospital_that_withholds_cannot_be_had_by_subtracting(study):
    study.withholding = {"B"}
    results = study.score()
    study.withholding = set()
    sites = results.groups.query("arm == 'together' and by == 'site' and metric == 'auroc'").set_index(
        "group"
    )
    assert sites["n"].fillna(0).to_dict() == {"A": 600, "C": 0}
    assert set(results.metrics["site"]) == {"all", "A"}
    assert results.summary["n"].tolist() == study.results.summary["n"].tolist()
    # Nor by factoring the sum of each hospital's events times its other stays.
    pairs = sum(each.scores["pairs"] for each in study.stored.cells if each.cell[::3] == ("together", BAND))
    exact_pairs = sum(events * others for events, others in SIZES.values())
    assert pairs != exact_pairs and pairs == pytest.approx(exact_pairs, rel=0.05)
    found, exact = (
        each.comparisons.query("site == 'C' and metric == 'auroc'") for each in (results, study.exact)
    )
    assert found["verdict"].tolist() == exact["verdict"].tolist()
    assert found["arm_value"].tolist() == exact["arm_value"].round(2).tolist()
    study.record.end({})
    study.record.write(study.out)
    write_report(study.out)
    assert "Gave rounded scores and no counts" in (study.out / "report.html").read_text()


def test_a_tiny_hospital_counts_without_saying_how_tiny_and_triple_the_patients_grow_no_reply(tmp_path):
    sizes, arms = [], {"together": {"model": {"name": "prism", "prototypes": 6}}}
    for times in (1, 3):
        (folder := tmp_path / str(times)).mkdir()
        study = study_of(
            folder, {"A": (90 * times, 240 * times), "B": (40, 90), "tiny": (1, 2)}, arms
        ).train()
        exchanges, results = study.exchanges, study.score()
        sizes.append({})
        for site, request, reply in exchanges + study.exchanges:
            kind, content = request.metadata.message_type, packed_content(reply.content)
            if site == "A" and kind.startswith("evaluate."):
                sizes[-1].setdefault(kind, set()).add(len(content))
        assert results.summary["n"].item() == 330 * times + 133
        assert results.groups.query("by == 'site'").dropna(subset="n")["group"].unique().tolist() == ["A"]
        assert study.stored.plan.unpaired == ("tiny",)
    assert sizes[0] == sizes[1] and len(sizes[0]) >= 7
    members = json.loads(study.jobs[0].folder.explanation.read_text())["members"]
    assert members and {each["site"] for each in members} == {"all"}
    assert all(5 <= each["events"] <= each["stays"] - 5 for each in members)
    assert sum(each["stays"] for each in members) <= results.summary["n"].item() - 40


def test_a_hospital_that_a_quorum_went_on_without_scores_when_it_is_back(tmp_path):
    study = study_of(tmp_path, SIZES, {"together": ARMS["together"]})
    courier = study.courier

    def without_c(requests):
        scoring = requests and requests[0][0].metadata.message_type == Action.SCORE
        missed = [Message(Error(EXCUSED), reply_to=request) for request, _ in requests[2:] if scoring]
        return courier(requests[:2] if scoring else requests) + missed

    study.courier = without_c
    study.train().courier = courier
    assert set(study.rows("together")["site"]) == {"A", "B"}
    assert study.score().summary["n"].item() == sum(map(sum, SIZES.values()))


def test_hospitals_that_are_too_small_even_together_get_no_scores_and_are_told(tmp_path):
    study = study_of(
        tmp_path, {"A": (2, 9), "B": (0, 7)}, {name: ARMS[name] for name in ("together", "alone")}
    )
    results = study.train().score()
    assert results.summary["auroc"].isna().all() and not study.stored.cells
    study.record.end({})
    study.record.write(study.out)
    assert "together have too few to hide in: A, B." in printed(results)
    assert "too few to hide in" in write_report(study.out).read_text()


def summed(log_odds, labels):
    """Every total that the coordinator sees of one cell, and its scores."""
    stays, seen = steps.Stays(log_odds, labels, log_odds > 0, np.arange(len(labels))), {}

    def total(step, known):
        seen[step] = steps.STEPS[step](stays, steps.of_cell(known, 0))
        return {name: array[None] for name, array in seen[step].items()}

    return steps.of_cell(steps.score_cells(total, total("count", {}), 5), 0), seen


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("truth", [lambda x: x, lambda x: 0.4 * x - 1, lambda x: np.minimum(2 * x + 1, 0)])
def test_summed_scores_are_scikit_learns_however_the_model_is_calibrated(seed, truth):
    random = np.random.default_rng(seed)
    log_odds = random.standard_t(6, 4_000) * 1.3 - 2.4
    labels = (random.random(4_000) < expit(truth(log_odds))).astype(int)
    known, _ = summed(log_odds, labels)
    assert known["auroc"] == pytest.approx(roc_auc_score(labels, log_odds), abs=0.001)
    assert known["auprc"] == pytest.approx(average_precision_score(labels, log_odds), abs=0.005)


def test_no_bin_has_an_edge_to_cross_or_too_few_of_an_outcome_to_hide_in():
    random = np.random.default_rng(0)
    log_odds = random.normal(-3, 2, 2_000)
    labels = (random.random(2_000) < expit(log_odds)).astype(int)
    known, _ = summed(log_odds, labels)
    curve, everyone = steps.Curve(known), steps.Stays(log_odds, *[labels] * 3)
    inside = (1 - abs(curve.at(everyone, curve.places) - np.arange(curve.bins)[:, None])).clip(min=0)
    assert curve.bins >= 10 and inside.sum(axis=1).min() >= 20
    assert min((inside @ labels).min(), (inside @ (1 - labels)).min()) > 3
    # Between two all but equal models, no single patient makes a total jump.
    before, after = (summed(log_odds + noise * random.normal(size=2_000), labels)[1] for noise in (0, 0.002))
    assert abs(before["bins"]["excess"] - after["bins"]["excess"]).max() < 0.1


@pytest.mark.parametrize("seed", range(40))
def test_a_plan_leaves_no_small_group_to_subtract(seed):
    random, least = np.random.default_rng(seed), least_worth(5)
    standings = {
        f"site {index}": Standing(
            band=random.choice([5, 30, 100]),
            releases=random.random() < 0.6,
            own_scores=True,
            min_cell=5,
            lacking=[Cell("alone", 0, "last")] * (random.random() < 0.1),
        )
        for index in range(random.integers(2, 12))
    }
    worths = {site: random.integers(standing.band) for site, standing in standings.items()}
    periods = dict(zip("abcd", random.choice([0, 3, 45, 300], 4).tolist(), strict=True))

    def worth_of(draft):
        withholding = [site for site in draft.bands if site not in draft.releasing]
        return np.array(
            [
                sum(worths[site] for site in withholding if str(draft.bands[site]) == group)
                if by == WITHHOLDING
                else periods[group]
                for by, group in draft.groups
            ]
        )

    plan = make_plan(standings, [], "last", {PERIOD: list(periods)}, worth_of)
    assert not any(standings[site].lacking for site in plan.pooled)
    for band in set(plan.bands.values()):
        hidden = [
            site
            for site in plan.bands
            if plan.bands[site] == band and (site not in plan.releasing or site == plan.covering)
        ]
        assert not hidden or (
            len(hidden) >= 2 and (plan.covering in hidden or sum(map(worths.get, hidden)) >= least)
        )
    opened = [periods[group] * (1 - plan.set_aside[PERIOD]) for _, group in plan.groups]
    assert min(opened, default=least) >= least
    if opened and (len(opened) < len(periods) or plan.set_aside[PERIOD]):
        assert sum(periods.values()) - sum(opened) >= least - 1e-9


def test_on_challenge_2012_a_deployment_scores_as_scikit_learn_and_a_simulation_do(real_data, tmp_path):
    arms = {"together": ARMS["together"], "alone": ARMS["alone"]}
    content = {
        "seeds": [0],
        "data": {"source": "challenge2012", "test_set": "b", "sites": {"by": "icu_type"}},
        "arms": arms,
    }
    scenario = load_scenario(content, real_data / "challenge-2012")
    study = DeployedStudy(scenario, prepared(scenario.data), tmp_path).train()
    results = study.score()
    for arm, found in results.summary.set_index("arm").iterrows():
        rows = study.rows(arm)
        assert (found["n"], found["events"]) == (4_000, 568)
        assert found["auroc"] == pytest.approx(roc_auc_score(rows["positives"], rows["bin"]), abs=0.001)
        assert found["auprc"] == pytest.approx(
            average_precision_score(rows["positives"], rows["bin"]), abs=0.005
        )
    assert_near(results.summary, study.exact.summary, {"auroc": 0.001, "auprc": 0.005, WITHIN: 1e-6})
    assert_same_differences(results.comparisons, study.exact.comparisons)
