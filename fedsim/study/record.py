"""run.json: what a run was, as its output folder remembers it.

Settings are kept as they were written, not rebuilt. So a record opens without importing anybody's model,
and after a later release has changed what a setting means.
"""

import hashlib
import json
import platform
from importlib import resources
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedsim.core.errors import FedsimError
from fedsim.core.schema import Schema
from fedsim.core.settings import find_spelling
from fedsim.core.storage import read_json, write_json
from fedsim.data.cohort import Description, Provenance
from fedsim.study.arm import Arrival, Scope
from fedsim.study.outline import MARGIN, Options
from fedsim.study.scenario import Scenario

FORMAT_VERSION = 2  # 1 had no margin, and its tables no scores within sites
RECORD_FILE = "run.json"
_LIBRARIES = ("fedsim", "torch", "numpy", "lightgbm", "scikit-learn", "duckdb", "flwr", "ray")


class Stored(BaseModel):
    """Keys that nothing here reads are kept, compared and written back."""

    model_config = ConfigDict(extra="allow", defer_build=True)


class StoredChoice(Stored):
    """A model, a memory or a strategy."""

    name: str

    def option(self, key: str) -> Any:
        return (self.model_extra or {}).get(key)


class StoredArm(Stored):
    model: StoredChoice
    scope: Scope
    arrival: Arrival
    memory: StoredChoice | None
    strategy: StoredChoice
    training: Options


class StoredScenario(Stored):
    name: str
    description: str
    seeds: tuple[int, ...]
    min_cell: int
    margin: float = MARGIN
    data: Options
    deployment: Options
    arms: dict[str, StoredArm]
    sweeps: dict[str, dict[str, Options]]
    arm_data: dict[str, Options]

    @classmethod
    def of(cls, scenario: Scenario) -> Self:
        return cls.model_validate(scenario.model_dump(mode="json"))

    def data_of(self, arm: str) -> Options:
        return self.arm_data.get(arm, self.data)

    def holds_out(self, arm: str, site: str) -> bool:
        return find_spelling(site, self.data_of(arm).get("sites", {}).get("held_out", ())) is not None

    def rivals(self, arm: str) -> list[str]:
        """The variants that an arm competes with, itself included. Other data is another contest."""
        variants = next((variants for variants in self.sweeps.values() if arm in variants), [arm])
        return [variant for variant in variants if self.data_of(variant) == self.data_of(arm)]


class StoredCohort(Stored):
    features: Schema
    sites: tuple[str, ...]
    periods: tuple[str, ...]
    funnel: tuple[tuple[str, int], ...]
    dropped: dict[str, int]


class Invocation(Stored):
    """The command, as it was given."""

    scenario: str
    data: str | None
    arms: list[str]
    overrides: Options


class DeploymentNotes(Stored):
    study: str
    sites: dict[str, Options]  # the terms on which each has joined
    served: list[str]  # the sites that have their models
    skipped_arms: list[str] = Field(default=[])
    fingerprints: list[str] = Field(default=[])  # of each proposal that it has run under
    left_out: list[str] = Field(default=[])  # enrolled sites that a quorum began without
    missed: dict[str, int] = Field(default={})  # requests, by site


class RunRecord(Stored):
    format_version: int
    status: Literal["running", "finished", "failed"]
    scenario: StoredScenario
    provenance: Provenance
    data_fingerprint: str
    cohort: StoredCohort
    device: str
    training_code: str
    versions: dict[str, str]
    invocation: Invocation
    deployment: DeploymentNotes | None = None
    failed_arms: dict[str, str] = Field(default={})  # and why

    @classmethod
    def begin(cls, scenario: Scenario, cohort: Description, device: str, invocation: Options) -> Self:
        return cls(
            format_version=FORMAT_VERSION,
            status="running",
            scenario=StoredScenario.of(scenario),
            provenance=cohort.provenance,
            data_fingerprint=cohort.fingerprint,
            cohort=StoredCohort(**cohort.model_dump(exclude={"provenance", "fingerprint"})),
            device=device,
            training_code=_training_code(),
            versions={"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
            invocation=Invocation(**invocation),
        )

    def end(self, failed_arms: dict[str, str]) -> None:
        self.status, self.failed_arms = "failed" if failed_arms else "finished", failed_arms

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate(read_json(folder / RECORD_FILE, FORMAT_VERSION, oldest=1))
        except ValidationError as failure:
            place = ".".join(map(str, failure.errors()[0]["loc"]))
            raise FedsimError(
                f"{folder / RECORD_FILE} is damaged at {place}. Restore it, or use another folder."
            ) from None

    def write(self, folder: Path) -> None:
        write_json(folder / RECORD_FILE, self.model_dump(mode="json", exclude_unset=True))

    @property
    def description(self) -> Description:
        return Description(**dict(self.cohort), provenance=self.provenance, fingerprint=self.data_fingerprint)

    def identity(self) -> dict[str, Any]:
        """What decides the results. The data's place does not, so a run resumes after its data moved."""
        scenario, provenance = self.scenario, self.provenance
        return {
            "data": (self.data_fingerprint, self.cohort.periods, self.cohort.features),
            "provenance": (provenance.data, provenance.sites, provenance.periods),
            "seeds": scenario.seeds,
            "min_cell": scenario.min_cell,
            "arms": scenario.arms,
            "sweeps": scenario.sweeps,
            "device": self.device,
            "fedsim or torch version": (self.training_code, self.versions["torch"]),
        }

    def default_folder(self) -> Path:
        """The same command finds the same folder, and another study gets its own."""
        identity = json.dumps(self.identity(), sort_keys=True, default=BaseModel.model_dump)
        return Path("runs") / f"{self.scenario.name}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


def _training_code() -> str:
    """A digest, since an install from git can change without a new version number."""
    folders = [Path(str(resources.files(f"fedsim.{name}"))) for name in ("models", "clients", "server")]
    files = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
