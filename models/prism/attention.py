"""Self-attention over features, calibrated by each feature's confidence (eq. 6-14)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsim.models.prism.feature_softmax import attend, attention_weights
from fedsim.models.prism.settings import PrismSettings
from fedsim.models.prototypes import logit_parameter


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
        return (
            (self.query @ last_h.permute(1, 2, 0) / math.sqrt(last_h.shape[2])).permute(2, 1, 0).contiguous()
        )

    def weights(self, h: Tensor, last_h: Tensor) -> Tensor:
        """Eq. 9: alpha as [sample, step, key feature, query feature]."""
        return attention_weights(self._query(last_h), self.key @ h)

    def confidence(self, attention: Tensor, gaps: Tensor, presence: Tensor) -> Tensor:
        """Eq. 10-11: C as [sample, step, feature], from the attention that each feature gets (eq. 12)."""
        if not self.settings.calibration:
            return torch.ones_like(attention)
        unseen = self.beta.sigmoid() * (presence if self.settings.presence_rates else 1)
        if not self.settings.gaps:
            return unseen.expand_as(attention)
        never = gaps.isinf()
        # An infinite gap would put NaN into the gradient even where its branch is not taken.
        decay = (
            functional.softplus(self.gamma) * (math.e + (1 - attention) * gaps.masked_fill(never, 0)).log()
        )
        return torch.where(never, unseen, (attention / decay).tanh())

    def forward(self, h: Tensor, last_h: Tensor, gaps: Tensor, presence: Tensor) -> tuple[Tensor, Tensor]:
        """The attended values plus h, as [step, feature, size, sample] like h, and C."""
        values = self.value @ h
        attended, received = attend(self._query(last_h), self.key @ h, values)
        confidence = self.confidence(received.permute(2, 0, 1), gaps, presence)
        if not self.settings.calibration:
            return h + attended, confidence
        epsilon = self.epsilon.sigmoid()
        # C is the same for every query, so its share of eq. 14 is one vector per step.
        weights = ((1 - epsilon) * confidence).permute(1, 2, 0).contiguous()
        return torch.addcmul(
            h + (values * weights[:, :, None]).sum(1, keepdim=True), epsilon, attended
        ), confidence
