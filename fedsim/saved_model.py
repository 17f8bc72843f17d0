"""A trained model on disk, with all that is needed to score new patients."""

from pathlib import Path
from typing import Any

from fedsim.data.cohort import Provenance
from fedsim.models.base import Model
from fedsim.models.randomness import seeded
from fedsim.models.samples import Arrays
from fedsim.models.schema import Schema
from fedsim.models.settings import Settings
from fedsim.scenario.arm import AnyModel
from fedsim.storage import read_arrays, read_json, write_arrays, write_json

FORMAT_VERSION = 1
WEIGHTS_FILE, CARD_FILE = "model.safetensors", "model.json"


class ModelCard(Settings):
    model: AnyModel
    features: Schema
    provenance: Provenance
    data: dict[str, Any]  # the scenario's data settings, without paths

    def build(self, weights: Arrays) -> Model:
        with seeded(0):
            model = self.model.build(self.features)
        model.load_weights(weights)
        return model.eval()


def save_model(folder: Path, card: ModelCard, weights: Arrays) -> None:
    write_json(folder / CARD_FILE, {"format_version": FORMAT_VERSION, **card.model_dump(mode="json")})
    write_arrays(folder / WEIGHTS_FILE, weights)


def open_model(folder: Path) -> tuple[ModelCard, Model]:
    stored = read_json(folder / CARD_FILE, FORMAT_VERSION)
    del stored["format_version"]
    card = ModelCard.model_validate(stored)
    return card, card.build(read_arrays(folder / WEIGHTS_FILE))
