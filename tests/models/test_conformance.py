"""What every registered model promises."""

import functools
import itertools
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from fedsim.clients.learners.gradient import Trainer
from fedsim.compute import repeatable
from fedsim.core.samples import Samples
from fedsim.core.schema import Feature, Schema
from fedsim.core.storage import read_arrays, write_arrays
from fedsim.models.base import FittedModel, PrototypeModel, in_batches
from fedsim.models.randomness import seeded
from fedsim.study.arm import Scope
from fedsim.study.registry import MEMORIES, MODELS
from support import draw_cohort, fit_inputs, run_arm

NAMES = sorted(MODELS.entries)
NEURAL = [name for name in NAMES if MODELS.load(name).averageable]
MARKER, NOISE, RHYTHM, DIAGNOSIS = range(4)
SERIES = (
    Feature(name="marker"),
    Feature(name="noise", skewed=True),
    Feature(name="rhythm", categories=("sinus", "paced", "fibrillation")),
    Feature(name="previous diagnosis"),
)
STATIC = (Feature(name="age"), Feature(name="unit", categories=("medical", "surgical", "cardiac")))
# Each kind of sample, with the outcome planted in a different kind of feature.
SCHEMAS = {
    "hours": Schema(series=SERIES, static=STATIC, max_length=14),
    "visits without static features": Schema(series=SERIES, step="visit", max_length=4),
    "single visits": Schema(series=SERIES, static=STATIC, step="visit", max_length=1),
}
every_model = pytest.mark.parametrize("name", NAMES)
every_kind = pytest.mark.parametrize("kind", SCHEMAS)


@pytest.fixture(autouse=True)
def one_thread():
    with repeatable("cpu"):
        yield


@functools.cache
def cohort(name, kind, count, seed):
    schema, random = SCHEMAS[kind], np.random.default_rng(seed)
    shape = count, schema.max_length
    labels = random.random(count) < 0.35
    series = np.stack(
        [random.normal(80, 10, shape), random.lognormal(size=shape), *random.integers(2, size=(2, *shape))], 2
    )
    series[..., RHYTHM] = random.integers(3, size=shape)
    static = np.column_stack([random.normal(60, 15, count), random.integers(3, size=count)])
    static[random.random(count) < 0.2, 0] = np.nan
    missing = random.random(series.shape) < 0.3
    # The middle category, which no monotone function of a category's index can pick out.
    category = np.where(labels, 1, random.choice([0, 2], count))
    if name == "last-diagnosis":
        series[..., DIAGNOSIS], missing[..., DIAGNOSIS] = labels[:, None], False
    elif kind == "hours":
        series[..., MARKER] += 25 * labels[:, None]
    elif schema.static:
        static[:, 1] = category
    else:
        series[..., RHYTHM] = category[:, None]
    lengths = random.integers(1, schema.max_length + 1, count)
    series[missing | (np.arange(shape[1]) >= lengths[:, None])[..., None]] = np.nan
    intervals = np.ones(shape) if schema.step == "hour" else random.uniform(1, 900, shape)
    arrays = series, static[:, : len(schema.static)], intervals.cumsum(1) - intervals[:, :1]
    return Samples(*(array.astype(np.float32) for array in arrays), lengths), labels


def settings_of(name):
    return MODELS.load(name)(name=name)


def train(name, kind, samples, labels, epochs):
    settings = settings_of(name)
    with seeded(0):
        model = settings.build(SCHEMAS[kind])
        measured = model.inputs.measure(samples)
        fit_inputs(model, samples)
        batch, labels = model.inputs.encode(measured), torch.tensor(labels, dtype=torch.float32)
        if isinstance(model, FittedModel):
            fitted = np.frombuffer(model.fit(batch, labels, None, 0), np.uint8)
            model.load_weights(model.weights() | {"fitted": fitted})
            return model
        if isinstance(model, PrototypeModel):
            points = in_batches(model.eval().embed, batch).numpy()
            model.prototypes.place(points[:4])
        trainer = Trainer(model, settings)
        for _ in range(epochs):
            trainer.epoch(batch, labels)
    return model


@functools.cache
def trained(name, kind):
    return train(name, kind, *cohort(name, kind, 384, seed=0), epochs=12)


def new_patients(name, kind):
    return cohort(name, kind, 300, seed=1)[0]


@every_model
@every_kind
def test_learns_a_planted_signal(name, kind):
    samples, labels = cohort(name, kind, 300, seed=1)
    assert roc_auc_score(labels, trained(name, kind).risks(samples)) > 0.9


@every_model
@every_kind
def test_a_risk_ignores_batch_mates_and_order(name, kind):
    model, samples = trained(name, kind), new_patients(name, kind)
    together, order = model.risks(samples), np.random.default_rng(0).permutation(len(samples))
    alone = [model.risks(samples.take(slice(row, row + 1)))[0] for row in range(8)]
    np.testing.assert_allclose(alone, together[:8], atol=1e-5)
    np.testing.assert_allclose(model.risks(samples.take(order)), together[order], atol=1e-5)


@every_model
@every_kind
def test_a_risk_ignores_the_amount_of_padding(name, kind):
    model, samples = trained(name, kind), new_patients(name, kind)
    expected = model.risks(samples)
    for length in np.unique(samples.lengths)[:5]:
        rows = np.flatnonzero(samples.lengths == length)
        padded = samples.take(rows)
        bare = replace(padded, series=padded.series[:, :length], times=padded.times[:, :length])
        np.testing.assert_allclose(model.risks(bare), expected[rows], atol=1e-5)


@every_model
@every_kind
def test_a_risk_ignores_the_content_of_padding(name, kind):
    model, samples = trained(name, kind), new_patients(name, kind)
    batch = model.inputs.encode(model.inputs.measure(samples))
    padding = torch.arange(batch.series.shape[1]) >= batch.lengths[:, None]
    scribbled = replace(
        batch,
        series=batch.series.masked_fill(padding[..., None], 2),
        gaps=batch.gaps.masked_fill(padding[..., None], 0),
        times=batch.times.masked_fill(padding, -7),
    )
    np.testing.assert_allclose(model.log_odds(scribbled), model.log_odds(batch), atol=1e-5)


@every_model
@every_kind
def test_scoring_repeats_and_changes_nothing(name, kind):
    model, samples = trained(name, kind), new_patients(name, kind)
    weights, first = model.weights(), model.risks(samples)
    model.train().risks(cohort(name, kind, 20, seed=2)[0])
    np.testing.assert_array_equal(model.risks(samples), first)
    np.testing.assert_equal(model.weights(), weights)


@every_model
@every_kind
def test_saved_weights_restore_the_risks(name, kind, tmp_path):
    model, samples = trained(name, kind), new_patients(name, kind)
    write_arrays(tmp_path / "weights", model.weights())
    with seeded(1):
        restored = settings_of(name).build(SCHEMAS[kind])
    restored.load_weights(read_arrays(tmp_path / "weights"))
    np.testing.assert_array_equal(restored.risks(samples), model.risks(samples))


@every_model
def test_a_patient_without_any_measurement_has_a_risk(name):
    samples = new_patients(name, "hours").take(slice(3))
    blank = replace(samples, series=samples.series * np.nan, static=samples.static * np.nan)
    risks = trained(name, "hours").risks(blank)
    assert ((risks > 0) & (risks < 1)).all()


@every_model
def test_trains_on_five_patients_without_an_event(name):
    samples, _ = cohort(name, "hours", 5, seed=3)
    risks = train(name, "hours", samples, np.zeros(5), epochs=2).risks(new_patients(name, "hours"))
    assert np.isfinite(risks).all()


@every_model
def test_a_model_that_holds_records_says_so(name):
    samples, _ = cohort(name, "hours", 384, seed=0)
    model = trained(name, "hours")
    batch = model.inputs.encode(model.inputs.measure(samples))
    record = (batch.summaries if model.inputs.with_summaries else batch.series)[0].numpy().tobytes()
    stored = b"".join(array.tobytes() for array in model.weights().values())
    assert (record in stored) == settings_of(name).holds_records


@pytest.mark.parametrize("name", NEURAL)
def test_every_risk_passes_through_the_features(name):
    model = trained(name, "hours").eval()
    batch = model.inputs.encode(model.inputs.measure(new_patients(name, "hours").take(slice(50))))
    with torch.no_grad():
        torch.testing.assert_close(model.training_pass(batch).features, model.features(batch))
        np.testing.assert_allclose(model.head(model.features(batch)), model.log_odds(batch), atol=1e-6)


@pytest.mark.parametrize("name", NEURAL)
def test_a_round_depends_on_the_weights_alone(name):
    """Simulated sites take turns with one model object, so nothing else may survive a round."""
    settings, start = settings_of(name), trained(name, "visits without static features")
    model = settings.build(start.inputs.schema)

    def round_at(site):
        samples, labels = cohort(name, "visits without static features", 80, seed=site)
        model.load_weights(start.weights())
        batch = model.inputs.encode(model.inputs.measure(samples))
        with seeded(site):
            Trainer(model, settings).epoch(batch, torch.tensor(labels, dtype=torch.float32))
        return model.weights()

    first = round_at(4)
    round_at(5)
    np.testing.assert_equal(round_at(4), first)


@pytest.mark.parametrize("name", NEURAL)
def test_a_rehearsal_joins_every_step(name):
    samples, labels = cohort(name, "hours", 150, seed=6)
    model, reached = train(name, "hours", samples, labels, epochs=0), []

    def rehearsal(features, rows):
        extra = torch.zeros((), requires_grad=True) + sum(weight.sum() for weight in model.parameters())
        extra.register_hook(lambda gradient: reached.append((len(features), len(rows), float(gradient))))
        return extra

    batch = model.inputs.encode(model.inputs.measure(samples))
    settings = settings_of(name).model_copy(update={"batch_size": 64})
    Trainer(model, settings, rehearsal).epoch(batch, torch.tensor(labels, dtype=torch.float32))
    assert reached == [(50, 50, 1.0)] * 3


@pytest.mark.parametrize("name", NEURAL)
def test_runs_in_every_scope_and_memory(name, tmp_path):
    study, risks = draw_cohort(120, periods=("1", "2")), {}
    options = {
        "training": {"rounds": 1, "first_period_rounds": 1, "period_rounds": 2},
        "memories": {"replay": {"generator_steps": 2}, "buffer": {"size": 5}},
    }
    for scope, memory in itertools.product(get_args(Scope), [None, *MEMORIES.entries]):
        arrival = "incremental" if memory else "all-at-once"
        arm = {"model": name, "scope": scope, "arrival": arrival, "memory": memory}
        folder = run_arm(tmp_path / f"{scope}-{memory}", study, arm, **options)
        risks[scope, memory] = pd.read_parquet(folder.predictions).risk
    assert all(risk.between(0, 1, inclusive="neither").all() for risk in risks.values())
    # No scope and no memory is silently another.
    assert len({tuple(risk) for risk in risks.values()}) == len(risks)
