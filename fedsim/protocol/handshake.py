"""What a real coordinator and hospital say before and after training. A simulation needs none of it."""

import functools
import hashlib
import importlib.util
import json
import textwrap
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from fedsim.core.arrays import Arrays
from fedsim.core.schema import Schema
from fedsim.core.settings import Settings
from fedsim.data.cohort import Provenance
from fedsim.protocol.messages import TRAINING, Action, Task
from fedsim.study.arm import Arm
from fedsim.study.scenario import Scenario
from fedsim.study.strategies import Median

OFFER_PATH, KEY_PATH, JOIN_PATH = "/fedsim/offer", "/fedsim/key", "/fedsim/join"
VERSION_HEADER, SESSION_HEADER = "fedsim-version", "fedsim-session"
REPLIES_HEADER = "fedsim-replies"  # how many a site has made in this study
POLL_SECONDS = 10  # that the coordinator holds a site's poll open while it has no request for it
MOST_MESSAGE_BYTES = 2**29
# The coordinator chooses what is hashed, so it must not even find two proposals with one fingerprint.
FINGERPRINT_DIGITS = 40

PublicKey = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]  # X25519


@functools.cache
def software() -> str:
    """What must be the same at the coordinator and at every site."""
    return f"fedsim {version('fedsim')} (code {_code_digest()}) with flwr {version('flwr')}"


def _code_digest() -> str:
    """The same for a checkout and for an installed copy, whatever their line endings."""
    sources = {}
    for package in ("fedsim", "fedsim.clients", "fedsim.models", "fedsim.server"):
        spec = importlib.util.find_spec(package)
        assert spec is not None and spec.origin is not None
        folder = Path(spec.origin).parent
        for path in folder.rglob("[!.]*.py"):
            sources[*package.split("."), *path.relative_to(folder).parts] = path.read_text(encoding="utf-8")
    return hashlib.sha256(ascii(sorted(sources.items())).encode()).hexdigest()[:16]


def printable(text: str) -> str:
    """Text from another machine, as one line that cannot steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text[:1_000])


def fewest_answers(asked: int, sites: int, quorum: int | None) -> int:
    """A request to a few of the sites may lose as many as the whole study may, but stays a sum of two."""
    quorum = quorum or sites
    return min(asked, max(min(2, quorum), asked - sites + quorum))


class Proposal(Settings):
    """The study that every hospital approves. Its fingerprint covers all of it."""

    study: str = Field(pattern="^[0-9a-f]{16}$")  # the same after a resume, and new for a new output folder
    scenario: str
    data: dict[str, Any]  # the scenario's data settings, without paths
    files: tuple[str, ...]  # the keys among them that name a file, for which a site names its own
    arms: dict[str, Arm]
    seeds: tuple[int, ...]
    min_cell: int
    quorum: int | None
    keys: dict[str, PublicKey] = Field(default={})  # each site's, for the masks

    @classmethod
    def of(cls, scenario: Scenario, study: str) -> Self:
        return cls(
            study=study,
            scenario=scenario.name,
            data=scenario.data.portable(),
            files=tuple(scenario.data.named_files()),
            arms=scenario.arms,
            seeds=scenario.seeds,
            min_cell=scenario.min_cell,
            quorum=scenario.deployment.quorum,
        )

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps([software(), self.model_dump(mode="json")]).encode()).hexdigest()
        return "-".join(textwrap.wrap(digest[:FINGERPRINT_DIGITS], 4))

    @property
    def clear_arms(self) -> list[str]:
        """Those whose strategy must see each site's update by itself."""
        federated = {name: arm for name, arm in self.arms.items() if arm.scope == "federated"}
        return [name for name, arm in federated.items() if isinstance(arm.strategy, Median)]

    def covers(self, action: Action, task: Task, arrays: Arrays) -> bool:
        arm = self.arms.get(task.arm)
        if arm is None or task.seed not in self.seeds or task.min_cell != self.min_cell:
            return False
        if not set(task.among) <= set(self.keys) or (task.quorum and self.quorum is None):
            return False
        if action is Action.UNMASK:  # whoever is called absent has its masks taken off the others' parts
            fewest = fewest_answers(len(task.among), len(self.keys), self.quorum)
            if not task.quorum or np.count_nonzero(arrays.get("present", ())) < fewest:
                return False
        training = arm.training
        rounds = max(training.first_period_rounds, training.period_rounds) if arm.memory else training.rounds
        return (
            task.model_dump(include=set(Arm.model_fields)) == arm.model_dump()
            and task.stage < (len(task.periods) if arm.memory else 1)
            and (action not in TRAINING or (arm.scope == "federated" and task.round < rounds))
            and (action is not Action.UPDATE or task.arm in self.clear_arms)
            and (action is not Action.TRAIN_AT_HOME or arm.scope == "local")
        )


class Offer(Settings):
    """The proposal as it stands, for one site."""

    site: str  # the name that the asking key is enrolled under
    proposal: Proposal
    awaited: tuple[str, ...] = ()  # the sites whose keys it still lacks


class MaskingKey(Settings):
    study: str
    key: PublicKey


class Introduction(Settings):
    """All that a site says of itself and its data before training. It leaves only after the approval."""

    approved: str  # the proposal's fingerprint
    features: Schema
    periods: tuple[str, ...] = Field(min_length=1)
    provenance: Provenance
    min_cell: int  # the higher of the scenario's and the site's own
    own_scores: bool  # whether its own finished scores may leave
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
