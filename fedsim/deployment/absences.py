"""Which site missed which request under a quorum. It is on disk, so that it outlives a restart."""

from pathlib import Path

from fedsim.deployment.files import restore, store
from fedsim.layout import JobFolder, folder_name
from fedsim.models.settings import Settings
from fedsim.protocol.messages import Action, Packet, Task
from fedsim.storage import write_file

MISSED_FILE = "missed.json"


class Missed(Settings):
    site: str
    arm: str
    seed: int
    period: str
    round: int | None  # from 1; None for a request that opens or closes a period
    request: str


class _Stored(Settings):
    missed: tuple[Missed, ...]


class Absences:
    def __init__(self, out: Path) -> None:
        self._out, self._path = out, out / MISSED_FILE
        self.missed = dict.fromkeys(restore(self._path, _Stored).missed if self._path.exists() else ())

    def note(self, action: Action, request: Packet, asked: list[str], excused: list[str]) -> None:
        """A request that is repeated after a restart replaces what was noted of it."""
        task, before = Task.model_validate(request.fields), list(self.missed)
        in_round = action is Action.TRAIN or (action is Action.VALIDATE and task.round > 0)
        for site in asked:
            entry = Missed(
                site=site,
                arm=task.arm,
                seed=task.seed,
                period=task.period,
                round=task.round + 1 if in_round else None,
                request=action.name.lower(),
            )
            if site not in excused:
                self.missed.pop(entry, None)
                continue
            self.missed[entry] = None
            if action is Action.CONSOLIDATE:
                folder = _owed_folder(JobFolder.of(self._out, task.arm, task.seed), site)
                write_file(folder / f"{task.stage:06}.safetensors", request.to_bytes())
        if list(self.missed) != before:
            store(self._path, _Stored(missed=tuple(self.missed)))


def owed_consolidations(job: JobFolder, site: str) -> list[Path]:
    """Each period builds on what a site kept from the last, so a site that returns makes these up first."""
    return sorted(_owed_folder(job, site).glob("*.safetensors"))


def _owed_folder(job: JobFolder, site: str) -> Path:
    return job.work / "owed" / folder_name(site)
