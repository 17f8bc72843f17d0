"""Prepares a study's data, runs its (arm, seed) jobs, and gathers their results."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import joblib
import torch
from rich.console import Console

from fedsim.compute import choose_device
from fedsim.data.cache import prepared
from fedsim.data.cohort import ALL, Description, open_cohort
from fedsim.errors import FedsimError
from fedsim.results.progress import showing_progress
from fedsim.results.run_folder import claimed, default_folder, run_record, write_record
from fedsim.results.tables import Results, write_tables
from fedsim.results.terminal import show_cohort, show_results
from fedsim.scenario.load import Scenario
from fedsim.server.job import Job
from fedsim.simulation.ray_runtime import ray_runtime

_FIRST_NODE = 2  # Flower keeps 1 for the server
_MOST_DEFAULT_JOBS_PER_GPU = 4


def run_study(
    scenario: Scenario,
    out: Path | None,
    at_a_time: int | None,
    device: str,
    ray_address: str | None,
    console: Console,
) -> Results:
    with ExitStack() as stack:
        if ray_address is None:
            device = choose_device(device)
        else:
            stack.enter_context(ray_runtime(ray_address, 0))
            from fedsim.simulation.ray_jobs import cluster_gpus

            device = choose_device(device, cluster_gpus())
        with console.status("Preparing the data"):
            cohort_folder = prepared(scenario.data)
        cohort = open_cohort(cohort_folder).description
        record = run_record(scenario, cohort, device)
        out = out or default_folder(record)
        stack.enter_context(claimed(out, record))
        show_cohort(console, cohort)

        jobs = plan_jobs(scenario, cohort, out.resolve())
        folders = {arm: [job.folder for job in jobs if job.name == arm] for arm in scenario.arms}
        pending = sorted(
            (job for job in jobs if not job.folder.predictions.exists()), key=_effort, reverse=True
        )
        with showing_progress(console, folders):
            ended = list(_execute(pending, cohort_folder, device, at_a_time, ray_address))
        failures = {job.name: _explain(job, failure) for job, failure in ended if failure is not None}

        results = write_tables(out, record, [arm for arm in scenario.arms if arm not in failures])
        write_record(out, record | {"status": "failed" if failures else "finished", "failed_arms": failures})
    show_results(console, results, record)
    if failures:
        raise FedsimError("\n".join(failures[arm] for arm in scenario.arms if arm in failures))
    return results


def plan_jobs(scenario: Scenario, cohort: Description, out: Path) -> list[Job]:
    paths = {key for key, value in scenario.data if isinstance(value, Path)}
    return [
        Job(
            name=name,
            arm=arm,
            seed=seed,
            min_cell=scenario.min_cell,
            features=cohort.features,
            periods=cohort.periods,
            provenance=cohort.provenance,
            data=scenario.data.model_dump(mode="json", exclude=paths | {"path"}),
            nodes={
                site: node
                for node, site in enumerate(
                    [ALL] if arm.scope == "centralized" else cohort.sites, _FIRST_NODE
                )
            },
            out=out,
        )
        for name, arm in scenario.arms.items()
        for seed in scenario.seeds
    ]


def _effort(job: Job) -> tuple[bool, ...]:
    """Long jobs start first, so that no core waits for one at the end."""
    memory, model = job.arm.memory, job.arm.model
    return (
        model.name == "prism",
        model.averageable,
        memory is not None and memory.keeps_state,
        len(job.nodes) > 1,
    )


def _execute(
    jobs: list[Job], cohort_folder: Path, device: str, at_a_time: int | None, ray_address: str | None
) -> Iterator[tuple[Job, str | None]]:
    if not jobs:
        return
    if ray_address is None:
        at_a_time = min(len(jobs), at_a_time or _default_jobs(device))
        if at_a_time == 1:
            from fedsim.simulation.worker import simulate

            yield from ((job, simulate(job, cohort_folder, device)) for job in jobs)
            return
    with ray_runtime(ray_address, at_a_time or 0):
        from fedsim.simulation.ray_jobs import run_on_ray

        yield from run_on_ray(jobs, cohort_folder, device, at_a_time, embedded=ray_address is None)


def _default_jobs(device: str) -> int:

    cores: int = joblib.cpu_count()  # respects affinity and a container's quota
    return min(cores, _MOST_DEFAULT_JOBS_PER_GPU * torch.cuda.device_count()) if device == "cuda" else cores


def _explain(job: Job, failure: str) -> str:
    details = f" Details: {job.folder.errors}" if job.folder.errors.exists() else ""
    return f"Arm {job.name} failed with seed {job.seed}: {failure}{details}"
