"""LightGBM on per-feature summaries."""

import functools

import lightgbm
import torch
from torch import Tensor

from fedsim.core.schema import Schema
from fedsim.models.base import FittedModel
from fedsim.models.baselines.settings import BoostingSettings
from fedsim.models.batch import Batch
from fedsim.models.inputs import Inputs


@functools.lru_cache(maxsize=1)
def _booster(text: bytes) -> lightgbm.Booster:
    return lightgbm.Booster(model_str=text.decode())


class Boosting(FittedModel):
    def __init__(self, settings: BoostingSettings, schema: Schema) -> None:
        super().__init__(Inputs(schema, max_steps=0, summaries=True))
        self.settings = settings

    def fit(self, batch: Batch, labels: Tensor, validation: tuple[Batch, Tensor] | None, seed: int) -> bytes:
        settings, (samples, summaries) = self.settings, batch.summaries.shape
        leaf = settings.min_samples_per_leaf or min(max(20, samples // 200), 60)
        # A fifth of a few summaries would often hold none that matters.
        share = settings.feature_share or min(max(0.2, 40 / summaries), 0.5)
        parameters = {
            "objective": "binary",
            "learning_rate": settings.learning_rate,
            "num_leaves": settings.leaves,
            "min_data_in_leaf": min(leaf, max(5, samples // 10)),
            "feature_fraction": share,
            "lambda_l2": 10.0,
            "extra_trees": True,
            "max_bin": 63,
            "seed": seed % 2**31,
            "num_threads": 1,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }
        if labels.min() == labels.max():  # LightGBM would be certain, on a handful of patients
            parameters["objective"] = "cross_entropy"
            labels, validation = torch.full_like(labels, float(labels.sum() + 0.5) / (samples + 1)), None
        training = _dataset(batch, labels)
        if validation is None:
            booster = lightgbm.train(parameters, training, settings.trees)
        else:
            stop = lightgbm.early_stopping(150, verbose=False)
            booster = lightgbm.train(
                parameters, training, settings.max_trees, [_dataset(*validation)], callbacks=[stop]
            )
        return booster.model_to_string().encode()

    def forward(self, batch: Batch) -> Tensor:
        summaries = batch.summaries.cpu().numpy()
        return torch.tensor(_booster(self.fitted_bytes).predict(summaries, raw_score=True, num_threads=1))


def _dataset(batch: Batch, labels: Tensor) -> lightgbm.Dataset:
    return lightgbm.Dataset(batch.summaries.cpu().numpy(), labels.cpu().numpy())
