import numpy as np
import pytest
import torch

from fedsim.models.prism.explanation import describe, explain
from fedsim.models.prism.settings import PrismSettings
from support import draw_samples, fitted_inputs


def test_attention_is_that_of_each_samples_own_last_step():
    model, batch = fitted_inputs(PrismSettings(name="prism"), draw_samples(300, ragged=True)[0])
    with torch.no_grad():
        h = model.eval().embedding(batch)
        alpha = model.attention.weights(h, batch.at_last_step(h.permute(3, 0, 1, 2)))
    wanted = sum(alpha[sample, length - 1] for sample, length in enumerate(batch.lengths))
    np.testing.assert_allclose(explain(model, batch).attention, wanted, rtol=1e-4)


@pytest.mark.parametrize(
    ("ablation", "absent"),
    [({}, set()), ({"gaps": False}, {"decay"}), ({"calibration": False}, {"decay", "confidence"})],
)
def test_what_an_ablation_lacks_is_not_described(ablation, absent):
    model, batch = fitted_inputs(PrismSettings(name="prism", **ablation), draw_samples(20)[0])
    explanation = explain(model, batch)
    parts = describe(model, explanation.attention, explanation.confidence.mean(axis=0))
    assert {"decay", "confidence"} - parts.keys() == absent
