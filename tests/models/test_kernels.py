"""The compiled GRU and attention, against torch's own operations in double precision."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from fedsim.compute import repeatable
from fedsim.models import kernels
from fedsim.models.kernels import launch
from fedsim.models.kernels.lanes import HAS_PAIRS
from fedsim.models.layers import grouped_gru
from fedsim.models.layers.grouped_gru import GroupedGRU
from fedsim.models.prism.attention import attend
from fedsim.models.randomness import seeded


def separate_grus(layer, inputs):
    states = []
    for group in range(inputs.shape[1]):
        weights = {
            "weight_ih_l0": layer.input_weight[group].double(),
            "weight_hh_l0": layer.state_weight[group].double(),
            "bias_ih_l0": layer.input_bias[group, :, 0].double(),
            "bias_hh_l0": layer.state_bias[group, :, 0].double(),
        }
        gru = torch.nn.GRU(inputs.shape[2], layer.state_weight.shape[2]).double()
        states.append(torch.func.functional_call(gru, weights, inputs[:, group].mT.double())[0].mT)
    return torch.stack(states, 1)


def plain_attention(*arguments):
    query, h, key, value, projection, gain = (argument.double() for argument in arguments)
    values = value @ h
    alpha = ((key @ h)[:, None] * query[:, None]).sum(3).softmax(2)  # [step, query, key, sample]
    attended = (alpha[:, :, :, None] * values[:, None]).sum(2)
    return projection @ (h + gain * attended).flatten(1, 2), values, alpha.mean(1)


def with_gradients(outputs, inputs):
    with seeded(1):
        loss = sum((output * torch.randn(output.shape)).sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(loss, inputs)]


def largest_error(found, expected):
    pairs = zip(found, expected, strict=True)
    return max(((ours - exact).norm() / (exact.norm() + 1e-2)).item() for ours, exact in pairs)


def gru_case(steps, groups, input_size, size, samples, may_halve=False):
    with seeded(0):
        inputs = torch.randn(steps, groups, input_size, samples, requires_grad=True)
        return GroupedGRU(groups, input_size, size, may_halve), inputs


def gru_error(layer, inputs):
    leaves = [inputs, *layer.parameters()]
    expected = with_gradients([separate_grus(layer, inputs)], leaves)
    return largest_error(with_gradients([layer(inputs)], leaves), expected)


def attention_case(steps, features, size, width, samples):
    shapes = [(features, size, samples), (steps, features, size, samples), *[(features, size, size)] * 2]
    with seeded(0):
        return [torch.randn(shape, requires_grad=True) for shape in [*shapes, (width, features * size), ()]]


def random_shapes(seed):
    """Sizes on both sides of every tile's edge."""
    return np.random.default_rng(seed).integers(1, [8, 7, 11, 14, 50]).tolist()


SHAPES = [[1] * 5, [2, 4, 8, 8, 16], *map(random_shapes, range(12))]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_gru_equals_torchs(shape):
    assert gru_error(*gru_case(*shape)) < 1e-5


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_attention_equals_the_plain_softmax(shape):
    arguments = attention_case(*shape)
    expected = with_gradients(plain_attention(*arguments), arguments)
    assert largest_error(with_gradients(attend(*arguments), arguments), expected) < 1e-4


@pytest.mark.parametrize("shape", [(48, 1, 19, 128, 40), (5, 2, 4, 97, 3)], ids=str)
def test_only_training_is_halved_and_it_stays_within_one_percent(shape):
    layer, inputs = gru_case(*shape, may_halve=True)
    assert (1e-5 if HAS_PAIRS else 0) < gru_error(layer, inputs) < 1e-2
    assert gru_error(layer.eval(), inputs) < 1e-5


@pytest.mark.parametrize("largest", [1_024, 8, 1])
def test_the_gru_of_other_devices_equals_separate_ones(largest, monkeypatch):
    monkeypatch.setattr(grouped_gru, "_LARGEST_JOINED_SIZE", largest)
    layer, inputs = gru_case(6, 5, 3, 4, 7)
    assert gru_error(layer.double(), inputs.double()) < 1e-12


def test_threads_change_no_bit():
    (layer, inputs), arguments = gru_case(48, 3, 9, 16, 90), attention_case(48, 9, 4, 5, 90)
    results = []
    for cores in 1, 3:
        with repeatable("cpu", cores):
            outputs = [layer(inputs), *attend(*arguments)]
            results.append(with_gradients(outputs, [inputs, *layer.parameters(), *arguments]))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_sample_is_untouched_by_its_batch_mates_even_if_they_are_not_numbers():
    layer, inputs = gru_case(9, 2, 3, 5, 21)
    inputs = inputs.detach().index_fill(3, torch.tensor([17]), torch.nan)
    together = layer(inputs)
    assert together[..., 17].isnan().all()
    assert torch.equal(together[..., 18:19], layer(inputs[..., 18:19]))


def test_extreme_values_saturate():
    layer, inputs = gru_case(4, 2, 3, 5, 6)
    torch.testing.assert_close(layer(1e6 * inputs), separate_grus(layer, 1e6 * inputs).float())
    query, *others = attention_case(4, 5, 3, 2, 6)
    expected = plain_attention(1e6 * query, *others)
    assert largest_error(attend(1e6 * query, *others), expected) < 1e-5


@pytest.mark.parametrize("shape", [(4, 3, 3, 6), (4, 2, 4, 6)], ids=str)
def test_inputs_of_another_shape_are_refused(shape):
    with pytest.raises(ValueError, match="cannot read"):
        gru_case(4, 2, 3, 5, 6)[0](torch.zeros(shape))


def test_a_plain_processor_without_a_c_compiler_passes_too(tmp_path):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path), "PATH": ""}
    command = [sys.executable, "-m", "pytest", __file__, "-k", "not plain_processor"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert any(tmp_path.rglob("gru._backward_8_*")), "the kernels were not compiled for eight lanes"


@pytest.mark.parametrize("fault", ["no numba", "no backward kernel"])
def test_stock_pytorch_takes_over_if_the_kernels_do_not_compile(fault, monkeypatch):
    def forward_only(kernel, forms, compiled=launch._compiled):
        if "backward" in kernel.__name__:
            raise RuntimeError("LLVM IR parsing error")
        return compiled(kernel, forms)

    monkeypatch.setattr(kernels, "_compile", functools.cache(kernels._compile.__wrapped__))
    if fault == "no numba":
        for name in [name for name in sys.modules if name.startswith("fedsim.models.kernels.")]:
            monkeypatch.delitem(sys.modules, name)
        monkeypatch.setitem(sys.modules, "numba", None)
    else:
        monkeypatch.setattr(launch, "_compiled", forward_only)
    arguments = attention_case(3, 4, 2, 5, 6)
    expected = with_gradients(plain_attention(*arguments), arguments)
    with pytest.warns(UserWarning, match="did not compile") as warned:
        assert gru_error(*gru_case(3, 2, 4, 5, 6)) < 1e-5
        assert largest_error(with_gradients(attend(*arguments), arguments), expected) < 1e-4
    assert len(warned) == 1


@pytest.mark.parametrize("halved", [False, True])
def test_the_kernels_do_compile_here(halved):
    """Or the tests above would compare stock PyTorch with itself."""
    assert kernels.can_take(torch.zeros(1), halved)
