"""What a site keeps between messages. It never leaves the site.

A period or round reads only what earlier ones wrote, so answering a message twice changes nothing.
"""

from pathlib import Path

from safetensors import SafetensorError

from fedsim.core.arrays import Arrays
from fedsim.core.storage import read_arrays, write_arrays
from fedsim.protocol.messages import Fault, SiteFault, Task
from fedsim.study.job_folder import folder_name


class Store:
    def __init__(self, folder: Path) -> None:
        self._root = folder
        self.home = folder / "home"  # laid out as a run's output folder

    def folder(self, task: Task) -> Path:
        return self._job(task.arm, task.seed)

    def final_head(self, arm: str, seed: int) -> Path:
        return self._job(arm, seed) / "head.safetensors"

    def _job(self, arm: str, seed: int) -> Path:
        return self._root / folder_name(arm) / f"seed-{seed}"

    def keep_period(self, task: Task, state: Arrays) -> None:
        write_arrays(self.folder(task) / f"after-period-{task.stage}.safetensors", state)

    def last_period(self, task: Task) -> Arrays:
        if task.stage == 0 or task.memory is None or not task.memory.keeps_state:
            return {}
        try:
            return read_arrays(self.folder(task) / f"after-period-{task.stage - 1}.safetensors")
        except (FileNotFoundError, SafetensorError):
            raise SiteFault(Fault.STATE_LOST) from None

    def keep_round(self, task: Task, kind: str, state: Arrays) -> None:
        write_arrays(self.folder(task) / kind / f"{task.stage}-{task.round}.safetensors", state)

    def rounds(self, task: Task, kind: str, before: int) -> list[tuple[int, Path]]:
        """The stage and file of all that was kept before that round of the task's stage, in order."""
        paths = (self.folder(task) / kind).glob("*.safetensors")
        named = sorted((tuple(map(int, path.stem.split("-"))), path) for path in paths)
        return [(when[0], path) for when, path in named if when < (task.stage, before)]
