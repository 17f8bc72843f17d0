"""A trained model on disk, with all that is needed to score new patients."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError

from fedsim.core.arrays import Arrays
from fedsim.core.errors import FedsimError
from fedsim.core.schema import Schema
from fedsim.core.settings import Settings
from fedsim.core.storage import read_arrays, read_json, write_arrays, write_json
from fedsim.data.cohort import Provenance
from fedsim.models.base import Model
from fedsim.models.layers.site_heads import sites_with_heads
from fedsim.models.randomness import seeded
from fedsim.study.arm import AnyModel

FORMAT_VERSION = 2  # 1 lacks only keys that have a default
WEIGHTS_FILE, CARD_FILE = "model.safetensors", "model.json"


class ModelCard(Settings):
    model: AnyModel
    features: Schema
    provenance: Provenance
    data: dict[str, Any]  # the scenario's data settings, without paths

    def build(self, weights: Arrays, site: str | None = None) -> Model:
        with seeded(0):
            model = self.model.build(self.features)
        model.load_weights(weights, site)
        return model.eval()


def save_model(folder: Path, card: ModelCard, weights: Arrays) -> None:
    write_json(folder / CARD_FILE, {"format_version": FORMAT_VERSION, **card.model_dump(mode="json")})
    write_arrays(folder / WEIGHTS_FILE, weights, shared=not card.model.holds_records)


def open_model(folder: Path, site: str | None = None) -> tuple[ModelCard, Model]:
    """`site` picks that hospital's own head."""
    if not (folder / CARD_FILE).is_file():
        below = sorted([*folder.glob(f"*/{CARD_FILE}"), *folder.glob(f"arms/*/*/model/**/{CARD_FILE}")])
        example = below[0].parent if below else "DIR/arms/federated/seed-0/model"
        raise FedsimError(f"{folder} has no {CARD_FILE}. Give the folder of one model, such as {example}.")
    stored = read_json(folder / CARD_FILE, FORMAT_VERSION, oldest=1)
    del stored["format_version"]
    try:
        card = ModelCard.model_validate(stored)
    except ValidationError as failure:
        error = failure.errors()[0]
        place, problem = ".".join(map(str, error["loc"])), error["msg"].removeprefix("Value error, ")
        raise FedsimError(
            f"{folder / CARD_FILE}, {place}: {problem.rstrip('.')}. If the file was changed, restore it."
        ) from None
    try:
        weights = read_arrays(folder / WEIGHTS_FILE)
        if site is not None and site not in (heads := sites_with_heads(weights)):
            fix = (
                f"Use one of: {', '.join(heads)}" if heads else "It has one head for all, so leave --site out"
            )
            raise FedsimError(f"{folder} has no head for site {site}. {fix}.")
        return card, card.build(weights, site)
    except (FileNotFoundError, SafetensorError, RuntimeError, KeyError):
        raise FedsimError(
            f"{folder / WEIGHTS_FILE} is missing, damaged or from another model. Copy the whole folder again."
        ) from None
