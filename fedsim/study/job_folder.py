"""Where the files of one (arm, seed) job lie in an output folder."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

JOB_FORMAT_VERSION = 1
SHARED_WORK = "work"  # checkpoints that several jobs use, removed when the run ends
REPORT_FILE = "report.html"
MEMBERS_FILE = "members.json"  # of a deployment, which writes it before the run begins
# In a deployment's scores, the period and the subgroup of stays whose own has too few patients.
MERGED_PERIODS, WITHHELD = "(merged)", "(withheld)"
_LONGEST_NAME = 255  # bytes, in the usual file systems


def folder_name(site: str) -> str:
    """A site's name as one safe path component."""
    name = quote(site, safe=" ")
    name = f"%2E{name[1:]}" if name.startswith(".") else name
    if len(name) <= _LONGEST_NAME:
        return name
    # No quoted name holds a plus sign.
    readable = re.sub(r"[^\w ]", "_", site)
    return f"{readable:.40}+{hashlib.sha256(site.encode()).hexdigest()[:16]}"


@dataclass(frozen=True)
class JobFolder:
    root: Path

    @classmethod
    def of(cls, out: Path, arm: str, seed: int) -> "JobFolder":
        return cls(out / "arms" / arm / f"seed-{seed}")

    def model(self, site: str | None = None) -> Path:
        """`site` names a hospital of a local arm."""
        return self.root / "model" / folder_name(site) if site else self.root / "model"

    @property
    def scores(self) -> Path:
        return self.root / "scores.parquet"

    @property
    def validation(self) -> Path:
        return self.root / "validation.parquet"

    @property
    def owed_scores(self) -> Path:
        """In a deployment, the models that some hospital has yet to score."""
        return self.root / "owed"

    @property
    def explanation(self) -> Path:
        return self.root / "explanation.json"

    @property
    def log(self) -> Path:
        """The last file that the server writes, so it marks the training as finished."""
        return self.root / "job.json"

    @property
    def predictions(self) -> Path:
        return self.root / "predictions.parquet"

    @property
    def errors(self) -> Path:
        return self.root / "error.log"

    @property
    def work(self) -> Path:
        """Checkpoints, removed when the job ends."""
        return self.root / "work"

    @property
    def progress(self) -> Path:
        return self.work / "progress"
