from typing import TYPE_CHECKING

from pydantic import Field

from fedsim.models.baselines.settings import SequenceSettings
from fedsim.models.prism.settings import PrismSettings
from fedsim.models.schema import Schema
from fedsim.models.settings import NeuralSettings

if TYPE_CHECKING:
    from fedsim.models.base import Model


class DqnSettings(NeuralSettings):
    discount: float = Field(default=0.5, ge=0, lt=1)
    exploration: float = Field(default=1.0, ge=0, le=1)  # the share of actions taken at random


class HrpOgSettings(SequenceSettings, DqnSettings):
    def build(self, schema: Schema) -> "Model":
        from fedsim.models.hrpog.agents import HrpOg

        return HrpOg(self, schema)


class HrpOgPrismSettings(PrismSettings, DqnSettings):
    def build(self, schema: Schema) -> "Model":
        from fedsim.models.hrpog.agents import HrpOgPrism

        return HrpOgPrism(self, schema)
