from typing import TYPE_CHECKING

from pydantic import Field

from fedsim.core.schema import Schema
from fedsim.models.baselines.settings import SequenceSettings
from fedsim.models.prism.settings import PrismSettings
from fedsim.models.settings import NeuralSettings

if TYPE_CHECKING:
    from fedsim.models.base import Model


class DqnSettings(NeuralSettings):
    discount: float = Field(default=0.5, ge=0, lt=1)
    # The share of actions taken at random. Without any, an action that is never tried is never learned.
    exploration: float = Field(default=0.5, ge=0, le=1)


class HrpOgSettings(SequenceSettings, DqnSettings):
    batch_size: int = Field(default=32, ge=1, le=65_536)  # a site's year is a few dozen visits

    def build(self, schema: Schema) -> "Model":
        from fedsim.models.hrpog.agents import HrpOg

        return HrpOg(self, schema)


class HrpOgPrismSettings(PrismSettings, DqnSettings):
    def build(self, schema: Schema) -> "Model":
        from fedsim.models.hrpog.agents import HrpOgPrism

        return HrpOgPrism(self, schema)
