"""Runs jobs as Ray tasks, and shares one job's hospitals with Ray actors on the same node.

Import this only once Ray is joined, since Ray reads its switches on import.
"""

import functools
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fedsim.compute import repeatable
from fedsim.models.layers.grouped_gru import GroupedGRU
from fedsim.protocol.flower import Message
from fedsim.server.job import Job
from fedsim.simulation.assignment import Assignment, Outcome, ProcessShares
from fedsim.simulation.cluster import Files, Mirror, OutputDisk, read_files, write_files
from fedsim.simulation.grid import Courier, Request, answer_here
from fedsim.simulation.worker import logging_to, simulate
from fedsim.study.registry import allowing_import_paths

_RETRIES = 3  # after a worker or its node is lost
_SECONDS_BETWEEN_LOOKS = 0.2


def _simulate(
    text: str, shares: ProcessShares, import_folders: Sequence[Path], cohort: Files | None, out_disk: Any
) -> str | None:
    """With a shared disk there is no `cohort` or `out_disk`, and the job works in the output folder."""
    with allowing_import_paths(*import_folders), ExitStack() as stack:
        assignment, mirror = Assignment.model_validate_json(text), None
        if cohort is not None:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedsim-")))
            assignment, mirror = _moved_to(scratch, assignment, cohort, out_disk)
            stack.callback(mirror.copy)
        count = min(shares.site_actors, assignment.parallel_sites - 1)
        deliver = stack.enter_context(site_actors(assignment, count, shares, import_folders))

        def courier(requests: list[Request]) -> list[Message]:
            if mirror is not None:
                mirror.copy_now_and_then()
            return deliver(requests)

        return simulate(assignment, courier, shares.cores)


def _moved_to(
    scratch: Path, assignment: Assignment, cohort: Files, out_disk: Any
) -> tuple[Assignment, Mirror]:
    """The assignment on this node's own disk, with whatever an earlier attempt left."""
    home, job = (
        assignment.job.folder.root,
        assignment.job.model_copy(update={"out": scratch, "first_period": None}),
    )
    write_files(scratch / "cohort", cohort)
    write_files(job.folder.root, ray.get(out_disk.read.remote(home)))
    mirror = Mirror(
        job.folder.root, lambda files, removed: ray.get(out_disk.write.remote(home, files, removed))
    )
    return assignment.model_copy(update={"job": job, "cohort": scratch / "cohort"}), mirror


def cluster_size(resource: str) -> float:
    return float(ray.cluster_resources().get(resource, 0))


def run_on_ray(
    next_assignment: Callable[[], Assignment | None],
    shares: ProcessShares,
    import_folders: Sequence[Path],
    stopped: Event | None = None,
) -> list[Outcome]:
    remote: Any = ray.remote
    task = remote(_simulate).options(num_cpus=1, num_gpus=shares.gpu, max_retries=_RETRIES)
    out_disk, cohort = None, functools.cache(lambda folder: ray.put(read_files(folder)))
    if not shares.shared_disk:
        out_disk = remote(OutputDisk).options(num_cpus=0, scheduling_strategy=on_this_node()).remote()
    running: dict[Any, Job] = {}
    outcomes = []
    while not (stopped and stopped.is_set()):
        while len(running) < shares.on_ray and (each := next_assignment()):
            files = None if shares.shared_disk else cohort(each.cohort)
            running[task.remote(each.model_dump_json(), shares, import_folders, files, out_disk)] = each.job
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


def on_this_node() -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)


class _SiteWorker:
    def __init__(self, device: str, cores: int, import_folders: Sequence[Path], errors: Path) -> None:
        self._device = device
        self._import_folders, self._for_life = import_folders, ExitStack()
        self._for_life.enter_context(repeatable(device, cores))
        self._for_life.enter_context(logging_to(errors))

    def ready(self) -> None:
        """Does the slow part of a first answer, which the whole round would otherwise wait for."""
        GroupedGRU(1, 1, 1).to(self._device)(torch.zeros(1, 1, 1, 1, device=self._device))

    def answer(self, requests: list[Request]) -> list[Message]:
        with allowing_import_paths(*self._import_folders):
            return answer_here(requests)


@contextmanager
def site_actors(
    assignment: Assignment, count: int, shares: ProcessShares, import_folders: Sequence[Path]
) -> Iterator[Courier]:
    """Any process can answer any message, so the job starts alone, and goes on without an actor that dies."""
    worker: Any = ray.remote(_SiteWorker)
    worker = worker.options(num_cpus=1, num_gpus=shares.gpu, scheduling_strategy=on_this_node())
    actors = [
        worker.remote(assignment.device, shares.cores, import_folders, assignment.job.folder.errors)
        for _ in range(count)
    ]
    starting = {actor.ready.remote(): actor for actor in actors}
    working: list[Any] = []

    def courier(requests: list[Request]) -> list[Message]:
        if starting:
            working.extend(
                starting.pop(ready)
                for ready in ray.wait(list(starting), num_returns=len(starting), timeout=0)[0]
            )
        # A site stays with one process, which has its samples encoded already.
        own, *others = (
            [request for request in requests if request[0].metadata.dst_node_id % (len(working) + 1) == index]
            for index in range(len(working) + 1)
        )
        pending = [
            (actor, share, actor.answer.remote(share))
            for actor, share in zip(working, others, strict=True)
            if share
        ]
        replies = answer_here(own)
        for actor, share, result in pending:
            try:
                replies += ray.get(result)
            except ray.exceptions.RayActorError:
                working.remove(actor)
                replies += answer_here(share)
        return replies

    try:
        yield courier
    finally:
        for actor in actors:
            ray.kill(actor)
