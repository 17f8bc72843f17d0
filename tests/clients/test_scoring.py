"""What a site releases when it scores, above all in a deployment."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedsim.clients.disclosure import Secret, merge_small, worth
from fedsim.clients.site import Site
from fedsim.core.samples import Samples
from fedsim.core.schema import Feature, Schema
from fedsim.data.cohort import Cohort, Description, Provenance
from fedsim.models.prism.settings import PrismSettings
from fedsim.models.randomness import seeded
from fedsim.protocol.messages import MERGED, Action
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


def rows_of(reply):
    return pd.DataFrame(reply.arrays["rows"])


def test_the_explanation_gives_no_exact_count_of_a_hospitals_stays(ask):
    cohort = cohort_of(["2001"] * 43)
    deployed, simulated = (ask(cohort, Action.EXPLAIN, deployed).arrays for deployed in (True, False))
    assert (deployed["stays"], simulated["stays"]) == (40, 43)
    np.testing.assert_allclose(deployed["attention"] / 40, simulated["attention"] / 43)
    assert not ask(cohort_of(["2001"] * 12, patients=list("abcd") * 3), Action.EXPLAIN).covers(5)


def test_rows_do_not_follow_the_order_of_the_records(ask):
    cohort = cohort_of(["2001"] * 30)
    backwards = replace(
        cohort,
        stays=cohort.stays[::-1].reset_index(drop=True),
        samples=cohort.samples.take(np.arange(30)[::-1]),
    )
    first, second = (rows_of(ask(each, Action.SCORE, deployed=False)) for each in (cohort, backwards))
    pd.testing.assert_frame_equal(first, second, atol=1, check_exact=False)


def test_validation_sums_grow_by_min_cell_patients_or_not_at_all(ask):
    cohort = cohort_of(np.repeat(PERIODS, [3, 4, 6, 2]), "validation")
    incremental = [{"memory": "finetune", "stage": stage} for stage in range(4)]
    sizes = [ask(cohort, Action.VALIDATE, **choices).arrays["stays"] for choices in [*incremental, {}]]
    assert sizes == [0, 7, 13, 13, 13]


def test_prototype_counts_cover_everyone_in_groups_of_min_cell(ask):
    cohort = cohort_of(["2001"] * 40)
    exact, released = (ask(cohort, Action.LIST_MEMBERS, min_cell=size).arrays["rows"] for size in (1, 5))
    assert exact[:, 2].min() < 5 <= released[:, 2].min()
    assert released[:, 2:].sum(axis=0).tolist() == [40, cohort.stays["label"].sum()]


def test_merging_counts_patients_not_stays():
    codes, patients = np.repeat([0, 1, 2], [6, 5, 8]), np.array(list("aaabbb" + "cdefg" + "hijklmno"))
    assert merge_small(codes, patients, 5).tolist() == [MERGED] * 11 + [2] * 8


def test_one_patient_with_many_stays_is_worth_one_at_most():
    assert worth(np.zeros(50), np.zeros(50)) == 1
    assert worth(np.full(50, np.log(0.1 / 0.9)), np.arange(50)) == pytest.approx(50 * 4 * 0.1 * 0.9)


def test_a_secret_outlives_a_restart_and_rounds_without_bias(tmp_path):
    first, again, other = (Secret(tmp_path / name).rounded(np.full(2_000, 0.3), "test") for name in "aab")
    assert (first == again).all() and (first != other).any()
    assert set(first) == {0, 1} and first.mean() == pytest.approx(0.3, abs=0.06)
