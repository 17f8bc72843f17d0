"""A progress bar per arm, fed by the files that the jobs write wherever they run."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from fedsim.study.job_folder import JobFolder

_SECONDS_BETWEEN_LOOKS = 0.3


def _share_done(job: JobFolder) -> float:
    try:
        return float(job.progress.read_bytes())
    except FileNotFoundError:
        return float(job.log.exists())


@contextmanager
def showing_progress(console: Console, jobs: Mapping[str, Sequence[JobFolder]]) -> Iterator[None]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bars = Progress(*columns, console=console, auto_refresh=False)
    tasks = {arm: bars.add_task(arm, total=len(folders)) for arm, folders in jobs.items()}
    finished = threading.Event()

    def look() -> None:
        for task in bars.tasks:
            done = sum(map(_share_done, jobs[task.description]))
            # Early stopping moves the goal, and a bar should not run backwards.
            bars.update(tasks[task.description], completed=max(done, task.completed))
        bars.refresh()

    def keep_looking() -> None:
        while not finished.wait(_SECONDS_BETWEEN_LOOKS):
            look()

    watcher = threading.Thread(target=keep_looking, daemon=True)
    with bars:
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()
            look()
