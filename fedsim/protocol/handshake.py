"""What a real coordinator and hospital say before and after training. A simulation needs none of it."""

import functools
from enum import StrEnum
from importlib.metadata import version
from typing import Any

from pydantic import Field

from fedsim.core.schema import Schema
from fedsim.core.settings import Settings
from fedsim.data.cohort import Provenance

OFFER_PATH, JOIN_PATH = "/fedsim/offer", "/fedsim/join"
VERSION_HEADER, SESSION_HEADER = "fedsim-version", "fedsim-session"
POLL_SECONDS = 10  # that the coordinator holds a site's poll open while it has no request for it
MOST_MESSAGE_BYTES = 2**29


@functools.cache
def software() -> str:
    """What must be the same at the coordinator and at every site."""
    return f"fedsim {version('fedsim')} with flwr {version('flwr')}"


def printable(text: str) -> str:
    """Text from another machine, as one line that cannot steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text[:1_000])


class Offer(Settings):
    """The coordinator's account of its study."""

    study: str = Field(pattern="^[0-9a-f]{16}$")  # the same after a resume, and new for a new output folder
    scenario: str
    site: str  # the name that the asking key is enrolled under
    min_cell: int
    data: dict[str, Any]  # the scenario's data settings, without paths
    files: tuple[str, ...]  # the keys among them that name a file, for which a site names its own


class Introduction(Settings):
    """All that a site says of itself and its data before training."""

    study: str
    features: Schema
    periods: tuple[str, ...] = Field(min_length=1)
    provenance: Provenance
    min_cell: int  # the higher of the scenario's and the site's own
    device: str
    torch: str


class Closing(StrEnum):
    """Flower message types that end a study. Their replies are empty."""

    DELIVER = "query.deliver"  # carries a Delivery and the weights
    DISMISS = "query.dismiss"  # carries a Dismissal


class Delivery(Settings):
    arm: str
    seed: int
    card: dict[str, Any]  # a ModelCard


class Dismissal(Settings):
    failed_arms: tuple[str, ...]
