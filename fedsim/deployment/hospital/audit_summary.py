"""`fedsim audit`: what the audit log holds, for a reader who is no programmer."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedsim.clients.audit import AUDIT_FILE
from fedsim.core.errors import FedsimError
from fedsim.deployment.hospital.study_folder import read_approvals, study_path
from fedsim.protocol.handshake import printable
from fedsim.protocol.messages import SIMULATION_ONLY
from fedsim.protocol.sums import SUMMAND

_ERROR = "error"
# By the kind of message. One that is not listed is shown under its own name.
_MEANINGS = {
    "key": "This hospital's public masking key, which says nothing about patients",
    "introduction": "The names of the features and periods, the data's source, and software versions",
    "query.describe": "The number of training samples, and the periods in which they arrived",
    "query.count": "How often each feature was measured",
    "query.scale": "Sums over patients, for scaling each feature",
    "query.start": "The number of outcomes, and sums over patients that a model starts from",
    "query.cluster": "Sums and counts over groups of similar patients",
    "train.round": "Model weights after a round of training",
    "train.step": "The gradient of the loss, for one step of training",
    "train.solve": "The loss of a logistic regression and its gradient, summed over patients",
    "query.unmask": "Keys that open the total of the hospitals that answered, and no single part",
    "train.home": "How long a model of this hospital alone trained. The model stayed here",
    "train.update": "This hospital's own weights without a mask, for a median or a trimmed mean",
    "train.fit": "The answer to fitting a model at this hospital alone",
    "train.consolidate": "Whether this hospital updated what it keeps between periods",
    "evaluate.validation": "How well a model fits the validation patients",
    "evaluate.calibration": "Sums over validation patients, for calibrating the risks",
    "evaluate.ranks": "Sums over validation patients, for choosing the alert threshold",
    "evaluate.test": "Counts of test patients by risk and outcome",
    "evaluate.explanation": "Sums over test patients of what the model attended to",
    "evaluate.members": "Counts of test patients and outcomes by prototype",
    "query.roll_call": "This hospital's band of size, and whether its own scores may leave",
    "evaluate.pooled": "Sums over test patients, for the pooled scores",
    "evaluate.own": "This hospital's own finished scores",
    "query.deliver": "A receipt for a finished model",
    "query.dismiss": "A receipt for the end of the study",
    _ERROR: "An error code in place of an answer, with no text",
}


@dataclass
class _Tally:
    messages: int = 0
    size: int = 0
    largest: int = 0
    parts: set[str] = field(default_factory=set)


@dataclass
class _Study:
    first: str = ""
    last: str = ""
    arms: set[str] = field(default_factory=set)
    kinds: dict[str, _Tally] = field(default_factory=lambda: defaultdict(_Tally))

    def add(self, entry: dict[str, Any]) -> None:
        time, size = entry["time"], int(entry["bytes"])
        tally = self.kinds[_ERROR if "error_code" in entry else entry["kind"]]
        self.first, self.last = self.first or time, time
        self.arms |= {str(entry["arm"])} if "arm" in entry and "error_code" not in entry else set()
        tally.messages, tally.size, tally.largest = (
            tally.messages + 1,
            tally.size + size,
            max(tally.largest, size),
        )
        tally.parts |= {name.split("/")[0] for name in [*entry.get("fields", ()), *entry.get("arrays", ())]}


def summarise(out: Path) -> Iterator[str]:
    path = out / AUDIT_FILE
    if not path.is_file():
        raise FedsimError(f"{path} does not exist, so nothing was sent from {out}. Check --out.")
    studies: dict[str, _Study] = defaultdict(_Study)
    unreadable = []
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                entry = json.loads(line)
                studies[entry["study"]].add(entry)
            except (ValueError, KeyError, TypeError):
                unreadable.append(number)
    yield f"All that this hospital has sent, from {path}"
    for name, study in studies.items():
        yield ""
        yield from map(printable, _study_in_words(out, name, study))
    if unreadable:
        raise FedsimError(
            f"{path}: {len(unreadable):,} of its lines cannot be read, first line {unreadable[0]:,}, and are "
            "not counted above. A crash can cut a line short; otherwise restore the log from a copy."
        )


def _study_in_words(out: Path, name: str, study: _Study) -> Iterator[str]:
    yield f"Study {name}, from {study.first} to {study.last}"
    approvals = read_approvals(study_path(out, name))
    if not approvals:
        yield "  No approval is on record."
    for approval in approvals:
        yield f"  Approved {approval.how} at {approval.time.isoformat()}, as follows:"
        yield from (f"    {line}" for line in approval.account)
    if study.arms:
        yield f"  Answered for the arms {', '.join(sorted(study.arms))}."
    yield f"  {'Messages':>8}  {'Bytes':>13}  {'Largest':>11}  What was sent"
    for kind, tally in study.kinds.items():
        parts = f" ({', '.join(sorted(tally.parts))})" if tally.parts else ""
        if SUMMAND in tally.parts:
            parts = ", masked so that only the hospitals' total can be read"
        meaning = _MEANINGS.get(kind, f"A reply to {kind}")
        if kind in SIMULATION_ONLY and not tally.parts:
            meaning = f"A receipt for {kind}, whose result stayed here"
        first, *more = textwrap.wrap(f"{meaning}{parts}", 70)
        yield f"  {tally.messages:>8,}  {tally.size:>13,}  {tally.largest:>11,}  {first}"
        yield from (" " * 40 + line for line in more)
