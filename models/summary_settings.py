"""Settings of the two baselines on per-feature summaries."""

from typing import TYPE_CHECKING

from pydantic import Field

from fedsim.models.schema import Schema
from fedsim.models.settings import ModelSettings, NeuralSettings

if TYPE_CHECKING:
    from fedsim.models.base import Model
    from fedsim.models.boosting import Boosting


class LogisticSettings(NeuralSettings):
    # The L2 penalty is this times half the squared weights, against the summed loss: scikit-learn's 1 / C.
    penalty: float = Field(default=150.0, ge=0)
    lasso: float = Field(default=0.08, ge=0)  # the L1 penalty, per root of the number of samples
    bends: bool = True  # off, each summary enters as a straight line
    learning_rate: float = Field(default=1e-3, gt=0)
    steps_per_pass: int | None = Field(default=32, ge=1)
    weight_decay: float = Field(default=0.0, ge=0)

    def build(self, schema: Schema) -> "Model":
        from fedsim.models.logistic import Logistic

        return Logistic(self, schema)


class BoostingSettings(ModelSettings):
    trees: int = Field(default=300, ge=1, le=100_000)  # without enough validation events to stop early by
    max_trees: int = Field(default=1_500, ge=1, le=100_000)
    learning_rate: float = Field(default=0.03, gt=0)
    leaves: int = Field(default=8, ge=2, le=10_000)
    min_samples_per_leaf: int = Field(default=20, ge=1)
    feature_share: float = Field(default=0.2, gt=0, le=1)

    def build(self, schema: Schema) -> "Boosting":
        from fedsim.models.boosting import Boosting

        return Boosting(self, schema)
