import pytest
import torch

from fedsim.models.prism.explanation import explain
from fedsim.saved_model import open_model
from support import draw_cohort, run_arm


@pytest.mark.parametrize("model", [{}, {"preset": "paper", "hidden": 16, "prototypes": 16}], ids=str)
def test_prototypes_stay_distinct_and_in_use_through_federated_training(model, tmp_path):
    cohort = draw_cohort(1200)
    arm = {"model": model, "training": {"rounds": 12, "patience": 12}}
    _, trained = open_model(run_arm(tmp_path, cohort, arm).model())
    batch = trained.inputs.encode(trained.inputs.measure(cohort.samples))
    members = torch.tensor(explain(trained, batch).nearest_prototype).bincount(minlength=16)
    assert trained.prototypes.count == 16
    assert (members > 0).sum() >= 14 and members.max() < len(batch) / 3
    with torch.no_grad():
        assert torch.pdist(trained.prototypes.centres).min() > 0.03 * torch.pdist(trained.embed(batch)).mean()
        assert (trained.prototypes.confidences < 1).all()
