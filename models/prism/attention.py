"""Self-attention over features, calibrated by each feature's confidence (eq. 6-14)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsim.models import kernels
from fedsim.models.layers.prototypes import logit_parameter
from fedsim.models.prism.settings import PrismSettings


def _alpha(query: Tensor, h: Tensor, key: Tensor) -> Tensor:
    keys = torch.einsum("jde,tjeb->btjd", key, h)
    return torch.einsum("btjd,idb->btji", keys, query).softmax(2)


def attend(
    query: Tensor, h: Tensor, key: Tensor, value: Tensor, projection: Tensor, gain: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Plain attention between features. Samples lie last in every tensor.

    Returns `projection @ (h + gain * attended)`, the values, and the attention that each feature receives,
    averaged over the queries (eq. 12).
    """
    if kernels.can_take(h):
        from fedsim.models.kernels.attention import Attention

        results: tuple[Tensor, Tensor, Tensor] = Attention.apply(query, h, key, value, projection, gain)  # type: ignore[no-untyped-call]
        return results
    alpha, values = _alpha(query, h, key), torch.einsum("jde,tjeb->tjdb", value, h)
    mixed = h + gain * torch.einsum("btji,tjdb->tidb", alpha, values)
    return projection @ mixed.flatten(1, 2), values, alpha.mean(3).permute(1, 2, 0)


class CalibratedAttention(nn.Module):
    def __init__(self, settings: PrismSettings, feature_count: int) -> None:
        super().__init__()
        self.settings, size = settings, settings.feature_size

        def per_feature() -> nn.Parameter:
            return nn.Parameter(torch.empty(feature_count, size, size).uniform_(-1, 1) / math.sqrt(size))

        self.query, self.key, self.value = per_feature(), per_feature(), per_feature()
        # Attention is about 1 / F, so this starts an unseen feature below the confidence of a fresh one.
        self.beta = logit_parameter(1 / (feature_count + 1))
        self.gamma = nn.Parameter(torch.zeros(feature_count))  # read through softplus, so it stays above 0
        self.epsilon = logit_parameter(0.9)

    def _query(self, last_h: Tensor) -> Tensor:
        return self.query @ last_h.permute(1, 2, 0) / math.sqrt(last_h.shape[2])

    def weights(self, h: Tensor, last_h: Tensor) -> Tensor:
        """Eq. 9: alpha as [sample, step, key feature, query feature]."""
        return _alpha(self._query(last_h), h, self.key)

    def confidence(self, attention: Tensor, gaps: Tensor, presence: Tensor) -> Tensor:
        """Eq. 10-11: C as [step, feature, sample], from the attention that each feature gets (eq. 12)."""
        unseen = self.beta.sigmoid() * (presence[:, None] if self.settings.presence_rates else 1)
        if not self.settings.gaps:
            return unseen.expand_as(attention)
        never = gaps.isinf()
        # An infinite gap would put NaN into the gradient even where its branch is not taken.
        waited = (math.e + (1 - attention) * gaps.masked_fill(never, 0)).log()
        return torch.where(
            never, unseen, (attention / (functional.softplus(self.gamma)[:, None] * waited)).tanh()
        )

    def forward(
        self, h: Tensor, last_h: Tensor, gaps: Tensor, presence: Tensor, projection: nn.Linear
    ) -> tuple[Tensor, Tensor]:
        """z as [step, width, sample], and C. `h` is [step, feature, size, sample]."""
        epsilon = self.epsilon.sigmoid() if self.settings.calibration else h.new_ones(())
        z, values, received = attend(self._query(last_h), h, self.key, self.value, projection.weight, epsilon)
        z = z + projection.bias[:, None]
        if not self.settings.calibration:
            return z, torch.ones_like(received)
        confidence = self.confidence(received, gaps, presence)
        # C is the same for every query, so its share of eq. 14 is one vector per step.
        common = (1 - epsilon) * projection.weight.unflatten(1, h.shape[1:3]).sum(1)
        return z.baddbmm(common.expand(len(h), -1, -1), (values * confidence[:, :, None]).sum(1)), confidence
