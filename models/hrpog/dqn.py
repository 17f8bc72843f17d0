"""Trains a model's head as a deep Q-network, for which a patient's visits are an episode."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from fedsim.models.base import NeuralModel, Step, in_batches
from fedsim.models.batch import Batch
from fedsim.models.hrpog.experience import Experience, next_visits
from fedsim.models.hrpog.settings import DqnSettings

# Under eq. 8's priorities, Q-values that differ by d stand for log odds of about 2d.
_LOG_ODDS_PER_Q = 2
# Eq. 6 at even odds. Q-values start there, or a small site's few steps would go into reaching it.
_REWARD_FOR_A_GUESS = 0.8


class Dqn(NeuralModel):
    """Mixed into a neural model, whose own head then gives the difference between the two Q-values."""

    def add_value_head(self, settings: DqnSettings, width: int) -> None:
        self.discount, self.exploration = settings.discount, settings.exploration
        self.value = nn.Linear(width, 1)
        nn.init.constant_(self.value.bias, _REWARD_FOR_A_GUESS)

    def q_values(self, features: Tensor) -> Tensor:
        """[sample, action]."""
        value, half_difference = self.value(features).squeeze(1), self.head(features) / (2 * _LOG_ODDS_PER_Q)
        return torch.stack([value - half_difference, value + half_difference], dim=1)

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """For features without a next visit, as generated ones are: eq. 9, averaged over eq. 8's draws."""
        labels = torch.bernoulli(labels)  # a reward needs an outcome, not its chance
        q_values = self.q_values(features)
        experience = Experience.gather(q_values.detach(), labels, 0.0, self.exploration)
        gaps = experience.gaps(q_values)
        return experience.chances(gaps.detach()) @ gaps.square()

    def draw_steps(self, batch: Batch, labels: Tensor, shuffled: Sequence[Tensor]) -> Iterator[Step]:
        """Acts once on every sample, then replays the two buffers by priority."""
        # The target network is the network as this pass begins. It stays fixed, so its outputs are enough.
        self.eval()
        target_q = in_batches(lambda part: self.q_values(self.features(part)), batch)
        self.train()
        experience = Experience.gather(target_q, labels, self._future(batch, target_q), self.exploration)
        latest_gaps = experience.gaps(target_q)
        for size in map(len, shuffled):
            rows = torch.multinomial(experience.chances(latest_gaps), size, replacement=True)

            def loss(features: Tensor, rows: Tensor = rows) -> Tensor:
                gaps = experience.gaps(self.q_values(features), rows)
                latest_gaps[rows] = gaps.detach()
                return gaps.square().mean()

            yield rows, loss

    def _future(self, batch: Batch, target_q: Tensor) -> Tensor | float:
        if self.inputs.schema.step == "hour":  # a stay has one outcome, and so one decision
            return 0.0
        following = next_visits(batch)
        return self.discount * torch.where(following >= 0, target_q.amax(1)[following], 0)
