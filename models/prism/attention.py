"""Self-attention over features, calibrated by each feature's confidence (eq. 6-14)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsim.models.prism.settings import PrismSettings
from fedsim.models.prototypes import logit_parameter


class CalibratedAttention(nn.Module):
    def __init__(self, settings: PrismSettings, feature_count: int) -> None:
        super().__init__()
        self.settings, size = settings, settings.feature_size

        def per_feature() -> nn.Parameter:
            return nn.Parameter(torch.empty(feature_count, size, size).uniform_(-1, 1) / math.sqrt(size))

        self.query, self.key, self.value = per_feature(), per_feature(), per_feature()
        self.beta = nn.Parameter(torch.tensor(0.3))
        self.gamma = nn.Parameter(torch.zeros(feature_count))  # read through softplus, so it stays above 0
        self.epsilon = logit_parameter(0.9)

    def weights(self, h: Tensor, last_h: Tensor) -> Tensor:
        """Eq. 9: alpha as [sample, step, key feature, query feature]."""
        query = torch.einsum("foi,bfi->bof", self.query, last_h) / math.sqrt(h.shape[2])
        keys = (self.key @ h).permute(3, 0, 1, 2)
        return (keys.flatten(1, 2) @ query).view(*keys.shape[:3], -1).softmax(2)

    def confidence(self, attention: Tensor, gaps: Tensor, presence: Tensor) -> Tensor:
        """Eq. 10-11: C as [sample, step, feature], from the attention that each feature gets (eq. 12)."""
        if not self.settings.calibration:
            return torch.ones_like(attention)
        unseen = self.beta * presence if self.settings.presence_rates else self.beta
        if not self.settings.gaps:
            return unseen.expand_as(attention)
        never = gaps.isinf()
        # An infinite gap would put NaN into the gradient even where its branch is not taken.
        decay = (
            functional.softplus(self.gamma) * (math.e + (1 - attention) * gaps.masked_fill(never, 0)).log()
        )
        return torch.where(never, unseen, (attention / decay).tanh())

    def forward(self, h: Tensor, last_h: Tensor, gaps: Tensor, presence: Tensor) -> tuple[Tensor, Tensor]:
        """The attended values plus h, as [sample, step, size, feature], and C."""
        alpha = self.weights(h, last_h)
        confidence = self.confidence(alpha.mean(3), gaps, presence)
        values = (self.value @ h).permute(3, 0, 2, 1).contiguous()
        epsilon = self.epsilon.sigmoid() if self.settings.calibration else torch.ones_like(self.epsilon)
        # C is the same for every query, so its share of eq. 14 is one vector per step.
        shared = (values * ((1 - epsilon) * confidence)[:, :, None]).sum(3, keepdim=True)
        return torch.addcmul(shared, epsilon, values @ alpha) + h.permute(3, 0, 2, 1), confidence
