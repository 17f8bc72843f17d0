"""A study's hospitals, and how the coordinator knows one again without learning anything of its data.

A hospital makes its masking key inside its work folder, next to the digest by which it checks its own data.
So another key means another folder, and fewer replies than were received mean an older copy of it.
"""

import threading
import time
from collections.abc import Sequence
from pathlib import Path

from fedsim.core.settings import Settings
from fedsim.deployment.files import restore, store
from fedsim.protocol.handshake import Offer, Proposal, PublicKey
from fedsim.study.job_folder import MEMBERS_FILE

_SECONDS_BETWEEN_SAVES = 1
_REMEDY = (
    "If it has a client running, leave that to its work. Otherwise give --out the work folder that it "
    "stopped with, or ask the coordinator to start a new study."
)


class _Stored(Settings):
    study: str
    keys: dict[str, PublicKey]
    replies: dict[str, int]


class Members:
    """It is on disk from the first key on, so that a restart changes no fingerprint."""

    def __init__(self, proposal: Proposal, sites: Sequence[str], out: Path, begun: bool = False) -> None:
        self.sites, self.begun = list(sites), begun
        self._path, self._saving, self._saved_at = out / MEMBERS_FILE, threading.Lock(), 0.0
        kept = _Stored(study=proposal.study, keys={}, replies={})
        if self._path.exists():
            kept = restore(self._path, _Stored)
        keys = {site: key for site, key in kept.keys.items() if site in sites}
        self.proposal = proposal.model_copy(update={"study": kept.study, "keys": keys})
        self._replies = dict.fromkeys(sites, 0) | kept.replies

    def awaited(self) -> list[str]:
        return [site for site in self.sites if site not in self.proposal.keys]

    def offer(self, site: str) -> Offer:
        return Offer(site=site, proposal=self.proposal, awaited=tuple(self.awaited()))

    def objection_to_key(self, site: str, key: str) -> str | None:
        if self.begun and self.proposal.keys.get(site, key) != key:
            return f"it began this study with another work folder, which holds its masking key. {_REMEDY}"
        return None

    def objection_to_replies(self, site: str, replies: int) -> str | None:
        if replies < self._replies[site]:
            return f"its work folder is an older copy, which lacks replies that it has sent. {_REMEDY}"
        return None

    def take_key(self, site: str, key: str) -> None:
        keys = dict(sorted((self.proposal.keys | {site: key}).items()))
        self.proposal = self.proposal.model_copy(update={"keys": keys})
        self.save()

    def note_replies(self, site: str, replies: int) -> None:
        self._replies[site] = max(self._replies[site], replies)
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        with self._saving:
            self._saved_at, proposal = time.monotonic(), self.proposal
            if proposal.keys:
                store(self._path, _Stored(study=proposal.study, keys=proposal.keys, replies=self._replies))
