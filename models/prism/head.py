"""PRISM's prediction layer (eq. 20), beside a second path that reads the summaries."""

import torch
from torch import Tensor, nn

from fedsim.models.layers.nonlinear_terms import TERMS, with_nonlinear_terms
from fedsim.models.prism.settings import PrismSettings


class Head(nn.Module):
    """Reads (the last recurrent state, the summaries).

    The summary path lies wholly in the head. Its inputs do not move as training goes on, so generated ones
    never go stale, and replay trains all of its layers.
    """

    def __init__(self, settings: PrismSettings, summary_count: int) -> None:
        super().__init__()
        self.settings, self.in_features = settings, settings.hidden + summary_count
        self.dropout = nn.Dropout(settings.dropout)
        self.recurrent_output = nn.Linear(settings.hidden, 1)
        if settings.summary_hidden:
            self.summary_layer = nn.Linear(TERMS * summary_count, settings.summary_hidden)
            self.summary_output = nn.Linear(settings.summary_hidden, 1)

    def paths(self, features: Tensor) -> list[Tensor]:
        """Each path's own log odds."""
        hidden, dropout = self.settings.hidden, self.settings.dropout
        log_odds = [self.recurrent_output(self.dropout(features[:, :hidden]))]
        if self.settings.summary_hidden:
            terms = with_nonlinear_terms(features[:, hidden:].detach())
            if self.training:  # several times quicker than torch's dropout, which draws Bernoulli variables
                terms = terms.mul_(torch.rand_like(terms).ge_(dropout).div_(1 - dropout))
            log_odds.append(self.summary_output(self.summary_layer(terms).relu()))
        return [path.squeeze(1) for path in log_odds]

    def forward(self, features: Tensor) -> Tensor:
        recurrent, *summary = self.paths(features)
        return torch.lerp(summary[0], recurrent, self.settings.recurrent_share) if summary else recurrent

    def prior(self, samples: Tensor) -> Tensor:
        """A ridge penalty, and a group lasso that lets the summary path drop an input altogether."""
        ridge = self.recurrent_output.weight.square().sum()
        if not self.settings.summary_hidden:
            return ridge
        by_input = self.summary_layer.weight.square().sum(0)
        summary_ridge = by_input.sum() + self.summary_output.weight.square().sum()
        # Noise in the summed gradient grows with the root of the samples, and a lasso must keep pace with it.
        return ridge + 0.7 * summary_ridge + samples.sqrt() / 100 * (by_input + 1e-6).sqrt().sum()
