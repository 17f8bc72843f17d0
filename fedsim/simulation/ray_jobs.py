"""Runs jobs as Ray tasks. Import this only inside `ray_runtime`."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ray

from fedsim.registry import allowing_import_paths
from fedsim.server.job import Job
from fedsim.simulation.assignment import Assignment
from fedsim.simulation.worker import simulate
from fedsim.storage import write_file

Files = dict[str, bytes]


def _simulate(text: str, import_folders: Sequence[Path], cohort: Files | None) -> tuple[str | None, Files]:
    """Given the cohort's files, works in a scratch folder and returns the job's: nodes share no disk."""
    with allowing_import_paths(*import_folders):
        assignment = Assignment.model_validate_json(text)
        if cohort is None:
            return simulate(assignment), {}
        with tempfile.TemporaryDirectory(prefix="fedsim-") as scratch:
            _write_files(Path(scratch, "cohort"), cohort)
            job = assignment.job.model_copy(update={"out": Path(scratch)})
            failure = simulate(assignment.model_copy(update={"job": job, "cohort": Path(scratch, "cohort")}))
            return failure, _read_files(job.folder.root)


def _read_files(folder: Path) -> Files:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def _write_files(folder: Path, files: Files) -> None:
    for name, content in files.items():
        write_file(folder / name, content)


def cluster_gpus() -> float:
    return float(ray.cluster_resources().get("GPU", 0))


def run_on_ray(
    assignments: Sequence[Assignment], import_folders: Sequence[Path], at_a_time: int | None, embedded: bool
) -> Iterator[tuple[Job, str | None]]:
    """Yields each job as it ends, with why it failed or None."""
    at_a_time = min(len(assignments), at_a_time or max(1, int(ray.cluster_resources().get("CPU", 1))))
    # Jobs share the GPUs evenly. Ray counts in ten-thousandths.
    gpu_share = 10_000 // -(-at_a_time // cluster_gpus()) / 10_000 if assignments[0].device == "cuda" else 0
    task: Any = ray.remote(_simulate)
    task = task.options(num_cpus=1, num_gpus=gpu_share, max_retries=2)
    folders = {assignment.cohort for assignment in assignments}
    cohorts = {folder: None if embedded else ray.put(_read_files(folder)) for folder in folders}
    waiting = list(assignments)
    running: dict[Any, Job] = {}
    while waiting or running:
        while waiting and len(running) < at_a_time:
            assignment = waiting.pop(0)
            running[task.remote(assignment.model_dump_json(), import_folders, cohorts[assignment.cohort])] = (
                assignment.job
            )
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
