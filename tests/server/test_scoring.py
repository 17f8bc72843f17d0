"""Which patients decide a model's calibration."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, log_loss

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


def test_the_saved_model_is_calibrated_on_validation_patients_and_alerts_at_their_best_f1(tmp_path):
    job = run_arm(tmp_path, COHORT, LOGISTIC | {"arrival": "incremental", "memory": "finetune"})
    rows = np.flatnonzero(COHORT.stays["split"] == "validation")
    _, model = open_model(job.model())
    risks, labels = model.risks(COHORT.samples.take(rows)), COHORT.stays["label"].to_numpy()[rows]
    assert risks.sum() == pytest.approx(labels.sum(), abs=1)
    assert model.calibration.slope != 1
    alerts = risks > model.calibration.threshold.sigmoid().item()
    assert f1_score(labels, alerts) == max(f1_score(labels, risks >= cut) for cut in risks)
    stored = metrics.Histogram.from_table(pd.read_parquet(job.validation).to_numpy())
    assert metrics.log_loss(stored) == pytest.approx(log_loss(labels, risks), abs=1e-5)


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
