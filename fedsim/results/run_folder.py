"""Claiming an output folder: a new or empty one, or one that holds this very run."""

import hashlib
import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedsim.core.errors import FedsimError
from fedsim.core.storage import PARTIAL_SUFFIX, read_json, write_json
from fedsim.data.cohort import Description
from fedsim.study.job_folder import JOB_FORMAT_VERSION, JobFolder
from fedsim.study.scenario import Scenario

FORMAT_VERSION = 1
RECORD_FILE, _LOCK_FILE = "run.json", ".lock"
_LIBRARIES = ("fedsim", "torch", "numpy", "lightgbm", "scikit-learn", "duckdb", "flwr", "ray")

Record = dict[str, Any]


def run_record(scenario: Scenario, cohort: Description, device: str) -> Record:
    return {
        "format_version": FORMAT_VERSION,
        "status": "running",
        "scenario": scenario.model_dump(mode="json"),
        "provenance": cohort.provenance.model_dump(),
        "data_fingerprint": cohort.fingerprint,
        "cohort": cohort.model_dump(mode="json", exclude={"provenance", "fingerprint"}),
        "device": device,
        "training_code": _training_code(),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
    }


def _training_code() -> str:
    """A digest, since an install from git can change without a new version number."""
    folders = [Path(str(resources.files(f"fedsim.{name}"))) for name in ("models", "clients", "server")]
    files = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def _identity(record: Record) -> dict[str, Any]:
    """What decides the results. The data's place does not, so a run still resumes after its data moved."""
    scenario = record["scenario"]
    return {
        "data": [record["data_fingerprint"], record["cohort"]["periods"], record["cohort"]["features"]],
        "provenance": [record["provenance"][part] for part in ("data", "sites", "periods")],
        **{key: scenario[key] for key in ("seeds", "min_cell", "arms", "sweeps")},
        "device": record["device"],
        "fedsim or torch version": [record["training_code"], record["versions"]["torch"]],
    }


def default_folder(record: Record) -> Path:
    """The same command finds the same folder, and another study gets its own."""
    digest = hashlib.sha256(json.dumps(_identity(record), sort_keys=True).encode()).hexdigest()
    return Path("runs") / f"{record['scenario']['name']}-{digest[:8]}"


def read_record(folder: Path) -> Record:
    return read_json(folder / RECORD_FILE, FORMAT_VERSION)


def origin_text(record: Record) -> str:
    """What is real in a run, in a few words."""
    provenance = record["provenance"]
    made_up = "synthetic" in provenance["notes"].get("data", "")  # and not real data with injected changes
    parts = ["synthetic data" if made_up else f"{provenance['data']} data"]
    return "; ".join(
        parts + [f"{provenance[part]} {part}" for part in ("sites", "periods") if provenance[part]]
    )


def read_log(folder: Path, arm: str, seed: int) -> dict[str, Any]:
    return read_json(JobFolder.of(folder, arm, seed).log, JOB_FORMAT_VERSION)


def write_record(folder: Path, record: Record) -> None:
    write_json(folder / RECORD_FILE, record)


@contextmanager
def claimed(folder: Path, record: Record) -> Iterator[None]:
    _refuse_other_content(folder, record)
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK_FILE, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise FedsimError(
            f"{folder} is in use by a running fedsim. Wait for it, or choose another --out."
        ) from None
    try:
        _refuse_other_content(folder, record)  # another run may have ended since the first look
        write_record(folder, record)
        yield
    finally:
        lock.release()


def _refuse_other_content(folder: Path, record: Record) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise FedsimError(f"{folder} is a file. Give --out a new or empty folder.")
    if (folder / RECORD_FILE).exists():
        stored, wanted = _identity(read_record(folder)), _identity(record)
        if differing := [part for part in wanted if stored[part] != wanted[part]]:
            raise FedsimError(
                f"{folder} holds a run with other {', '.join(differing)}. Choose another --out."
            )
    elif any(path.name != _LOCK_FILE and path.suffix != PARTIAL_SUFFIX for path in folder.iterdir()):
        raise FedsimError(
            f"{folder} holds files that are not a fedsim run. Give --out a new or empty folder."
        )
