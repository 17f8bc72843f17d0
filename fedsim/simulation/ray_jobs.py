"""Runs jobs as Ray tasks. Import this only once Ray is joined, since Ray reads its switches on import."""

import functools
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Any

import ray

from fedsim.protocol.flower import Message
from fedsim.server.job import Job
from fedsim.simulation.assignment import Assignment, Outcome
from fedsim.simulation.grid import Request
from fedsim.simulation.mirror import Archive, Files, Mirror, read_files, write_files
from fedsim.simulation.shares import Shares
from fedsim.simulation.site_actors import on_this_node, site_actors
from fedsim.simulation.worker import simulate
from fedsim.study.registry import allowing_import_paths

_RETRIES = 3  # after a worker or its node is lost
_SECONDS_BETWEEN_LOOKS = 0.2


def _simulate(
    text: str, shares: Shares, import_folders: Sequence[Path], cohort: Files | None, archive: Any
) -> str | None:
    """With a shared disk there is no `cohort` or `archive`, and the job works in the output folder itself."""
    with allowing_import_paths(*import_folders), ExitStack() as stack:
        assignment, mirror = Assignment.model_validate_json(text), None
        if cohort is not None:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedsim-")))
            assignment, mirror = _moved_to(scratch, assignment, cohort, archive)
            stack.callback(mirror.copy)
        count = min(shares.site_actors, assignment.parallel_sites - 1)
        deliver = stack.enter_context(site_actors(assignment, count, shares, import_folders))

        def courier(requests: list[Request]) -> list[Message]:
            if mirror is not None:
                mirror.copy_now_and_then()
            return deliver(requests)

        return simulate(assignment, courier, shares.cores)


def _moved_to(
    scratch: Path, assignment: Assignment, cohort: Files, archive: Any
) -> tuple[Assignment, Mirror]:
    """The assignment on this node's own disk, with whatever an earlier attempt left."""
    home, job = (
        assignment.job.folder.root,
        assignment.job.model_copy(update={"out": scratch, "first_period": None}),
    )
    write_files(scratch / "cohort", cohort)
    write_files(job.folder.root, ray.get(archive.read.remote(home)))
    mirror = Mirror(
        job.folder.root, lambda files, removed: ray.get(archive.write.remote(home, files, removed))
    )
    return assignment.model_copy(update={"job": job, "cohort": scratch / "cohort"}), mirror


def cluster_size(resource: str) -> float:
    return float(ray.cluster_resources().get(resource, 0))


def run_on_ray(
    next_assignment: Callable[[], Assignment | None],
    shares: Shares,
    import_folders: Sequence[Path],
    stopped: Event | None = None,
) -> list[Outcome]:
    remote: Any = ray.remote
    task = remote(_simulate).options(num_cpus=1, num_gpus=shares.gpu, max_retries=_RETRIES)
    archive, cohort = None, functools.cache(lambda folder: ray.put(read_files(folder)))
    if not shares.shared_disk:
        archive = remote(Archive).options(num_cpus=0, scheduling_strategy=on_this_node()).remote()
    running: dict[Any, Job] = {}
    outcomes = []
    while not (stopped and stopped.is_set()):
        while len(running) < shares.on_ray and (each := next_assignment()):
            files = None if shares.shared_disk else cohort(each.cohort)
            running[task.remote(each.model_dump_json(), shares, import_folders, files, archive)] = each.job
        if not running:
            break
        for ended in ray.wait(list(running), timeout=_SECONDS_BETWEEN_LOOKS)[0]:
            job = running.pop(ended)
            if (failure := _outcome(ended)) is None:
                shutil.rmtree(job.folder.work, ignore_errors=True)  # mirroring leaves its empty folders
            outcomes.append((job, failure))
    return outcomes


def _outcome(result: Any) -> str | None:
    try:
        failure: str | None = ray.get(result)
    except ray.exceptions.RayError as error:
        lines = str(error).strip().splitlines()
        return f"its Ray worker failed: {lines[-1 if isinstance(error, ray.exceptions.RayTaskError) else 0]}"
    return failure
