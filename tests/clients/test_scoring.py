"""What a site releases when it scores, above all in a deployment."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedsim.clients.disclosure import grouped_units, merge_small, merge_small_nested, patient_units
from fedsim.clients.site import Site
from fedsim.core.samples import Samples
from fedsim.core.schema import Feature, Schema
from fedsim.data.cohort import Cohort, Description, Provenance
from fedsim.models.prism.settings import PrismSettings
from fedsim.models.randomness import seeded
from fedsim.protocol.messages import CELL_COLUMNS, MERGED, Action
from support import fit_inputs, task_for

PERIODS = ("2001", "2002", "2003", "2004")
SCHEMA = Schema(
    series=(Feature(name="pulse"),),
    static=(Feature(name="age"), Feature(name="sex", categories=("female", "male"))),
    max_length=3,
)
MODEL = PrismSettings(name="prism", prototypes=6)


def cohort_of(periods, split="test", patients=None):
    count, random = len(periods), np.random.default_rng(0)
    stays = pd.DataFrame(
        {
            "stay": np.arange(count).astype(str),
            "patient": np.arange(count).astype(str) if patients is None else patients,
            "site": "north",
            "period": periods,
            "label": random.integers(2, size=count),
            "split": split,
        }
    )
    static = np.column_stack([random.uniform(20, 95, count), random.integers(2, size=count)])
    samples = Samples(
        random.normal(size=(count, 3, 1)).astype(np.float32),
        static.astype(np.float32),
        np.tile(np.arange(3, dtype=np.float32), (count, 1)),
        np.full(count, 3),
    )
    description = Description(
        features=SCHEMA,
        sites=("north",),
        periods=PERIODS,
        provenance=Provenance(data="simulated", sites="simulated", periods="simulated", notes={}),
        funnel=(),
        dropped={},
        fingerprint="",
    )
    return Cohort(description, stays, samples)


@pytest.fixture(scope="module")
def weights():
    with seeded(0):
        model = MODEL.build(SCHEMA)
    samples = cohort_of(["2001"] * 60).samples
    measured = model.inputs.measure(samples)
    fit_inputs(model, samples)
    model.prototypes.place(model.embed(model.inputs.encode(measured))[:6].detach().numpy())
    return model.weights()


@pytest.fixture
def ask(tmp_path, weights):
    def answer(cohort, action, deployed=True, min_cell=5, **choices):
        task = task_for(MODEL, periods=PERIODS, min_cell=min_cell, **choices)
        return Site("north", cohort, tmp_path, "cpu", deployed).answer(action, task, weights)

    return answer


def cells_of(reply):
    return pd.DataFrame(reply.arrays["cells"], columns=CELL_COLUMNS)


def test_a_deployed_site_releases_no_combination_of_labels_under_min_cell(ask):
    cohort = cohort_of(np.repeat(PERIODS, [120, 3, 9, 1]))
    simulated, deployed = (cells_of(ask(cohort, Action.SCORE, deployed)) for deployed in (False, True))
    assert simulated.value_counts(["period", "sex", "age"]).min() < 5
    assert deployed.value_counts(["period", "sex", "age"]).min() >= 5
    assert deployed.value_counts("unit").min() >= 5
    # The four patients of the small periods are too few even together, so the next smallest joins them.
    assert deployed["period"].value_counts().to_dict() == {0: 120, MERGED: 13}
    assert set(deployed.loc[deployed["period"] == 0, "age"]) == {0, 1, 2, 3}
    pairs = ["bin", "negatives", "positives"]
    assert sorted(map(tuple, deployed[pairs].to_numpy())) == sorted(map(tuple, simulated[pairs].to_numpy()))


def test_with_min_cell_1_a_deployment_scores_as_a_simulation_does(ask):
    cohort = cohort_of(np.repeat(PERIODS, [20, 3, 9, 1]))
    deployed, simulated = ask(cohort, Action.SCORE, min_cell=1), ask(cohort, Action.SCORE, deployed=False)
    pd.testing.assert_frame_equal(cells_of(deployed), cells_of(simulated))


def test_a_site_with_too_few_patients_only_counts_them(ask):
    cohort = cohort_of(["2001"] * 12, patients=list("abcd") * 3)
    reply = ask(cohort, Action.SCORE)
    assert (len(cells_of(reply)), reply.fields["left_out"]) == (0, 4)
    assert ask(cohort, Action.EXPLAIN).arrays == {}
    assert len(cells_of(ask(cohort, Action.SCORE, deployed=False))) == 12


def test_rows_do_not_follow_the_order_of_the_records(ask):
    cohort = cohort_of(["2001"] * 30)
    backwards = replace(
        cohort,
        stays=cohort.stays[::-1].reset_index(drop=True),
        samples=cohort.samples.take(np.arange(30)[::-1]),
    )
    first, second = (cells_of(ask(each, Action.SCORE, deployed=False)) for each in (cohort, backwards))
    pd.testing.assert_frame_equal(first, second, atol=1, check_exact=False)


def test_validation_sums_grow_by_min_cell_patients_or_not_at_all(ask):
    cohort = cohort_of(np.repeat(PERIODS, [3, 4, 6, 2]), "validation")
    incremental = [{"memory": "finetune", "stage": stage} for stage in range(4)]
    sizes = [ask(cohort, Action.VALIDATE, **choices).arrays["stays"] for choices in [*incremental, {}]]
    assert sizes == [0, 7, 13, 13, 13]


def test_prototype_counts_cover_everyone_in_groups_of_min_cell(ask):
    cohort = cohort_of(["2001"] * 40)
    exact, released = (ask(cohort, Action.EXPLAIN, min_cell=size).arrays["members"] for size in (1, 5))
    assert exact[:, 2].min() < 5 <= released[:, 2].min()
    assert released[:, 2:].sum(axis=0).tolist() == [40, cohort.stays["label"].sum()]


def test_merging_counts_patients_not_stays():
    codes, patients = np.repeat([0, 1, 2], [6, 5, 8]), np.array(list("aaabbb" + "cdefg" + "hijklmno"))
    assert merge_small(codes, patients, 5).tolist() == [MERGED] * 11 + [2] * 8


@pytest.mark.parametrize("seed", range(20))
def test_nested_merging_leaves_no_rare_combination_and_changes_no_label(seed):
    random = np.random.default_rng(seed)
    count = random.integers(15, 300)
    labels, patients = random.geometric(0.5, (count, 3)), random.integers(count, size=count)
    merged = merge_small_nested(labels, patients, 5)
    assert pd.Series(patients).groupby(list(merged.T)).nunique().min() >= 5
    assert ((merged == labels) | (merged == MERGED)).all()


def test_a_patients_stays_share_a_unit_that_the_id_does_not_give_away():
    patients = np.repeat(np.arange(103), 2).astype(str)
    units = grouped_units(patients, 5, "secret")
    assert (units[::2] == units[1::2]).all()
    assert pd.Series(patients).groupby(units).nunique().min() >= 5
    assert (units == patient_units(patients)).mean() < 0.05
    assert pd.Series(grouped_units(patients, 5, "other")).groupby(units).nunique().min() > 1
