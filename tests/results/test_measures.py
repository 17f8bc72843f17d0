import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from fedsim.metrics import BINS_PER_LOG_ODDS, UNITS, UNSCORED, pairs_within, risk_bins
from fedsim.results.measures import MEASURES, Measures


def slope(labels, log_odds, weights):
    fitted = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10)
    return fitted.fit(log_odds[:, None], labels, weights).coef_.item()


def reference(labels, log_odds, weights):
    risks, alerts, weighted = expit(log_odds), log_odds > -1, {"sample_weight": weights}
    return {
        "auroc": metrics.roc_auc_score(labels, risks, **weighted),
        "auprc": metrics.average_precision_score(labels, risks, **weighted),
        "log_loss": metrics.log_loss(labels, risks, **weighted),
        "brier": metrics.brier_score_loss(labels, risks, **weighted),
        "calibration_slope": slope(labels, log_odds, weights),
        "calibration_intercept": brentq(lambda shift: weights @ (labels - expit(log_odds + shift)), -30, 30),
        "sensitivity": metrics.recall_score(labels, alerts, **weighted),
        "specificity": metrics.recall_score(labels, alerts, pos_label=0, **weighted),
        "precision": metrics.precision_score(labels, alerts, **weighted),
        "alert_rate": np.average(alerts, weights=weights),
        "accuracy": metrics.accuracy_score(labels, alerts, **weighted),
        "f1": metrics.f1_score(labels, alerts, **weighted),
    }


def cells_of(labels, log_odds, unit=0):
    labels, log_odds = np.asarray(labels, int), np.asarray(log_odds, float)
    columns = {"negatives": 1 - labels, "positives": labels, "unit": unit, "alert": log_odds > -1}
    return pd.DataFrame({"bin": risk_bins(log_odds, len(labels)), **columns})


@pytest.mark.parametrize("decimals", [0, 1, 8], ids=["many ties", "some ties", "no ties"])
def test_every_group_and_replicate_matches_scikit_learn(decimals):
    random = np.random.default_rng(decimals)
    group, log_odds = random.integers(3, size=3_000), random.normal(-1, 1.5, 3_000).round(decimals)
    labels = random.random(3_000) < expit(0.7 * log_odds + 2 * (group - 1))
    cells = cells_of(labels, log_odds, random.integers(UNITS, size=3_000))
    weights = np.column_stack([np.ones(UNITS), random.poisson(1, UNITS)])
    measures = Measures(cells, group, weights)
    for (index, replicate), _ in np.ndenumerate(np.zeros((3, 2))):
        rows = cells[group == index]
        binned = rows["bin"].to_numpy() / BINS_PER_LOG_ODDS
        wanted = reference(rows["positives"].to_numpy(), binned, weights[rows["unit"], replicate])
        assert wanted.keys() == set(MEASURES)
        for name, value in wanted.items():
            one_newton_step = replicate and name.startswith("calibration")
            assert measures.score(name)[index, replicate] == pytest.approx(
                value, abs=0.02 if one_newton_step else 1e-8
            ), name


def undefined(cells):
    measures = Measures(cells, np.zeros(len(cells), int))
    return {name for name in MEASURES if np.isnan(measures.score(name).item())}


def test_undefined_scores_are_empty():
    one_class = {"auroc", "auprc", "calibration_slope", "calibration_intercept"}
    assert undefined(cells_of([0, 0], [0, -2])) == one_class | {"sensitivity"}
    assert undefined(cells_of([1, 1], [-3, -2])) == one_class | {"specificity", "precision"}
    assert undefined(cells_of([0, 0, 1], [-2, 0, 1])) == {"calibration_slope"}  # separated
    assert undefined(cells_of([0, 0, 1], [0, 0, 0])) == {"calibration_slope"}  # one risk for all
    assert undefined(cells_of([0, 1, 0, 1], [-2, -1, 0, 1]).assign(bin=[UNSCORED, 1, 2, 3])) == set(MEASURES)


@pytest.mark.parametrize("decimals", [0, 4])
def test_pairs_within_sites_are_counted_as_one_by_one(decimals):
    random = np.random.default_rng(0)
    sites, labels = random.choice(list("abcdefghij"), 60), random.integers(2, size=60)
    bins = risk_bins(random.normal(size=60).round(decimals), 60)
    paired = (sites[:, None] == sites) & (labels[:, None] > labels)
    doubled = 1 + np.sign(bins[:, None] - bins)
    assert pairs_within(sites, bins, labels).tolist() == [doubled[paired].sum(), 2 * paired.sum()]
    assert pairs_within(sites, bins, 0 * labels).tolist() == [0, 0]
