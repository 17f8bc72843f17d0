"""Which patients decide a model's calibration."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from fedsim import metrics
from fedsim.saved_model import open_model
from support import draw_cohort, final_weights, run_arm, same_arrays

COHORT = draw_cohort(900)
LOGISTIC = {"model": "logistic"}


def flipped(where):
    stays = COHORT.stays
    return replace(
        COHORT, stays=stays.assign(label=stays["label"].mask(stays.eval(where), 1 - stays["label"]))
    )


def test_the_saved_model_is_calibrated_on_validation_patients_and_alerts_at_the_best_expected_f1(tmp_path):
    job = run_arm(tmp_path, COHORT, LOGISTIC | {"arrival": "incremental", "memory": "finetune"})
    rows = np.flatnonzero(COHORT.stays["split"] == "validation")
    _, model = open_model(job.model())
    risks, labels = model.risks(COHORT.samples.take(rows)), COHORT.stays["label"].to_numpy()[rows]
    assert risks.sum() == pytest.approx(labels.sum(), abs=1)
    assert model.calibration.slope != 1
    alerts = risks > model.calibration.threshold.sigmoid().item()
    expected_f1 = [2 * risks[risks >= cut].sum() / ((risks >= cut).sum() + risks.sum()) for cut in risks]
    assert 2 * risks[alerts].sum() / (alerts.sum() + risks.sum()) == pytest.approx(
        max(expected_f1), abs=0.002
    )
    stored = metrics.Histogram.from_table(pd.read_parquet(job.validation).to_numpy())
    summed = metrics.summed_log_losses(stored.log_odds, stored.negatives, stored.positives).sum()
    assert summed / stored.size == pytest.approx(log_loss(labels, risks), abs=1e-5)


@pytest.mark.parametrize(
    ("arm", "site", "unseen", "seen"),
    [
        ({}, None, "split == 'test'", "split == 'validation'"),
        ({"scope": "local"}, "A", "site == 'B'", "site == 'A' and split == 'validation'"),
        (
            {"arrival": "incremental", "memory": "frozen"},
            None,
            "period != '1'",
            "period == '1' and split == 'validation'",
        ),
    ],
)
def test_only_arrived_validation_patients_within_the_scope_calibrate(tmp_path, arm, site, unseen, seen):
    cohorts = {"plain": COHORT, "unseen": flipped(unseen), "seen": flipped(seen)}
    plain, same, other = (
        final_weights(run_arm(tmp_path / name, cohort, LOGISTIC | arm), site)
        for name, cohort in cohorts.items()
    )
    assert same_arrays(plain, same)
    assert plain["calibration.intercept"] != other["calibration.intercept"]


def test_a_hospital_that_has_left_no_longer_calibrates(tmp_path):
    arm = LOGISTIC | {"arrival": "incremental", "memory": "finetune"}
    data = {"source": "mimic3", "sites": {"leaves": {"B": "2"}}}
    cohorts = {"plain": COHORT, "flipped": flipped("site == 'B' and split == 'validation'")}
    jobs = [run_arm(tmp_path / name, cohort, arm, data=data) for name, cohort in cohorts.items()]
    assert same_arrays(*map(final_weights, jobs))
    staying = COHORT.stays.query("site == 'A' and split == 'validation'")
    assert pd.read_parquet(jobs[0].validation)[["negatives", "positives"]].to_numpy().sum() == len(staying)


def test_a_scenarios_own_subgroup_is_scored_whatever_its_name(tmp_path):
    schema = COHORT.description.features
    static = schema.static[0], schema.static[1].model_copy(update={"name": "site"})
    features = schema.model_copy(update={"static": static, "subgroups": ("site",)})
    cohort = replace(COHORT, description=COHORT.description.model_copy(update={"features": features}))
    rows = pd.read_parquet(run_arm(tmp_path, cohort, LOGISTIC).scores)
    second = COHORT.samples.static[COHORT.stays["split"] == "test", 1] == 1
    assert set(rows["site"]) == {"A", "B"} and (rows["by site"] == "male").sum() == second.sum()
