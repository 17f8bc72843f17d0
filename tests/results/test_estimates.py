import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from scipy.stats import bootstrap, rankdata

from fedsim.clients.disclosure import patient_units
from fedsim.metrics import risk_bins
from fedsim.results.estimates import NO_PAIRS, Estimate, unit_weights
from fedsim.results.measures import Measures
from fedsim.results.pooled import pairs_by_hospital


def cells_of(labels, log_odds, patients):
    cells = pd.DataFrame({"negatives": ~labels, "positives": labels, "alert": log_odds > 0})
    return cells.assign(bin=risk_bins(log_odds, len(labels)), unit=patient_units(patients.astype(str)))


def estimate(labels, log_odds, patients, name="auroc"):
    cells = cells_of(labels, log_odds, patients)
    measures = Measures(cells, np.zeros(len(cells), int), unit_weights())
    (replicates,) = measures.score(name)
    return Estimate(replicates, replicates[:1], ((0, 0),), measures.units().min())


def draw(random, patients):
    """Two models, whose true AUROCs are those of normal scores 1.2 and 1.2 / sqrt(2) apart."""
    labels = random.random(patients) < 0.2
    good = random.normal(size=patients) + 1.2 * labels
    return labels, good, good + random.normal(size=patients)


def test_intervals_hold_the_truth_95_times_in_100_though_patients_have_three_stays():
    random, held = np.random.default_rng(0), []
    truths = ndtr(1.2 / np.sqrt(2)), ndtr(1.2 / np.sqrt(2)) - ndtr(1.2 / 2)
    for study in range(400):
        labels, good, poor = (np.repeat(part, 3) for part in draw(random, 200))
        patients = np.repeat(np.arange(200) + 200 * study, 3)
        first, second = estimate(labels, good, patients), estimate(labels, poor, patients)
        intervals = first.interval(), first.minus(second).interval()
        held.append([low <= truth <= high for (low, high), truth in zip(intervals, truths, strict=True)])
    assert np.mean(held, axis=0) == pytest.approx([0.95, 0.95], abs=0.025)


@pytest.mark.parametrize("size", [5, 100])
def test_within_site_intervals_hold_the_truth_though_hospitals_differ_in_their_risks(size):
    random, held, site = np.random.default_rng(size), [], np.arange(300) // size
    for study in range(150):
        labels, good, _ = draw(random, 300)
        cells = cells_of(labels, good + site % 3, np.arange(300) + 300 * study).assign(site=site)
        low, high = sum(pairs_by_hospital(cells), NO_PAIRS).auroc().interval()
        held.append(low <= ndtr(1.2 / np.sqrt(2)) <= high)
    assert 0.91 <= np.mean(held) <= 0.98, np.mean(held)


def test_a_paired_interval_matches_a_plain_bootstrap():
    def difference(labels, good, poor, axis):
        ranks = rankdata(good, axis=axis) - rankdata(poor, axis=axis)
        return (ranks * labels).sum(axis) / labels.sum(axis) / (1 - labels).sum(axis)

    labels, good, poor = draw(np.random.default_rng(1), 1_000)
    plain = bootstrap(
        (labels.astype(int), good, poor),
        difference,
        paired=True,
        method="percentile",
        n_resamples=2_000,
        rng=0,
    ).confidence_interval
    ours = estimate(labels, good, np.arange(1_000)).minus(estimate(labels, poor, np.arange(1_000)))
    assert ours.interval() == pytest.approx(tuple(plain), abs=0.08 * (plain.high - plain.low))


@pytest.mark.parametrize(("events", "given"), [(9, False), (10, True)])
def test_an_interval_needs_ten_patients_with_the_outcome_however_many_stays(events, given):
    patients = np.repeat(np.arange(60), 4)
    log_odds = np.random.default_rng(0).normal(size=240)
    assert np.isfinite(estimate(patients < events, log_odds, patients).interval()).all() == given


def test_a_perfect_score_gets_no_interval_of_zero_width():
    labels = np.arange(100) < 20
    perfect = estimate(labels, labels - 0.5, np.arange(100), "sensitivity")
    assert perfect.value == 1
    assert np.isnan(perfect.interval()).all()
