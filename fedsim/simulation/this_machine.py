"""Runs jobs in the calling process, which is ready first, while Ray's workers join in from the same queue."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event

import torch

from fedsim.protocol.flower import Message
from fedsim.simulation.assignment import Assignment, Outcome, ProcessShares
from fedsim.simulation.embedded_ray import EmbeddedRay
from fedsim.simulation.grid import Courier, Request, answer_here
from fedsim.simulation.worker import simulate


def run_alone(assignments: list[Assignment], cores: int) -> list[Outcome]:
    return [(each.job, simulate(each, cores=cores)) for each in assignments]


class JobQueue:
    """`ray` is None if the caller has joined a Ray already."""

    def __init__(
        self,
        assignments: list[Assignment],
        shares: ProcessShares,
        import_folders: tuple[Path, ...],
        ray: EmbeddedRay | None,
    ) -> None:
        self._waiting, self._shares = deque(assignments), shares
        self._import_folders, self._ray = import_folders, ray
        self._connected = Event()
        self._no_job_left = Event()  # for Ray to take
        self._stopped = Event()  # nor are its running jobs wanted

    def run(self) -> list[Outcome]:
        outcomes, own = [], self._next()
        with ThreadPoolExecutor(1) as background, ExitStack() as stack:
            stack.callback(self._stopped.set)
            stack.callback(self._no_job_left.set)
            if own and own.device == "cuda":  # Ray fills the cards from the first
                stack.enter_context(torch.cuda.device(torch.cuda.device_count() - 1))
            others = background.submit(self._run_on_workers)
            while own:
                outcomes.append((own.job, self._simulate(own)))
                own = self._next()
            self._no_job_left.set()
            return outcomes + others.result()

    def _next(self) -> Assignment | None:
        with suppress(IndexError):
            return self._waiting.popleft()
        return None

    def _run_on_workers(self) -> list[Outcome]:
        if self._ray is not None and not self._ray.connect(self._no_job_left):
            return []
        from fedsim.simulation.ray_jobs import run_on_ray

        self._connected.set()
        return run_on_ray(self._next, self._shares, self._import_folders, self._stopped)

    def _simulate(self, assignment: Assignment) -> str | None:
        with ExitStack() as stack:
            with_actors: Courier | None = None

            def courier(requests: list[Request]) -> list[Message]:
                nonlocal with_actors
                if with_actors is None and self._connected.is_set() and not self._waiting:
                    from fedsim.simulation.ray_jobs import site_actors

                    # One even without a spare core: it starts when another job ends.
                    count = min(max(1, self._shares.site_actors), assignment.parallel_sites - 1)
                    with_actors = stack.enter_context(
                        site_actors(assignment, count, self._shares, self._import_folders)
                    )
                return (with_actors or answer_here)(requests)

            return simulate(assignment, courier, self._shares.cores)
