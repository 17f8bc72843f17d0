"""The weighted mean of the nearest neighbours' vote and the risk from the model `lightgbm`."""

import numpy as np
import torch
from torch import Tensor

from fedsim.core.arrays import Array, Arrays
from fedsim.models.baselines.boosting import Boosting
from fedsim.models.baselines.neighbours import WithNeighbours
from fedsim.models.baselines.settings import BoostingSettings
from fedsim.models.batch import Batch


class KnnLightgbm(WithNeighbours):
    def _boosting(self) -> Boosting:
        """Not a submodule, which would put a second set of inputs among the weights."""
        return BoostingSettings(name="lightgbm").build(self.inputs.schema)

    def fit_partner(
        self, batch: Batch, labels: Tensor, validation: tuple[Batch, Tensor] | None, seed: int
    ) -> Arrays:
        return {"trees": np.frombuffer(self._boosting().fit(batch, labels, validation, seed), np.uint8)}

    def partner_log_odds(self, stored: Arrays, batch: Batch, squared_distances: Array) -> Tensor:
        boosting = self._boosting()
        boosting.fitted = torch.tensor(stored["trees"])
        return boosting.forward(batch)
