"""An LSTM over the steps, read at the last one."""

from torch import Tensor, nn

from fedsim.core.schema import Schema
from fedsim.models.baselines.sequence_model import SequenceModel
from fedsim.models.baselines.settings import LstmSettings
from fedsim.models.batch import Batch


class Lstm(SequenceModel):
    def __init__(self, settings: LstmSettings, schema: Schema) -> None:
        super().__init__(settings, schema)
        self.recurrent = nn.LSTM(self.step_width, settings.hidden, settings.layers, batch_first=True)

    def features(self, batch: Batch) -> Tensor:
        return self.read(self.steps(batch), batch)

    def read(self, steps: Tensor, batch: Batch) -> Tensor:
        return batch.at_last_step(self.recurrent(steps)[0])
