from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from fedsim.core.schema import Schema
from fedsim.models.settings import NeuralSettings

if TYPE_CHECKING:
    from fedsim.models.base import Model

_PAPER = {
    "max_steps": None,
    "feature_size": 8,
    "width": None,
    "hidden": 128,
    "layers": 2,
    "prototypes": 256,
    "mask_input": False,
    "summary_hidden": 0,
    "penalty": 0.0,
    "steps_per_pass": None,
    "dropout": 0.0,
    "learning_rate": 1e-3,
}


class PrismSettings(NeuralSettings):
    explains_itself: ClassVar[bool] = True

    preset: Literal["default", "paper"] = "default"
    max_steps: int | None = Field(default=8, ge=1)
    feature_size: int = Field(default=4, ge=1, le=256)
    width: int | None = Field(default=32, ge=1, le=4_096)  # of z; None is one number per feature
    hidden: int = Field(default=32, ge=1, le=4_096)
    layers: int = Field(default=1, ge=1, le=8)
    prototypes: int = Field(default=16, ge=0, le=4_096)
    mask_input: bool = True
    summary_hidden: int = Field(default=32, ge=0, le=4_096)  # 0 leaves the summary path out
    recurrent_share: float = Field(default=0.3, ge=0, le=1)  # of the log odds; the rest is the summary path's
    penalty: float = Field(default=10.0, ge=0)
    learning_rate: float = Field(default=3e-3, gt=0)
    steps_per_pass: int | None = Field(default=32, ge=1)
    dropout: float = Field(default=0.2, ge=0, lt=1)
    # With auto, a large recurrent layer trains in bfloat16 on processors that have it. Scoring never does.
    precision: Literal["auto", "float32"] = "auto"
    # The paper's ablations, beside `prototypes: 0`.
    calibration: bool = True
    presence_rates: bool = True
    gaps: bool = True
    similarity: Literal["confidence", "cosine", "l1", "l2"] = "confidence"

    @classmethod
    def with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        return _PAPER | given if given.get("preset") == "paper" else given

    def build(self, schema: Schema) -> "Model":
        from fedsim.models.prism.network import Prism

        return Prism(self, schema)
