"""Each baseline against its equations written out for one patient, or against scikit-learn."""

import math

import numpy as np
import pytest
import torch
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from fedsim.core.samples import Samples
from fedsim.core.schema import Feature, Schema
from fedsim.models.adamw import AdamW
from fedsim.models.baselines.concare import cross_covariance
from fedsim.models.baselines.gru_d import intervals
from fedsim.models.baselines.mice import ChainedEquations
from fedsim.models.baselines.sequence_model import Columns
from fedsim.models.randomness import seeded
from fedsim.study.registry import MODELS
from support import fit_inputs

SCHEMA = Schema(
    series=(Feature(name="a"), Feature(name="b")), static=(Feature(name="age"),), step="visit", max_length=9
)
LENGTH = 7  # of the first patient, who therefore has padding
NAN = math.nan


def samples_of(series, times=None, lengths=None):
    series = np.array(series, np.float32)
    count, steps, _ = series.shape
    times = np.broadcast_to(np.arange(steps) if times is None else times, (count, steps))
    lengths = np.full(count, steps) if lengths is None else np.array(lengths)
    age = np.linspace(20, 90, count, dtype=np.float32)[:, None]
    return Samples(series, age, times.astype(np.float32), lengths)


def patients(count=60, seed=0):
    random = np.random.default_rng(seed)
    series = np.where(random.random((count, 9, 2)) < 0.4, NAN, random.normal(size=(count, 9, 2)))
    series[0, LENGTH:] = NAN
    return samples_of(series, random.uniform(10, 200, (count, 9)).cumsum(1), [LENGTH] + [9] * (count - 1))


def prepared(name, samples, schema=SCHEMA, **options):
    with seeded(0):
        model = MODELS.load(name)(name=name, **options).build(schema).eval().requires_grad_(False)
        for parameter in model.parameters():  # so that no term hides behind a weight that starts at zero
            parameter += 0.3 * torch.randn_like(parameter)
    measured = model.inputs.measure(samples)
    fit_inputs(model, samples)
    return model, model.inputs.encode(measured)


def first_patient(batch):
    return torch.cat([batch.series[0, :LENGTH], batch.static[0].expand(LENGTH, 1)], dim=1)


def fitted(name, labels, **options):
    model, batch = prepared(name, patients(len(labels)), **options)
    content = model.fit(batch, torch.tensor(labels, dtype=torch.float32), None, 0)
    model.load_weights(model.weights() | {"fitted": np.frombuffer(content, np.uint8)})
    return model, batch.summaries.numpy(), model.inputs.encode(model.inputs.measure(patients(seed=1)))


@pytest.fixture(scope="module")
def labels():
    return np.nanmean(patients(200).series, axis=(1, 2)) > 0.1


def test_a_category_is_spread_over_its_own_columns():
    columns = Columns((Feature(name="rhythm", categories=("x", "y", "z")), Feature(name="rate")))
    assert columns(torch.tensor([[1.0, -1], [-1, 2]])).tolist() == [[0, 1, 0, -1], [0, 0, 0, 2]]


def test_gru_d_intervals():
    series = np.array([[47, 49, NAN, 40, NAN, 43, 55], [NAN, 15, 14, NAN, NAN, NAN, 15]]).T
    _, batch = prepared("gru-d", samples_of([series], [0, 0.1, 0.6, 1.6, 2.2, 2.5, 3.1]))
    expected = [[0, 0.1, 0.5, 1.5, 0.6, 0.9, 0.6], [0, 0.1, 0.5, 1.0, 1.6, 1.9, 2.5]]
    np.testing.assert_allclose(intervals(batch)[0].T, expected, atol=1e-6)


def test_gru_d():
    model, batch = prepared("gru-d", patients(), hidden=5, time_scale=100)
    state, last, seen_at = torch.zeros(5), torch.zeros(2), batch.times[0, 0].expand(2)
    for step in range(LENGTH):
        now, mask = batch.times[0, step], torch.tensor(~np.isnan(patients().series[0, step])).float()
        delta = (now - seen_at) / 100
        value = batch.series[0, step]
        value = (
            mask * value + (1 - mask) * (-(model.input_rate * delta + model.input_offset).relu()).exp() * last
        )
        state = (-model.state_rate(delta).relu()).exp() * state
        driven = model.from_inputs(torch.cat([value, batch.static[0], mask]))
        reset, update = (driven[:10] + model.gates_from_state(state)).sigmoid().split(5)
        state = (1 - update) * state + update * (driven[10:] + model.new_from_state(reset * state)).tanh()
        last, seen_at = torch.where(mask == 1, value, last), torch.where(mask == 1, now, seen_at)
    torch.testing.assert_close(model.features(batch)[0], state)


def test_gru_d_decay_rates_can_leave_their_start_at_zero():
    model = MODELS.load("gru-d")(name="gru-d").build(SCHEMA)
    model(prepared("gru-d", patients())[1]).sum().backward()
    assert model.input_rate.grad.all() and model.state_rate.weight.grad.all()


def test_retain():
    model, batch = prepared("retain", patients(), hidden=5)
    v = model.embedding(first_patient(batch))
    g, h = (reader(v.flip(0))[0].flip(0) for reader in (model.step_reader, model.variable_reader))
    alpha, beta = model.step_score(g).softmax(0), model.variable_score(h).tanh()
    context = sum(alpha[step] * beta[step] * v[step] for step in range(LENGTH))
    torch.testing.assert_close(model.features(batch)[0], context)


def test_adacare():
    model, batch = prepared("adacare", patients(), hidden=5, kernels=4)
    steps, weighted = first_patient(batch), []
    for step, now in enumerate(steps):
        trends = []
        for lag, (_, kernel) in zip((1, 3, 5), model.convolutions, strict=True):
            before = steps[step - lag] if step >= lag else torch.zeros(3)
            trends.append((kernel.weight[..., 0] @ before + kernel.weight[..., 1] @ now + kernel.bias).relu())
        trend = torch.cat(trends)
        weighted.append(torch.cat([trend * model.trend_weights(trend), now * model.input_weights(now)]))
    torch.testing.assert_close(model.features(batch)[0], model.recurrent(torch.stack(weighted))[0][-1])


def test_concare():
    model, batch = prepared("concare", patients(), hidden=8, heads=2)
    tokens, attention, recurrent = [], model.over_time, model.recurrent
    for feature in range(2):
        gru = torch.nn.GRU(1, 8).requires_grad_(False)
        gru.weight_ih_l0[:], gru.bias_ih_l0[:] = (
            recurrent.input_weight[feature],
            recurrent.input_bias[feature, :, 0],
        )
        gru.weight_hh_l0[:], gru.bias_hh_l0[:] = (
            recurrent.state_weight[feature],
            recurrent.state_bias[feature, :, 0],
        )
        h = gru(batch.series[0, :LENGTH, feature, None])[0]
        match = ((h @ attention.key[feature].T) @ (attention.query[feature] @ h[-1])).sigmoid()
        decay = attention.rate[feature].sigmoid() * (math.e + 1 - match).log() * torch.arange(LENGTH, 0, -1)
        tokens.append((match / decay).softmax(0) @ h)
    x = torch.stack([*tokens, model.baseline(torch.tensor([batch.static[0, 0], 1])).tanh()])
    between = torch.nn.MultiheadAttention(8, 2).requires_grad_(False)
    between.in_proj_weight[:], between.in_proj_bias[:] = model.between_features.parameters()
    between.out_proj = model.merge_heads
    x = x + between(x, x, x)[0]
    x = x + model.feed_forward(x)
    expected = (model.final_key(x) @ model.final_query(x[-1])).softmax(0) @ model.final_value(x)
    torch.testing.assert_close(model.features(batch)[0], expected, atol=1e-4, rtol=1e-4)


def test_concare_decorrelation():
    contexts = np.random.default_rng(0).normal(size=(30, 3, 4))
    expected = sum((np.triu(np.cov(contexts[:, feature].T), 1) ** 2).sum() for feature in range(3))
    assert cross_covariance(torch.tensor(contexts)).item() == pytest.approx(expected)


def test_concare_heads_must_divide_its_size():
    with pytest.raises(ValueError, match="multiple of 4"):
        MODELS.load("concare")(name="concare", hidden=30)


def test_grasp():
    model, batch = prepared("grasp", patients(), hidden=2, neighbours=1)
    centres = torch.tensor([[0.0, 1], [0, 2], [-3, -1]])
    model.prototypes.place(centres.numpy())
    graph = torch.tensor([[0.5, 0.5, 0], [0.5, 0.5, 0], [0.5, 0, 0.5]])
    first, second = model.convolutions
    second.bias += 2  # keeps the last relu open
    clusters = second(graph @ first(graph @ centres).relu()).relu()
    own = model.recurrent(first_patient(batch))[0][-1]
    similar = (centres @ own).relu().softmax(0) @ clusters
    theirs, mine = model.cluster_weight(similar).sigmoid(), model.own_weight(own).sigmoid()
    torch.testing.assert_close(model.features(batch)[0], (theirs * similar + mine * own) / (theirs + mine))


@pytest.mark.filterwarnings("ignore:.*Early stopping criterion")
def test_chained_equations_learn_what_scikit_learn_imputes():
    random = np.random.default_rng(0)
    table = 0.6 * (random.normal(size=(300, 1)) + random.normal(size=(300, 4)))
    table[:, :3][random.random((300, 3)) < 0.3] = NAN
    table -= np.nanmean(table, axis=0)
    reference = IterativeImputer(LinearRegression(), max_iter=2, tol=0, imputation_order="roman")
    imputer = ChainedEquations(torch.arange(3), width=4, cycles=2)
    given = torch.tensor(np.nan_to_num(table).T, dtype=torch.float32), torch.tensor(~np.isnan(table).T[:3])
    optimiser = AdamW([{"params": list(imputer.parameters()), "lr": 0.03}])
    for _ in range(250):
        optimiser.step(imputer(*given)[1])
    np.testing.assert_allclose(imputer(*given)[0].T, reference.fit_transform(table), atol=1e-3)


def test_mice_learns_nothing_from_the_outcome():
    model, batch = prepared("mice-lstm", patients())
    model.requires_grad_().train()(batch).sum().backward()
    assert model.imputer.weight.grad is None and model.recurrent.weight_ih_l0.grad.any()


def test_knn_lightgbm_is_the_weighted_mean_of_its_two_models(labels):
    model, records, new = fitted("knn-lightgbm", labels, neighbour_weight=0.3)
    votes = KNeighborsClassifier(5).fit(records, labels).predict_proba(new.summaries)[:, 1]
    trees = fitted("lightgbm", labels)[0](new).sigmoid().numpy()
    np.testing.assert_allclose(model(new).sigmoid(), 0.3 * votes + 0.7 * trees, atol=1e-6)


def test_the_svm_gives_log_odds_that_rise_linearly_with_scikit_learns_margin(labels):
    model, records, new = fitted("knn-svm", labels, neighbour_weight=0, cost=2)
    margins = SVC(C=2, class_weight="balanced").fit(records, labels).decision_function(new.summaries)
    assert np.corrcoef(model(new), margins)[0, 1] > 1 - 1e-6
    assert model(new).sigmoid().mean() == pytest.approx(labels.mean(), abs=0.1)


DIAGNOSED = SCHEMA.model_copy(update={"series": (Feature(name="previous diagnosis"),)})


@pytest.mark.parametrize("seen_in_training", [[0, 1], [1, 1], [1] + [0] * 400, [0] + [1] * 400])
def test_last_diagnosis_repeats_it_however_it_was_scaled(seen_in_training):
    training = samples_of([[[NAN], [label]] for label in seen_in_training])
    model, _ = prepared("last-diagnosis", training, DIAGNOSED)
    histories = [[NAN, 0, 1], [NAN, 1, 0], [NAN, NAN, NAN]]
    risks = model.risks(samples_of(np.array(histories)[..., None], lengths=[3, 3, 1]))
    assert risks[1] < risks[2] == 0.5 < risks[0]


def test_last_diagnosis_names_the_setting_that_it_needs():
    with pytest.raises(ValueError, match=r"data\.earlier_diagnoses"):
        MODELS.load("last-diagnosis")(name="last-diagnosis").build(SCHEMA)
