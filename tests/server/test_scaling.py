"""Scaling from sums: unbiased, robust, and with no sum or difference of sums about a few patients."""

import dataclasses
import itertools

import numpy as np
import pytest

from fedsim.core.schema import Feature
from fedsim.models.inputs.scaling import without_wild_values
from fedsim.protocol.messages import Action
from fedsim.server.sites import Sites
from support import SCHEMA, draw_cohort, final_weights, run_arm

QUICK = {"model": "logistic", "training": {"rounds": 1, "first_period_rounds": 1, "period_rounds": 1}}
YEARLY = QUICK | {"arrival": "incremental", "memory": "finetune"}


def with_feature(cohort, values):
    """The new feature is the last of the static ones."""
    static = np.column_stack([cohort.samples.static, values]).astype(np.float32)
    features = SCHEMA.model_copy(update={"static": (*SCHEMA.static, Feature(name="extra"))})
    return dataclasses.replace(
        cohort,
        samples=dataclasses.replace(cohort.samples, static=static),
        description=cohort.description.model_copy(update={"features": features}),
    )


def scaling_of_extra(folder, cohort, arm=QUICK):
    weights = final_weights(run_arm(folder, cohort, arm))
    return weights["inputs.static.centre"][-1], weights["inputs.static.spread"][-1]


def training_cohort(count, sites, periods):
    cohort = draw_cohort(count, sites=tuple(map(str, range(sites))), periods=tuple(map(str, range(periods))))
    cohort.stays.loc[cohort.stays.index >= 40, "split"] = "train"
    cohort.stays.loc[cohort.stays.index < 40, "split"] = "test"
    return cohort


def first_of_each(cohort, columns, count):
    training = cohort.stays[cohort.stays["split"] == "train"]
    return cohort.stays.index.isin(training.groupby(columns).head(count).index)


def test_a_flag_that_is_rare_at_each_site_is_scaled_by_its_true_rate(tmp_path):
    cohort = training_cohort(840, sites=10, periods=1)
    flag = first_of_each(cohort, "site", 1)
    assert scaling_of_extra(tmp_path, with_feature(cohort, flag)) == pytest.approx(
        (10 / 800, flag[40:].std()), rel=1e-5
    )


def test_a_value_that_is_rare_at_each_site_and_in_each_period_is_still_used(tmp_path):
    cohort = training_cohort(400, sites=3, periods=4)
    values = np.where(first_of_each(cohort, ["site", "period"], 1), np.linspace(2, 9, 400), np.nan)
    expected = np.nanmean(values), np.nanstd(values)
    assert scaling_of_extra(tmp_path, with_feature(cohort, values)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("common", "rare"), [(0, 1), (1, 0), (np.nan, 7.5), (0, 7.5)])
def test_a_feature_that_sets_apart_four_patients_is_not_used(common, rare, tmp_path):
    cohort = training_cohort(200, sites=2, periods=1)
    values = np.where(first_of_each(cohort, "site", 2), rare, common)
    assert scaling_of_extra(tmp_path, with_feature(cohort, values)) == (0, 0)


def test_no_sum_of_values_or_difference_between_arms_covers_fewer_than_min_cell_patients(
    tmp_path, monkeypatch
):
    """Each patient's value is a power of two, so a sum spells out whom it covers."""
    cohort = training_cohort(160, sites=2, periods=3)
    stays = cohort.stays
    stays.loc[(stays["period"] == "2") & ~first_of_each(cohort, "period", 1), "period"] = "0"  # one waits
    measured = first_of_each(cohort, "period", 2) | (
        first_of_each(cohort, "period", 8) & (stays["period"] == "0")
    )
    values = np.full(160, np.nan)
    values[measured] = 2.0**12 + 2.0 ** np.arange(measured.sum())
    totals, total_of = [0], Sites.sum

    def spy(sites, names, query, **options):
        total = total_of(sites, names, query, **options)
        if query.action == Action.SCALE:
            totals.append(int(total["static"][0, -1]) % 2**12)
        return total

    monkeypatch.setattr(Sites, "sum", spy)
    for name, arm in enumerate([QUICK, YEARLY, YEARLY | {"memory": "retrain"}]):
        run_arm(tmp_path / str(name), with_feature(cohort, values), arm)
    apart = {(first ^ second).bit_count() for first, second in itertools.combinations(totals, 2)}
    assert measured.sum() == 11 and apart == {0, 8}


@pytest.mark.parametrize("typos", [[735], [1e6, -999, 74]])
@pytest.mark.parametrize("sites", [1, 40])
def test_a_few_wild_cells_do_not_move_the_scaling(typos, sites, tmp_path):
    cohort = training_cohort(840, sites, periods=1)
    clean = np.random.default_rng(0).normal(7.4, 0.08, 840).round(2)
    wild = np.r_[clean[: -len(typos)], typos]
    assert scaling_of_extra(tmp_path, with_feature(cohort, wild)) == pytest.approx((7.4, 0.08), abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_values_are_not_taken_for_wild_ones(seed):
    random = np.random.default_rng(seed)
    doses = random.choice([0, 0.5, 2, 10], 500, p=[0.97, 0.01, 0.01, 0.01])
    columns = [random.normal(size=500), random.exponential(size=500), random.random(500) < 0.01, doses]
    values = np.column_stack([*columns, np.full(500, 3), np.full(500, np.nan)])[:, None]
    np.testing.assert_array_equal(without_wild_values(values), values)
