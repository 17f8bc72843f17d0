"""PRISM against the paper's equations, written out one patient and one feature at a time."""

import math

import pytest
import torch
from torch.nn import functional

from fedsim.models.prism.settings import PrismSettings
from fedsim.models.randomness import seeded
from support import SCHEMA, draw_samples, fitted_inputs


def gru(layer, group, inputs):
    state, states = torch.zeros(layer.state_weight.shape[2], dtype=torch.float64), []
    weights = layer.input_weight[group], layer.state_weight[group]
    biases = layer.input_bias[group, :, 0], layer.state_bias[group, :, 0]
    for step in inputs:
        state = torch.gru_cell(step[None], state[None], *weights, *biases)[0]
        states.append(state)
    return torch.stack(states)


def channels(feature, value, count):
    vector = torch.zeros(count, dtype=torch.float64)
    if not feature.categories:
        vector[0] = value
    elif value >= 0:
        vector[int(value)] = 1
    return vector


def represent(model, settings, batch, row):
    """Eq. 1-14: z and C at each of one patient's steps."""
    length, embedding, attention = int(batch.lengths[row]), model.embedding, model.attention
    h, tau = [], []
    for i, feature in enumerate(SCHEMA.series):
        inputs = torch.stack([channels(feature, value, 3) for value in batch.series[row, :length, i]])
        if settings.mask_input:
            inputs = torch.cat([inputs, (batch.gaps[row, :length, i, None] == 0).double()], dim=1)
        h.append(gru(embedding.recurrent, i, inputs))
        tau.append(batch.gaps[row, :length, i].tolist())
    for i, feature in enumerate(SCHEMA.static):
        value = channels(feature, batch.static[row, i], 2)
        h.append((embedding.static_weight[i] @ value + embedding.static_bias[i, :, 0]).expand(length, -1))
        tau.append([0 if batch.static_observed[row, i] else math.inf] * length)
    rho = torch.cat([model.inputs.series.presence, model.inputs.static.presence])
    features, epsilon = range(len(h)), attention.epsilon.sigmoid()
    queries = [attention.query[i] @ h[i][-1] for i in features]
    z, confidences = [], []
    for t in range(length):
        keys = torch.stack([attention.key[j] @ h[j][t] for j in features])
        values = torch.stack([attention.value[j] @ h[j][t] for j in features])
        alpha = torch.stack([(keys @ query / math.sqrt(len(query))).softmax(0) for query in queries])
        confidence = []
        for j in features:
            received = alpha[:, j].mean()
            if not settings.calibration:
                confidence.append(torch.ones_like(received))
            elif tau[j][t] == math.inf or not settings.gaps:
                confidence.append(attention.beta.sigmoid() * (rho[j] if settings.presence_rates else 1))
            else:
                omega = functional.softplus(attention.gamma[j]) * torch.log(
                    math.e + (1 - received) * tau[j][t]
                )
                confidence.append(torch.tanh(received / omega))
        confidences.append(torch.stack(confidence))
        calibrated = epsilon * alpha + (1 - epsilon) * confidences[-1] if settings.calibration else alpha
        z.append(model.projection((calibrated @ values + torch.stack([h[i][t] for i in features])).flatten()))
    return torch.stack(z), torch.stack(confidences)


def similarity(model, settings, left, right):
    """Eq. 15-17."""
    squared = (left[0] - right[0]).square().mean()
    zeta, doubt = model.prototypes.zeta.sigmoid(), (torch.exp(1 - left[1]) * torch.exp(1 - right[1])).mean()
    distances = {
        "confidence": (1 - zeta) * squared + zeta * doubt,
        "l2": squared,
        "l1": (left[0] - right[0]).abs().mean(),
        "cosine": 1 - functional.cosine_similarity(left[0], right[0], dim=0),
    }
    return 1 / distances[settings.similarity]


def plain_log_odds(model, settings, batch):
    patients = [represent(model, settings, batch, row) for row in range(len(batch))]
    last = [(z[-1], confidence[-1]) for z, confidence in patients]
    prototypes = model.prototypes
    stored = [(prototypes.centres[k], prototypes.confidences[k]) for k in range(prototypes.count)]
    if stored:
        nodes = stored + last if model.training else stored
        one = torch.ones((), dtype=torch.float64)
        adjacency = torch.stack(
            [
                torch.stack([one if a is b else similarity(model, settings, a, b) for b in nodes])
                for a in nodes
            ]
        )
        scale = torch.diag(adjacency.sum(1) ** -0.5)
        positions = torch.stack([node[0] for node in nodes])
        convolved = prototypes.convolution(scale @ adjacency @ scale @ positions).relu()
        updated = positions + prototypes.update(convolved)  # eq. 18
    log_odds = []
    for row, (z, _) in enumerate(patients):
        if stored:
            nearest = torch.stack([similarity(model, settings, last[row], each) for each in stored]).argmax()
            z = model.eta.sigmoid() * updated[nearest] + (1 - model.eta.sigmoid()) * z  # eq. 19
        for layer in model.recurrent:
            z = gru(layer, 0, z)
        head, summaries = model.output, batch.summaries[row]
        own = head.recurrent_output(z[-1])[0]  # eq. 20
        if settings.summary_hidden:
            terms = torch.cat([summaries, summaries.abs() - 0.7, torch.tanh(8 * summaries)])
            other = head.summary_output(head.summary_layer(terms).relu())[0]
            own = settings.recurrent_share * own + (1 - settings.recurrent_share) * other
        log_odds.append(own)
    return torch.stack(log_odds)


def randomised(settings, count=6):
    samples, labels = draw_samples(count, ragged=True)
    model, batch = fitted_inputs(settings, samples)
    if settings.prototypes:
        model.prototypes.place(model.embed(batch)[:3].detach().numpy())
    with seeded(1), torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model, batch, torch.tensor(labels).float()


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"preset": "paper", "hidden": 8},
        {"dropout": 0},
        *(
            {"preset": "paper", "hidden": 8} | ablation
            for ablation in [
                {"prototypes": 0},
                {"calibration": False},
                {"presence_rates": False},
                {"gaps": False},
                {"similarity": "cosine"},
                {"similarity": "l1"},
                {"similarity": "l2"},
            ]
        ),
    ],
    ids=str,
)
def test_outputs_and_gradients_equal_the_equations(options, training):
    settings = PrismSettings(name="prism", **options)
    model, batch, labels = randomised(settings)
    model = model.double().train(training)
    batch = batch._map(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor)
    results = []
    for log_odds in (model(batch), plain_log_odds(model, settings, batch)):
        loss = functional.binary_cross_entropy_with_logits(log_odds, labels.double())
        gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
        results.append(
            {"log odds": log_odds} | dict(zip(dict(model.named_parameters()), gradients, strict=True))
        )
    torch.testing.assert_close(*results, rtol=1e-7, atol=1e-9)


def test_every_parameter_gets_a_finite_gradient_though_some_gaps_are_infinite():
    model, batch, labels = randomised(PrismSettings(name="prism", preset="paper", hidden=8))
    assert batch.gaps.isinf().any()
    model.loss(model.features(batch), labels).backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad.isfinite().all() and parameter.grad.any(), name


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_single_precision_stays_close_to_double_precision(preset):
    """Single precision runs on the kernels, and double on the stock operations that are checked above."""
    results = []
    for dtype in torch.float32, torch.float64:
        model, batch, labels = randomised(
            PrismSettings(name="prism", preset=preset, dropout=0, precision="float32"), 37
        )
        batch = batch._map(
            lambda tensor, dtype=dtype: tensor.to(dtype) if tensor.is_floating_point() else tensor
        )
        features = model.to(dtype).features(batch)
        model.loss(features, labels.to(dtype)).backward()
        results.append({"features": features} | {name: part.grad for name, part in model.named_parameters()})
    for name, exact in results[1].items():
        assert (results[0][name] - exact).norm() <= 1e-3 * exact.norm() + 1e-7, name
