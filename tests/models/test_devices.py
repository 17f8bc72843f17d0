"""Torch's meta device stands in for a GPU: it refuses CPU tensors, and any read of a value by the host."""

import numpy as np
import pytest
import torch

from fedsim.compute import repeatable
from fedsim.models.adamw import AdamW
from fedsim.models.prism.settings import PrismSettings
from support import draw_samples, fitted_inputs


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_training_step_stays_on_its_device(preset):
    model, batch = fitted_inputs(PrismSettings(name="prism", preset=preset), draw_samples(8, ragged=True)[0])
    model.prototypes.place(np.ones((3, model.prototypes.centres.shape[1])))
    device = torch.device("meta")
    result = model.to(device).training_pass(batch.to(device))
    loss = model.loss(result.features, torch.zeros(8, device=device)) + result.penalty
    gradients = torch.autograd.grad(loss, list(model.parameters()), retain_graph=True)
    assert {gradient.device for gradient in gradients} == {device}
    AdamW(model.parameter_groups(0.1), max_norm=5).step(loss)


def test_a_gpu_job_computes_in_full_precision_and_restores_the_callers_settings(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    with repeatable("cuda"):
        assert not torch.backends.cudnn.allow_tf32 and torch.are_deterministic_algorithms_enabled()
    assert torch.backends.cudnn.allow_tf32 and not torch.are_deterministic_algorithms_enabled()
