"""What a hospital keeps of one study. The study cannot go on without it, or with an older copy."""

import os
from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedsim.core.errors import FedsimError
from fedsim.core.settings import Settings
from fedsim.core.storage import new_folder, open_private
from fedsim.deployment.files import restore, store
from fedsim.deployment.kits.credentials import read_masking_key, write_key
from fedsim.protocol.handshake import MaskingKey, Proposal

APPROVALS_FILE, PROPOSAL_FILE = "approvals.json", "proposal.json"
_KEY_FILE, _TERMS_FILE, _REPLIES_FILE = "masking.key", "terms.json", "replies.tally"
_NEW_STUDY = "ask the coordinator to start a new study, with another --out."


class Terms(Settings):
    """What must not change within a study, since its rounds would no longer fit together."""

    data: str  # a digest, which never leaves: it could be tested against guesses
    min_cell: int


class Approval(Settings):
    time: datetime
    fingerprint: str
    how: str
    scenario: str
    keys: dict[str, str]
    account: tuple[str, ...]  # as it was shown


class _Approvals(Settings):
    approvals: tuple[Approval, ...]


def read_approvals(folder: Path) -> tuple[Approval, ...]:
    path = folder / APPROVALS_FILE
    return restore(path, _Approvals).approvals if path.exists() else ()


def study_path(out: Path, study: str) -> Path:
    return out / f"study-{study}"


class StudyFolder:
    def __init__(self, out: Path, study: str) -> None:
        self.path, self._study = study_path(out, study), study
        self.key_file = self.path / _KEY_FILE
        if not self.path.exists():
            with new_folder(self.path) as folder:
                write_key(folder / _KEY_FILE, X25519PrivateKey.generate())
        if not self.key_file.exists():
            raise FedsimError(f"{self.path} has lost its {_KEY_FILE}. Restore it, or {_NEW_STUDY}")
        self.masking_key = read_masking_key(self.key_file)

    @property
    def public_key(self) -> MaskingKey:
        return MaskingKey(study=self._study, key=self.masking_key.public_key().public_bytes_raw().hex())

    @property
    def replies(self) -> int:
        tally = self.path / _REPLIES_FILE
        return tally.stat().st_size if tally.exists() else 0

    def count_reply(self) -> None:
        """On the disk before the reply leaves, so that a power cut does not look like an older copy."""
        with open_private(self.path / _REPLIES_FILE) as tally:
            tally.write(".")
            tally.flush()
            os.fsync(tally.fileno())

    def fix_terms(self, terms: Terms) -> None:
        if not (self.path / _TERMS_FILE).exists():
            store(self.path / _TERMS_FILE, terms)

    def require_terms(self, terms: Terms) -> None:
        path = self.path / _TERMS_FILE
        if not path.exists() and not self.replies:
            return
        if not path.exists():
            raise FedsimError(f"{self.path} has lost its {_TERMS_FILE}. Restore it, or {_NEW_STUDY}")
        if (began := restore(path, Terms)) != terms:
            change = "other data" if began.data != terms.data else f"min_cell {began.min_cell}"
            raise FedsimError(
                f"This site began the study with {change} ({path}). Go back to that, or {_NEW_STUDY}"
            )

    def require_roster(self, proposal: Proposal) -> None:
        """Two totals over different sets of hospitals would give away the difference."""
        if self.replies and not any(each.keys == proposal.keys for each in read_approvals(self.path)[-1:]):
            raise FedsimError(
                f"The study's hospitals or their keys are not those that this site has answered with "
                f"({self.path / APPROVALS_FILE}). Tell the other hospitals, and {_NEW_STUDY}"
            )

    def has_approved(self, proposal: Proposal) -> bool:
        return any(each.fingerprint == proposal.fingerprint for each in read_approvals(self.path)[-1:])

    def remember_approval(self, proposal: Proposal, how: str, account: list[str]) -> None:
        approval = Approval(
            time=datetime.now(UTC).replace(microsecond=0),
            fingerprint=proposal.fingerprint,
            how=how,
            scenario=proposal.scenario,
            keys=proposal.keys,
            account=tuple(account),
        )
        store(self.path / APPROVALS_FILE, _Approvals(approvals=(*read_approvals(self.path), approval)))
