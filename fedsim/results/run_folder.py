"""Claiming an output folder: a new or empty one, or one that holds this very run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedsim.core.errors import FedsimError
from fedsim.core.storage import PARTIAL_SUFFIX, read_json
from fedsim.study.job_folder import JOB_FORMAT_VERSION, MEMBERS_FILE, JobFolder
from fedsim.study.record import RECORD_FILE, RunRecord

_LOCK_FILE = ".lock"


def read_log(folder: Path, arm: str, seed: int) -> dict[str, Any]:
    return read_json(JobFolder.of(folder, arm, seed).log, JOB_FORMAT_VERSION)


@contextmanager
def claimed(folder: Path, record: RunRecord) -> Iterator[None]:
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
        # A finished run stays so until there is something to train, however this command ends.
        if not ((folder / RECORD_FILE).exists() and RunRecord.read(folder).status == "finished"):
            record.write(folder)
        yield
    finally:
        lock.release()


def _refuse_other_content(folder: Path, record: RunRecord) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise FedsimError(f"{folder} is a file. Give --out a new or empty folder.")
    if (folder / RECORD_FILE).exists():
        stored, wanted = RunRecord.read(folder).identity(), record.identity()
        if differing := [part for part in wanted if stored[part] != wanted[part]]:
            raise FedsimError(
                f"{folder} holds a run with other {', '.join(differing)}. Choose another --out."
            )
    elif any(
        path.name not in (_LOCK_FILE, MEMBERS_FILE) and path.suffix != PARTIAL_SUFFIX
        for path in folder.iterdir()
    ):
        raise FedsimError(
            f"{folder} holds files that are not a fedsim run. Give --out a new or empty folder."
        )
