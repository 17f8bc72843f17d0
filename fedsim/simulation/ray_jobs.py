"""Runs jobs as Ray tasks. Import this only inside `ray_runtime`."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from fedsim.protocol.flower import Message
from fedsim.registry import allowing_import_paths
from fedsim.server.job import Job
from fedsim.simulation.assignment import Assignment
from fedsim.simulation.grid import Request
from fedsim.simulation.mirror import Archive, Files, Mirror, read_files, write_files
from fedsim.simulation.site_actors import on_this_node, site_actors
from fedsim.simulation.worker import simulate

_RETRIES = 3  # after a worker or its node is lost


@dataclass(frozen=True)
class _Means:
    import_folders: Sequence[Path]
    site_actors: int
    gpu_share: float
    archive: Any  # None on this machine, where a job works in the output folder itself


def _simulate(text: str, means: _Means, cohort: Files | None) -> str | None:
    with allowing_import_paths(*means.import_folders), ExitStack() as stack:
        assignment, mirror = Assignment.model_validate_json(text), None
        if cohort is not None:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedsim-")))
            assignment, mirror = _moved_to(scratch, assignment, cohort, means.archive)
            stack.callback(mirror.copy)
        arguments = assignment.device, means.import_folders, assignment.job.folder.errors
        deliver = stack.enter_context(site_actors(means.site_actors, means.gpu_share, *arguments))

        def courier(requests: list[Request]) -> list[Message]:
            if mirror is not None:
                mirror.copy_now_and_then()
            return deliver(requests)

        return simulate(assignment, courier)


def _moved_to(
    scratch: Path, assignment: Assignment, cohort: Files, archive: Any
) -> tuple[Assignment, Mirror]:
    """The assignment on this node's own disk, with whatever an earlier attempt left."""
    home, job = assignment.job.folder.root, assignment.job.model_copy(update={"out": scratch})
    write_files(scratch / "cohort", cohort)
    write_files(job.folder.root, ray.get(archive.read.remote(home)))
    mirror = Mirror(
        job.folder.root, lambda files, removed: ray.get(archive.write.remote(home, files, removed))
    )
    return assignment.model_copy(update={"job": job, "cohort": scratch / "cohort"}), mirror


def cluster_gpus() -> float:
    return float(ray.cluster_resources().get("GPU", 0))


def run_on_ray(
    assignments: Sequence[Assignment], import_folders: Sequence[Path], processes: int | None, embedded: bool
) -> Iterator[tuple[Job, str | None]]:
    """Yields each job as it ends, with why it failed or None. Spare processes go to the jobs' sites."""
    processes = processes or max(1, int(ray.cluster_resources().get("CPU", 1)))
    # The processes share the GPUs evenly. Ray counts in ten-thousandths.
    gpu_share = 10_000 // -(-processes // cluster_gpus()) / 10_000 if assignments[0].device == "cuda" else 0
    remote: Any = ray.remote
    task = remote(_simulate).options(num_cpus=1, num_gpus=gpu_share, max_retries=_RETRIES)
    archive = (
        None if embedded else remote(Archive).options(num_cpus=0, scheduling_strategy=on_this_node()).remote()
    )
    folders = {assignment.cohort for assignment in assignments}
    cohorts = {folder: None if embedded else ray.put(read_files(folder)) for folder in folders}
    spare = max(0, processes - len(assignments)) // max(
        1, sum(each.parallel_sites > 1 for each in assignments)
    )
    waiting = list(assignments)
    running: dict[Any, Job] = {}
    while waiting or running:
        while waiting and len(running) < processes:
            each = waiting.pop(0)
            means = _Means(import_folders, min(spare, each.parallel_sites - 1), gpu_share, archive)
            running[task.remote(each.model_dump_json(), means, cohorts[each.cohort])] = each.job
        (ended,), _ = ray.wait(list(running))
        job = running.pop(ended)
        if (failure := _outcome(ended)) is None:
            shutil.rmtree(job.folder.work, ignore_errors=True)  # mirroring leaves its empty folders
        yield job, failure


def _outcome(result: Any) -> str | None:
    try:
        failure: str | None = ray.get(result)
    except ray.exceptions.RayError as error:
        lines = str(error).strip().splitlines()
        return f"its Ray worker failed: {lines[-1 if isinstance(error, ray.exceptions.RayTaskError) else 0]}"
    return failure
