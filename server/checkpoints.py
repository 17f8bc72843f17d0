"""A federation's progress on disk. Any round can be repeated from its checkpoint, with the same result."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from fedsim.core.arrays import Arrays, under_prefix, with_prefix
from fedsim.core.storage import is_damaged, write_file
from fedsim.protocol.messages import Packet


@dataclass
class RoundState:
    """Within a period, after `rounds` rounds."""

    samples: dict[str, int]  # of the sites that take part
    sat_out: list[str]
    untrained: bool
    current: Arrays
    averaged: Arrays = field(default_factory=dict)
    best: Arrays = field(default_factory=dict)
    strategy: Arrays = field(default_factory=dict)
    control: Arrays = field(default_factory=dict)  # SCAFFOLD's
    rounds: int = 0
    best_round: int = 0
    rejected: list[str] = field(default_factory=list)  # replies that a robust strategy went on without
    validation_losses: list[float] = field(default_factory=list)
    cost: dict[str, Any] = field(default_factory=dict)  # of the period so far

    @property
    def kept_round(self) -> int:
        return self.best_round or self.rounds


@dataclass
class StageResult:
    """After a period."""

    weights: Arrays  # empty while no site has had enough patients
    scores: Arrays  # per site: rows of period, bin, negatives, positives
    log: dict[str, Any]


State = TypeVar("State", RoundState, StageResult)


class Checkpoints:
    def __init__(self, folder: Path, first_period: Path | None = None) -> None:
        """`first_period` is a file for that period's last round, shared with arms that train the same."""
        self._folder, self._first_period = folder, first_period

    def _path(self, kind: type[State], stage: int) -> Path:
        return self._folder / f"{kind.__name__}-{stage}.safetensors"

    def save(self, stage: int, state: State) -> None:
        write_file(self._path(type(state), stage), _pack(state))
        if isinstance(state, StageResult):
            self._path(RoundState, stage).unlink(missing_ok=True)

    def share(self, stage: int, finished: RoundState) -> None:
        if stage == 0 and self._first_period is not None:
            write_file(self._first_period, _pack(finished))

    def load(self, kind: type[State], stage: int) -> State | None:
        shared = self._first_period if (kind, stage) == (RoundState, 0) else None
        paths = (path for path in (shared, self._path(kind, stage)) if path is not None and path.exists())
        path = next((path for path in paths if not is_damaged(path)), None)
        if path is None:
            return None
        packet = Packet.from_bytes(path.read_bytes())
        arrays = {
            part.name: under_prefix(part.name, packet.arrays) for part in fields(kind) if part.type == Arrays
        }
        packet.fields.update(arrays)
        return kind(**packet.fields)


def _pack(state: RoundState | StageResult) -> bytes:
    packet = Packet()
    for part in fields(state):
        if part.type == Arrays:
            packet.arrays.update(with_prefix(part.name, getattr(state, part.name)))
        else:
            packet.fields[part.name] = getattr(state, part.name)
    return packet.to_bytes()
