from typing import TYPE_CHECKING, ClassVar, Self

from pydantic import Field, model_validator

from fedsim.core.schema import Schema
from fedsim.core.settings import key_error
from fedsim.models.settings import ModelSettings, NeuralSettings

if TYPE_CHECKING:
    from fedsim.models.base import Model
    from fedsim.models.baselines.boosting import Boosting


class LogisticSettings(NeuralSettings):
    solver: ClassVar[str | None] = "exact"

    # The L2 penalty is this times half the squared weights, against the summed loss: scikit-learn's 1 / C.
    # By default it grows with the number of terms: what suits a thousand would flatten a handful.
    penalty: float | None = Field(default=None, ge=0)
    lasso: float = Field(default=0.08, ge=0)  # the L1 penalty, per root of the number of samples
    bends: bool = True  # off, each summary enters as a straight line
    learning_rate: float = Field(default=1e-3, gt=0)
    steps_per_pass: int | None = Field(default=32, ge=1)
    weight_decay: float = Field(default=0.0, ge=0)

    def build(self, schema: Schema) -> "Model":
        from fedsim.models.baselines.logistic import Logistic

        return Logistic(self, schema)


class BoostingSettings(ModelSettings):
    trees: int = Field(default=300, ge=1, le=100_000)  # without enough validation events to stop early by
    max_trees: int = Field(default=1_500, ge=1, le=100_000)
    learning_rate: float = Field(default=0.03, gt=0)
    leaves: int = Field(default=8, ge=2, le=10_000)
    # By default, these two follow the numbers of samples and of summaries.
    min_samples_per_leaf: int | None = Field(default=None, ge=1)
    feature_share: float | None = Field(default=None, gt=0, le=1)

    def build(self, schema: Schema) -> "Boosting":
        from fedsim.models.baselines.boosting import Boosting

        return Boosting(self, schema)


class SequenceSettings(NeuralSettings):
    max_steps: int | None = Field(default=None, ge=1)  # merges hours so that no sequence is longer
    hidden: int = Field(default=64, ge=1, le=4_096)
    dropout: float = Field(default=0.2, ge=0, lt=1)


class LstmSettings(SequenceSettings):
    layers: int = Field(default=1, ge=1, le=8)

    def build(self, schema: Schema) -> "Model":
        from fedsim.models.baselines.lstm import Lstm

        return Lstm(self, schema)


class MiceLstmSettings(LstmSettings):
    cycles: int = Field(default=3, ge=1, le=100)  # passes of the chained equations over the features

    def build(self, schema: Schema) -> "Model":
        from fedsim.models.baselines.mice import MiceLstm

        return MiceLstm(self, schema)


class GruDSettings(SequenceSettings):
    # Decay rates are learned per this much time. By default the whole window of hours, or 365 between visits.
    time_scale: float | None = Field(default=None, gt=0)

    def build(self, schema: Schema) -> "Model":
        from fedsim.models.baselines.gru_d import GruD

        return GruD(self, schema)


class RetainSettings(SequenceSettings):
    def build(self, schema: Schema) -> "Model":
        from fedsim.models.baselines.retain import Retain

        return Retain(self, schema)


class AdaCareSettings(SequenceSettings):
    kernels: int = Field(default=64, ge=1, le=4_096)  # at each dilation

    def build(self, schema: Schema) -> "Model":
        from fedsim.models.baselines.adacare import AdaCare

        return AdaCare(self, schema)


class ConCareSettings(SequenceSettings):
    hidden: int = Field(default=16, ge=1, le=4_096)  # of each feature's own GRU
    heads: int = Field(default=4, ge=1)
    decorrelation: float = Field(default=0.1, ge=0)
    learning_rate: float = Field(default=0.01, gt=0)

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.hidden % self.heads:
            raise key_error("hidden", f"the {self.heads} heads share it, so use a multiple of {self.heads}.")
        return self

    def build(self, schema: Schema) -> "Model":
        from fedsim.models.baselines.concare import ConCare

        return ConCare(self, schema)


class GraspSettings(SequenceSettings):
    clusters: int = Field(default=12, ge=1, le=4_096)
    neighbours: int = Field(default=3, ge=0)  # of a cluster, in the graph over the clusters

    def build(self, schema: Schema) -> "Model":
        from fedsim.models.baselines.grasp import Grasp

        return Grasp(self, schema)


class NeighbourSettings(ModelSettings):
    holds_records: ClassVar[bool] = True

    neighbours: int = Field(default=5, ge=1)
    neighbour_weight: float = Field(default=0.5, ge=0, le=1)  # the other model has the rest


class KnnSvmSettings(NeighbourSettings):
    cost: float = Field(default=1.0, gt=0)  # the SVM's C

    def build(self, schema: Schema) -> "Model":
        from fedsim.models.baselines.knn_svm import KnnSvm

        return KnnSvm(self, schema)


class KnnLightgbmSettings(NeighbourSettings):
    def build(self, schema: Schema) -> "Model":
        from fedsim.models.baselines.knn_lightgbm import KnnLightgbm

        return KnnLightgbm(self, schema)


class LastDiagnosisSettings(ModelSettings):
    def build(self, schema: Schema) -> "Model":
        from fedsim.models.baselines.last_diagnosis import LastDiagnosis

        return LastDiagnosis(schema)
