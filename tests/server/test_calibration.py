import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from fedsim.metrics import Histogram
from fedsim.server.evaluation.calibration import choose_threshold, fit_calibration


def draw(count, slope, intercept):
    random = np.random.default_rng(0)
    raw = random.normal(-1, 1.5, count)
    return raw, random.random(count) < expit(slope * raw + intercept)


@pytest.mark.parametrize(("slope", "intercept"), [(1, 0), (0.4, -1.5), (3, 1)])
def test_many_patients_give_a_logistic_regression(slope, intercept):
    raw, labels = draw(20_000, slope, intercept)
    reference = LogisticRegression(C=np.inf, tol=1e-8).fit(raw[:, None], labels)
    wanted = reference.coef_.item(), reference.intercept_.item()
    assert fit_calibration(Histogram.of(raw, labels)) == pytest.approx(wanted, abs=0.01)


def test_under_25_events_only_the_intercept_moves():
    raw, labels = draw(300, 0.4, -2.8)
    slope, intercept = fit_calibration(Histogram.of(raw, labels))
    assert 5 < labels.sum() < 25
    assert slope == 1
    assert expit(raw + intercept).sum() == pytest.approx(labels.sum(), abs=2)


@pytest.mark.parametrize("outcome", [0, 1])
def test_a_few_patients_of_one_class_do_not_make_risks_certain(outcome):
    slope, intercept = fit_calibration(Histogram.of(np.full(5, -2.0), np.full(5, outcome)))
    assert slope == 1
    assert 0.05 < expit(intercept - 2) < 0.7


def test_validation_patients_who_contradict_the_model_do_not_invert_it():
    assert fit_calibration(Histogram.of(*draw(2_000, -1, 0)))[0] > 0


def test_without_patients_nothing_changes():
    assert fit_calibration(Histogram.pooled([])) == (1, 0)
    assert choose_threshold(Histogram.pooled([])) == pytest.approx(0, abs=1e-4)


def test_the_threshold_has_the_best_f1():
    raw, labels = draw(150, 1, 0)
    best = max(f1_score(labels, raw >= cut) for cut in raw)
    assert f1_score(labels, raw > choose_threshold(Histogram.of(raw, labels))) == pytest.approx(best)
