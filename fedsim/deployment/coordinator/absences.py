"""Which site missed which request under a quorum. It is on disk, so that it outlives a restart."""

import hashlib
from pathlib import Path

from fedsim.core.settings import Settings
from fedsim.core.storage import read_json, write_file, write_json
from fedsim.deployment.files import restore, store
from fedsim.protocol.messages import Action, Packet, Task
from fedsim.server.job import Job
from fedsim.study.job_folder import JOB_FORMAT_VERSION, JobFolder, folder_name

MISSED_FILE = "missed.json"


class Missed(Settings):
    site: str
    arm: str
    seed: int
    period: str
    round: int | None  # of training, from 1
    request: str
    digest: str  # tells apart two requests of one kind, such as a period's validations


class _Stored(Settings):
    missed: tuple[Missed, ...]


class Absences:
    def __init__(self, out: Path) -> None:
        self._out, self._path = out, out / MISSED_FILE
        self.missed = dict.fromkeys(restore(self._path, _Stored).missed if self._path.exists() else ())

    def note(self, action: Action, request: Packet, asked: list[str], excused: list[str]) -> None:
        """A request that is repeated after a restart replaces what was noted of it."""
        task, before = Task.model_validate(request.fields), list(self.missed)
        content = request.to_bytes()
        digest = hashlib.sha256(content).hexdigest()[:12]
        for site in asked:
            entry = Missed(
                site=site,
                arm=task.arm,
                seed=task.seed,
                period=task.period,
                round=task.round + 1 if action is Action.TRAIN else None,
                request=action.name.lower(),
                digest=digest,
            )
            if site not in excused:
                self.missed.pop(entry, None)
                continue
            self.missed[entry] = None
            if action is Action.CONSOLIDATE:
                folder = _owed_folder(JobFolder.of(self._out, task.arm, task.seed), site)
                write_file(folder / f"{task.stage:06}.safetensors", content)
        if list(self.missed) != before:
            store(self._path, _Stored(missed=tuple(self.missed)))

    def annotate(self, job: Job) -> None:
        """Adds the misses to a finished job's log, where an absent site would pass for one too small."""
        missed = [each for each in self.missed if (each.arm, each.seed) == (job.name, job.seed)]
        if not missed or not job.folder.log.exists():
            return
        log = read_json(job.folder.log, JOB_FORMAT_VERSION)
        for stage in log["stages"]:
            here = [each for each in missed if each.period == stage["period"]]
            stage["missed"] = [each.model_dump(include={"site", "round", "request"}) for each in here]
            unheard = {each.site for each in here if each.request == Action.DESCRIBE.name.lower()}
            if "sat_out" in stage:
                stage["sat_out"] = [site for site in stage["sat_out"] if site not in unheard]
        write_json(job.folder.log, log)


def owed_consolidations(job: JobFolder, site: str) -> list[Path]:
    """Each period builds on what a site kept from the last, so a site that returns makes these up first."""
    return sorted(_owed_folder(job, site).glob("*.safetensors"))


def _owed_folder(job: JobFolder, site: str) -> Path:
    return job.work / "owed" / folder_name(site)
