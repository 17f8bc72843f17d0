"""The DQN on HRP-OG's own state, and on PRISM's encoder."""

import torch
from torch import Tensor, nn

from fedsim.core.schema import Schema
from fedsim.models.baselines.sequence_model import SequenceModel, steps_before_last
from fedsim.models.batch import Batch
from fedsim.models.hrpog.dqn import Dqn
from fedsim.models.hrpog.settings import HrpOgPrismSettings, HrpOgSettings
from fedsim.models.prism.network import Prism


class HrpOg(Dqn, SequenceModel):
    def __init__(self, settings: HrpOgSettings, schema: Schema) -> None:
        super().__init__(settings, schema)
        hidden, width = settings.hidden, self.step_width + self.series_columns.count
        self.layers = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU())
        self.add_value_head(settings, hidden)

    def state(self, batch: Batch) -> Tensor:
        """Eq. 2: the current visit, beside the mean of the earlier ones, which is zero at a first visit."""
        steps, earlier = self.steps(batch), steps_before_last(batch)[..., None] > 0
        history = (steps[..., : self.series_columns.count] * earlier).sum(1) / earlier.sum(1).clamp(min=1)
        return torch.cat([batch.at_last_step(steps), history], dim=1)

    def features(self, batch: Batch) -> Tensor:
        features: Tensor = self.layers(self.state(batch))
        return features


class HrpOgPrism(Dqn, Prism):
    def __init__(self, settings: HrpOgPrismSettings, schema: Schema) -> None:
        super().__init__(settings, schema)
        self.add_value_head(settings, self.output.in_features)
