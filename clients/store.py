"""What a site keeps between messages. It never leaves the site."""

from pathlib import Path

from fedsim.core.arrays import Arrays
from fedsim.core.storage import read_arrays, write_arrays
from fedsim.protocol.messages import Fault, SiteFault, Task
from fedsim.study.job_folder import folder_name


class Store:
    """A period reads what the one before it wrote, so answering a message twice changes nothing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, task: Task, stage: int) -> Path:
        return (
            self._folder / folder_name(task.arm) / f"seed-{task.seed}" / f"after-period-{stage}.safetensors"
        )

    def before(self, task: Task) -> Arrays:
        if task.stage == 0 or task.memory is None or not task.memory.keeps_state:
            return {}
        try:
            return read_arrays(self._path(task, task.stage - 1))
        except FileNotFoundError:
            raise SiteFault(Fault.STATE_LOST) from None

    def keep(self, task: Task, state: Arrays) -> None:
        write_arrays(self._path(task, task.stage), state)
