"""GRU-D (Che et al. 2018): inputs and state decay with the time since each feature was observed."""

import torch
from torch import Tensor, nn

from fedsim.core.schema import Schema
from fedsim.models.baselines.sequence_model import SequenceModel
from fedsim.models.baselines.settings import GruDSettings
from fedsim.models.batch import Batch

_DAYS_PER_YEAR = 365


def intervals(batch: Batch) -> Tensor:
    """Delta, as [sample, step, feature]: the time since an earlier step observed it, or since the start."""
    elapsed = (batch.times - batch.times[:, :1])[..., None]
    gaps = torch.where(batch.gaps.isinf(), elapsed, batch.gaps)
    return torch.cat([torch.zeros_like(gaps[:, :1]), gaps[:, :-1] + elapsed.diff(dim=1)], dim=1)


def _decay(exponent: Tensor) -> Tensor:
    # The rates start at zero, where relu would pass no gradient.
    return torch.where(exponent >= 0, -exponent, 0).exp()


class GruD(SequenceModel):
    def __init__(self, settings: GruDSettings, schema: Schema) -> None:
        super().__init__(settings, schema)
        self.time_scale = settings.time_scale or (
            schema.max_length if schema.step == "hour" else _DAYS_PER_YEAR
        )
        count, hidden = len(schema.series), settings.hidden
        self.input_rate, self.input_offset = (nn.Parameter(torch.zeros(count)) for _ in range(2))
        self.state_rate = nn.Linear(count, hidden)
        for parameter in self.state_rate.parameters():
            nn.init.zeros_(parameter)
        self.from_inputs = nn.Linear(self.step_width + count, 3 * hidden)  # reset, update, new
        self.gates_from_state = nn.Linear(hidden, 2 * hidden, bias=False)
        self.new_from_state = nn.Linear(hidden, hidden, bias=False)

    def features(self, batch: Batch) -> Tensor:
        observed, delta = batch.gaps == 0, intervals(batch) / self.time_scale
        kept = torch.where(observed, 1, _decay(self.input_rate * delta + self.input_offset))
        # Numbers are centred, so decaying towards zero is decaying towards the training mean.
        series = self.series_columns(batch.series) * kept[..., self.series_columns.feature]
        driven = self.from_inputs(torch.cat([self.with_static(series, batch), observed], dim=2))
        decays = _decay(self.state_rate(delta))
        state, states = torch.zeros_like(decays[:, 0]), []
        parts = (*driven.tensor_split([2 * state.shape[1]], dim=2), decays)
        for to_gates, to_new, decay in zip(*(part.unbind(1) for part in parts), strict=True):
            state = decay * state
            reset, update = (to_gates + self.gates_from_state(state)).sigmoid().chunk(2, dim=1)
            state = torch.lerp(state, (to_new + self.new_from_state(reset * state)).tanh(), update)
            states.append(state)
        return batch.at_last_step(torch.stack(states, dim=1))
