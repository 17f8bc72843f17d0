"""The DQN's transitions, rewards and priorities (eq. 4-9). Action 1 predicts the outcome."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from fedsim.models.batch import Batch


def rewards(q_values: Tensor, actions: Tensor, labels: Tensor) -> Tensor:
    """Eq. 4-6: 1 or -1 for the action, plus more the closer the two probabilities are to the truth."""
    truth = torch.stack([1 - labels, labels], dim=1)
    distance: Tensor = torch.linalg.vector_norm(q_values.softmax(1) - truth, dim=1)
    return torch.where(actions == labels, 1, -1) + distance.reciprocal().sigmoid()


def next_visits(batch: Batch) -> Tensor:
    """For each sample, the row of the one that continues its history by a step, or -1."""
    steps = torch.cat([batch.series, batch.gaps, batch.times[..., None]], dim=2).cpu().numpy()
    histories = [own[:length] for own, length in zip(steps, batch.lengths.tolist(), strict=True)]
    continuing = {history[:-1].tobytes(): row for row, history in enumerate(histories)}
    return batch.lengths.new_tensor([continuing.get(history.tobytes(), -1) for history in histories])


@dataclass(frozen=True)
class Experience:
    """A transition for each state. Those that predicted right form one buffer, and the rest the other."""

    actions: Tensor
    targets: Tensor  # the reward, plus the discounted value of the next state
    right: Tensor

    @classmethod
    def gather(cls, q_values: Tensor, labels: Tensor, future: Tensor | float, exploration: float) -> Self:
        greedy = q_values.argmax(1)
        actions = torch.where(torch.rand_like(labels) < exploration, torch.randint_like(greedy, 2), greedy)
        return cls(actions, rewards(q_values, actions, labels) + future, actions == labels)

    def gaps(self, q_values: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Eq. 7, given the Q-values of the states in `rows`."""
        return self.targets[rows] - torch.where(self.actions[rows] == 1, q_values[:, 1], q_values[:, 0])

    def chances(self, gaps: Tensor) -> Tensor:
        """Of being drawn: each buffer in use has an equal share, and divides it by eq. 8."""
        members = torch.stack([self.right, ~self.right])
        within = torch.where(members, gaps.abs(), -torch.inf).softmax(1)
        return torch.where(members, within, 0).sum(0) / members.any(1).sum()
