"""Runs jobs as Ray tasks. Import this only inside `ray_runtime`."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ray

from fedsim.server.job import Job
from fedsim.storage import write_file

Files = dict[str, bytes]


def _simulate_here(job: str, cohort_folder: Path, device: str) -> tuple[str | None, Files]:
    """On this machine, in the output folder itself: a worker that dies resumes from its last round."""
    from fedsim.simulation.worker import simulate

    return simulate(Job.model_validate_json(job), cohort_folder, device), {}


def _simulate_elsewhere(job: str, cohort_files: Files, device: str) -> tuple[str | None, Files]:
    """On a node that shares no disk with this one: the job's files come back as its result."""
    from fedsim.simulation.worker import simulate

    with tempfile.TemporaryDirectory(prefix="fedsim-") as scratch:
        _write_files(Path(scratch, "cohort"), cohort_files)
        moved = Job.model_validate_json(job).model_copy(update={"out": Path(scratch)})
        failure = simulate(moved, Path(scratch, "cohort"), device)
        return failure, _read_files(moved.folder.root)


def _read_files(folder: Path) -> Files:
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


def _write_files(folder: Path, files: Files) -> None:
    for name, content in files.items():
        write_file(folder / name, content)


def cluster_gpus() -> float:
    return float(ray.cluster_resources().get("GPU", 0))


def run_on_ray(
    jobs: Sequence[Job], cohort_folder: Path, device: str, at_a_time: int | None, embedded: bool
) -> Iterator[tuple[Job, str | None]]:
    """Yields each job as it ends, with why it failed or None."""
    at_a_time = min(len(jobs), at_a_time or max(1, int(ray.cluster_resources().get("CPU", 1))))
    # Jobs share the GPUs evenly. Ray counts in ten-thousandths.
    gpu_share = 10_000 // -(-at_a_time // cluster_gpus()) / 10_000 if device == "cuda" else 0
    task: Any = ray.remote(_simulate_here if embedded else _simulate_elsewhere)
    task = task.options(num_cpus=1, num_gpus=gpu_share, max_retries=2)
    cohort = cohort_folder if embedded else ray.put(_read_files(cohort_folder))
    waiting = list(jobs)
    running: dict[Any, Job] = {}
    while waiting or running:
        while waiting and len(running) < at_a_time:
            job = waiting.pop(0)
            running[task.remote(job.model_dump_json(), cohort, device)] = job
        (ended,), _ = ray.wait(list(running))
        job = running.pop(ended)
        try:
            failure, files = ray.get(ended)
        except ray.exceptions.RayError as error:
            cause = (
                str(error).strip().splitlines()[-1 if isinstance(error, ray.exceptions.RayTaskError) else 0]
            )
            failure, files = f"its Ray worker failed: {cause}", {}
        _write_files(job.folder.root, files)
        yield job, failure
