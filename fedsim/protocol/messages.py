"""The queries that a site answers, and the forms of its replies."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any, Self

import numpy as np
from pydantic import Field

from fedsim.core.arrays import Array, Arrays
from fedsim.core.settings import Settings
from fedsim.core.storage import pack_arrays, unpack_arrays
from fedsim.data.cohort import ALL
from fedsim.study.arm import Arm

MERGED = -1  # in place of an index that too few patients share
ASKED = "asked"  # the prefix of a request's arrays that are not weights


class Action(StrEnum):
    """Flower message types. A request carries a `Task` and the global weights, if there are any yet."""

    DESCRIBE = "query.describe"  # replies Attendance
    COUNT = "query.count"  # replies scaling.COUNTS for each group of inputs, within the request's masks
    SCALE = "query.scale"  # replies sums and squares likewise
    START = "query.start"  # replies `samples`, `events`, and what else the model starts from
    TRAIN = "train.round"  # replies `weights/...` and `gradient/...`, times its `share` of the samples
    STEP = "train.step"  # replies the gradient of one step that several small sites share, times `share`
    SOLVE = "train.solve"  # replies `sums`: samples, log loss and its gradient at the asked coefficients
    UPDATE = "train.update"  # replies the site's own weights, for a median or a trimmed mean
    TRAIN_AT_HOME = "train.home"  # a hospital runs a local arm's whole job, and replies a HomeLog
    UNMASK = "query.unmask"  # under a quorum, a sum's second step: replies `keys`
    HEAD = "query.head"  # replies the site's own last layer
    FIT = "train.fit"  # replies `fitted`
    CONSOLIDATE = "train.consolidate"  # replies Consolidation
    VALIDATE = "evaluate.validation"  # replies the summed `loss`, `stays` and `events`
    CALIBRATE = "evaluate.calibration"  # replies the sums for a Newton step from the asked `line`
    RANK = "evaluate.ranks"  # replies the summed `waves` of the validation risks
    SCORE_VALIDATION = "evaluate.validation_scores"  # replies `histogram`, and `pairs` within sites
    SCORE = "evaluate.test"  # replies Scores, and `rows`: the site, then scoring.row_columns
    EXPLAIN = "evaluate.explanation"  # replies `stays`, `attention`, `confidence`, and prototypes' `worth`
    COUNT_MEMBERS = "evaluate.members"  # replies the stays and events of the asked prototypes
    LIST_MEMBERS = "evaluate.members_by_site"  # replies Scores, and `rows` of site, prototype, stays, events
    # A deployment's last phase, whose requests hold a scoring.Question.
    ROLL_CALL = "query.roll_call"  # replies a Standing
    POOL = "evaluate.pooled"  # replies one step's sums for each cell
    OWN_FIGURES = "evaluate.own"  # replies OwnFigures


# The coordinator gets only their totals.
SUMMED = frozenset({Action.COUNT, Action.SCALE, Action.START, Action.TRAIN, Action.STEP, Action.SOLVE})
SUMMED |= {Action.VALIDATE, Action.CALIBRATE, Action.RANK, Action.EXPLAIN, Action.COUNT_MEMBERS, Action.POOL}
# A real hospital does the work, and sends an empty reply.
SIMULATION_ONLY = frozenset(
    {Action.FIT, Action.HEAD, Action.SCORE, Action.SCORE_VALIDATION, Action.LIST_MEMBERS}
)
# Likewise, unless its policy lets its own scores leave.
OWN_SCORES = frozenset({Action.OWN_FIGURES})
TRAINING = frozenset({Action.TRAIN, Action.STEP, Action.UPDATE})


class Fault(IntEnum):
    """A site reports only a code: an exception's text can hold patient data. Flower's are below 100."""

    UNEXPECTED = 100
    OUT_OF_MEMORY = 101
    STATE_LOST = 102
    DIVERGED = 103
    NOT_APPROVED = 110
    ANSWER_CHANGED = 111


FAULT_CAUSES = {
    Fault.UNEXPECTED: "hit an unexpected error, which its own log describes",
    Fault.OUT_OF_MEMORY: "ran out of memory. Lower the model's batch_size or --jobs",
    Fault.STATE_LOST: "no longer has what it kept from the previous period. Restore it, or start a new run",
    Fault.NOT_APPROVED: "refused a request that is not part of the study that it approved",
    Fault.DIVERGED: "computed NaN or huge values. Lower the model's learning_rate",
    Fault.ANSWER_CHANGED: "would expose its part by answering a sum twice, differently. Start a new run",
}


class SiteFault(Exception):
    def __init__(self, fault: Fault) -> None:
        super().__init__(FAULT_CAUSES[fault])
        self.fault = fault


class Task(Arm):
    """Complete in itself: any process that holds the site's data and stored state can answer it."""

    arm: str
    seed: int
    min_cell: int = Field(ge=1)
    periods: tuple[str, ...]
    stage: int = Field(default=0, ge=0)  # all periods are one stage when they arrive at once
    round: int = Field(default=0, ge=0)
    samples: int = Field(default=0, ge=0)  # that all sites together train on in this period
    among: tuple[str, ...] = ()  # for a sum, the sites that are asked
    quorum: bool = False  # the sum may go on without some of them

    def at(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    @property
    def period(self) -> str:
        return ALL if self.memory is None else self.periods[self.stage]

    @property
    def arrived(self) -> tuple[str, ...]:
        return self.periods if self.memory is None else self.periods[: self.stage + 1]


@dataclass(frozen=True)
class Form:
    """An array's type and shape, with None for a length that may vary."""

    dtype: np.dtype[np.generic] | type[np.generic]
    shape: tuple[int | None, ...]

    def fits(self, array: Array) -> bool:
        lengths = zip(array.shape, self.shape, strict=False)
        fitting = all(wanted in (found, None) for found, wanted in lengths)
        return fitting and array.ndim == len(self.shape) and array.dtype == self.dtype


def forms_of(arrays: Arrays) -> dict[str, Form]:
    return {name: Form(array.dtype, array.shape) for name, array in arrays.items()}


@dataclass(frozen=True)
class Query:
    """A request to the sites, with the arrays that each reply must hold."""

    action: Action
    task: Task
    arrays: Arrays = field(default_factory=dict)
    reply: Mapping[str, Form] = field(default_factory=dict)

    @property
    def packet(self) -> "Packet":
        return Packet(self.task.model_dump(mode="json"), self.arrays)

    @property
    def occasion(self) -> str:
        return f"{self.action.name.lower()}, period {self.task.period}, round {self.task.round + 1}"


@dataclass(frozen=True)
class Answer:
    """What a site has worked out. `Release` decides what of it leaves."""

    fields: dict[str, Any] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)
    means: dict[str, float] = field(default_factory=dict)  # further fields, each a mean over `patients`
    patients: int | None = None  # whom the means, or the arrays of a sum, are about

    def covers(self, min_cell: int) -> bool:
        return self.patients is None or self.patients >= min_cell


class Attendance(Settings):
    samples: int = Field(ge=0)  # that the site would train on; 0 if it sits the period out
    new_samples: int = Field(ge=0)
    periods: tuple[int, ...]  # in which those joined
    min_cell: int


class HomeLog(Settings):
    """What the coordinator learns of a model that a hospital trained for itself."""

    has_model: bool
    stages: tuple[dict[str, Any], ...]


class Consolidation(Settings):
    generator_updated: bool | None = None
    earlier_nll: float | None = None
    candidate_nll: float | None = None


class Scores(Settings):
    sites: tuple[str, ...]  # several only for the pooled site of a centralized arm


@dataclass(frozen=True)
class Packet:
    """The content of a message or of a checkpoint."""

    fields: dict[str, Any] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        return pack_arrays(self.arrays | {"": np.frombuffer(json.dumps(self.fields).encode(), np.uint8)})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Packet":
        arrays = unpack_arrays(content)
        return cls(json.loads(arrays.pop("").tobytes()), arrays)
