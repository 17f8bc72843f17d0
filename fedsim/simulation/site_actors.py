"""Shares one job's hospitals between its own process and Ray actors on the same node."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fedsim.compute import repeatable
from fedsim.models.layers.grouped_gru import GroupedGRU
from fedsim.protocol.flower import Message
from fedsim.simulation.assignment import Assignment
from fedsim.simulation.grid import Courier, Request, answer_here
from fedsim.simulation.shares import Shares
from fedsim.simulation.worker import logging_to
from fedsim.study.registry import allowing_import_paths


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
    assignment: Assignment, count: int, shares: Shares, import_folders: Sequence[Path]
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
