import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score

from fedsim.risk_distribution import RiskDistribution, moments, scale_of, wave_sums
from fedsim.server.evaluation.validation import best_threshold, fit_calibration


def fitted(raw, labels, asked=None):
    """The slope and the intercept, with the sums written out."""

    def fit_sums(line, with_slope):
        if asked is not None:
            asked.append(with_slope)
        terms = np.column_stack([np.ones(len(raw)), raw * with_slope])
        risks = expit(line[0] + line[1] * raw)
        return {
            "events": labels.sum(),
            "moments": moments(raw),
            "gradient": terms.T @ (risks - labels),
            "curvature": terms.T * (risks * (1 - risks)) @ terms,
        }

    return tuple(fit_calibration(fit_sums([0, 1], False), fit_sums)[::-1])


def distribution(log_odds):
    scale = scale_of(moments(log_odds))
    return RiskDistribution(scale, wave_sums(log_odds, scale))


def draw(count, slope, intercept):
    random = np.random.default_rng(0)
    raw = random.normal(-1, 1.5, count)
    return raw, random.random(count) < expit(slope * raw + intercept)


@pytest.mark.parametrize(("slope", "intercept"), [(1, 0), (0.4, -1.5), (3, 1)])
def test_many_patients_give_a_logistic_regression(slope, intercept):
    raw, labels = draw(20_000, slope, intercept)
    reference = LogisticRegression(C=np.inf, tol=1e-8).fit(raw[:, None], labels)
    wanted = reference.coef_.item(), reference.intercept_.item()
    assert fitted(raw, labels) == pytest.approx(wanted, abs=0.01)


def test_under_25_events_only_the_intercept_moves():
    raw, labels = draw(300, 0.4, -2.8)
    slope, intercept = fitted(raw, labels, slope_asked := [])
    assert not any(slope_asked)
    assert 5 < labels.sum() < 25
    assert slope == 1
    assert expit(raw + intercept).sum() == pytest.approx(labels.sum(), abs=2)


@pytest.mark.parametrize("outcome", [0, 1])
def test_a_few_patients_of_one_class_do_not_make_risks_certain(outcome):
    slope, intercept = fitted(np.full(5, -2.0), np.full(5, outcome))
    assert slope == 1
    assert 0.05 < expit(intercept - 2) < 0.7


def test_validation_patients_who_contradict_the_model_do_not_invert_it():
    assert fitted(*draw(2_000, -1, 0))[0] > 0


def test_the_threshold_has_the_best_f1_on_new_patients():
    raw, labels = draw(20_000, 1, 0)
    best = max(f1_score(labels, raw > cut) for cut in np.linspace(-1.5, 0, 16))
    assert f1_score(labels, raw > best_threshold(*distribution(raw[:300]).grid)) > best - 0.005


@pytest.mark.parametrize("shape", [np.positive, np.exp, np.round, np.sign, np.zeros_like])
def test_summed_ranks_give_the_auroc_of_skewed_and_tied_risks(shape):
    raw, labels = draw(3_000, 1, -1)
    mean_rank, rate = distribution(shape(raw)).ranks(shape(raw)[labels]).mean(), labels.mean()
    assert (mean_rank - rate / 2) / (1 - rate) == pytest.approx(roc_auc_score(labels, shape(raw)), abs=0.001)
