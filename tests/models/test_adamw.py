import pytest
import torch

from fedsim import FedsimError
from fedsim.models.adamw import AdamW


def test_adamw_equals_torchs_with_clipping():
    ours, theirs = (torch.nn.Parameter(torch.linspace(-2, 3, 6).view(2, 3)) for _ in range(2))
    optimiser = AdamW([{"params": [ours], "lr": 0.1}], weight_decay=0.2, max_norm=20)
    reference = torch.optim.AdamW([theirs], 0.1, weight_decay=0.2)
    for _ in range(12):
        optimiser.step(ours.T.pow(4).sum())
        reference.zero_grad()
        theirs.pow(4).sum().backward()
        torch.nn.utils.clip_grad_norm_([theirs], 20)
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_frozen_and_unused_parameters_stay_as_they_are():
    trained, frozen, unused = (torch.nn.Parameter(torch.ones(3)) for _ in range(3))
    frozen.requires_grad_(False)
    groups = [{"params": [frozen], "lr": 0.1}, {"params": [unused, trained], "lr": 0.1}]
    AdamW(groups, weight_decay=0.5).step((trained * frozen).sum())
    assert frozen.tolist() == unused.tolist() == [1, 1, 1]
    assert trained.tolist() == pytest.approx([1 - 0.1 * 0.5 - 0.1] * 3)


def test_a_wholly_frozen_model_is_refused():
    with pytest.raises(FedsimError, match="nothing to train"):
        AdamW([{"params": [torch.nn.Parameter(torch.ones(3), requires_grad=False)], "lr": 0.1}])
