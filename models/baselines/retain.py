"""RETAIN (Choi et al. 2016): attention over steps and over variables, from two GRUs that read backwards."""

import torch
from torch import Tensor, nn

from fedsim.core.schema import Schema
from fedsim.models.baselines.sequence_model import SequenceModel, steps_before_last, within_length
from fedsim.models.baselines.settings import RetainSettings
from fedsim.models.batch import Batch


class Retain(SequenceModel):
    def __init__(self, settings: RetainSettings, schema: Schema) -> None:
        super().__init__(settings, schema)
        hidden = settings.hidden
        self.embedding = nn.Linear(self.step_width, hidden, bias=False)
        self.step_reader = nn.GRU(hidden, hidden, batch_first=True)
        self.variable_reader = nn.GRU(hidden, hidden, batch_first=True)
        self.step_score, self.variable_score = nn.Linear(hidden, 1), nn.Linear(hidden, hidden)

    def features(self, batch: Batch) -> Tensor:
        # Each sample is reversed within its own length, so that its padding still comes last.
        backwards = self.steps(batch).take_along_dim(steps_before_last(batch).clamp(min=0)[..., None], dim=1)
        embedded = self.dropout(self.embedding(backwards))
        scores = self.step_score(self.step_reader(embedded)[0])
        alpha = scores.masked_fill(~within_length(batch)[..., None], -torch.inf).softmax(1)
        beta = self.variable_score(self.variable_reader(embedded)[0]).tanh()
        context: Tensor = (alpha * beta * embedded).sum(1)
        return context
