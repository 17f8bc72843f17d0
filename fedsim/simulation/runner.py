"""Prepares a study's data, runs its (arm, seed) jobs, and gathers their results."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import torch
from rich.console import Console

from fedsim.compute import choose_device
from fedsim.data.cohort import open_cohort
from fedsim.errors import FedsimError
from fedsim.report.page import write_report
from fedsim.results.progress import showing_progress
from fedsim.results.run_folder import claimed, default_folder, run_record, write_record
from fedsim.results.tables import Results, write_tables
from fedsim.results.terminal import show_cohort, show_results
from fedsim.scenario.load import Scenario
from fedsim.server.job import Job
from fedsim.simulation.assignment import Assignment, assign, prepare_cohorts
from fedsim.simulation.ray_runtime import ray_runtime

_MOST_DEFAULT_JOBS_PER_GPU = 4
# Sequence steps over all stays, from which a single job gains more by a second core than starting Ray costs.
_STEPS_WORTH_STARTING_RAY = 80_000


@dataclass(frozen=True)
class Machines:
    """Where a study runs. Of these, only the device can change its results."""

    jobs: int | None
    device: str
    ray_address: str | None
    import_folders: tuple[Path, ...]


def run_study(
    scenario: Scenario, out: Path | None, machines: Machines, invocation: dict[str, Any], console: Console
) -> Results:
    with ExitStack() as stack:
        if machines.ray_address is None:
            device = choose_device(machines.device)
        else:
            stack.enter_context(ray_runtime(machines.ray_address, 0))
            from fedsim.simulation.ray_jobs import cluster_gpus

            device = choose_device(machines.device, cluster_gpus())
        with console.status("Preparing the data"):
            main_cohort, other_cohorts = prepare_cohorts(scenario)
        cohort = open_cohort(main_cohort).description
        record = run_record(scenario, cohort, device) | {"invocation": invocation}
        out = out or default_folder(record)
        stack.enter_context(claimed(out, record))
        show_cohort(console, cohort)

        assignments = assign(scenario, main_cohort, other_cohorts, out.resolve(), device)
        folders = {
            arm: [each.job.folder for each in assignments if each.job.name == arm] for arm in scenario.arms
        }
        pending = [each for each in assignments if not each.job.folder.predictions.exists()]
        with showing_progress(console, folders):
            ended = list(
                _execute(
                    sorted(pending, key=lambda each: each.effort, reverse=True),
                    machines,
                    cohort.funnel[-1][1],
                )
            )
        failures = {job.name: _explain(job, failure) for job, failure in ended if failure is not None}

        results = write_tables(out, record, [arm for arm in scenario.arms if arm not in failures])
        write_record(out, record | {"status": "failed" if failures else "finished", "failed_arms": failures})
        write_report(out)
    show_results(console, results, record)
    if failures:
        raise FedsimError("\n".join(failures[arm] for arm in scenario.arms if arm in failures))
    return results


def _execute(
    assignments: list[Assignment], machines: Machines, stays: int
) -> Iterator[tuple[Job, str | None]]:
    if not assignments:
        return
    processes, embedded = machines.jobs, machines.ray_address is None
    if embedded:
        useful = sum(each.parallel_sites for each in assignments)
        if processes is None and len(assignments) == 1:
            useful = useful if stays * assignments[0].steps_per_stay >= _STEPS_WORTH_STARTING_RAY else 1
        processes = min(useful, processes or _default_jobs(assignments[0].device))
        if processes == 1:
            from fedsim.simulation.worker import simulate

            yield from ((each.job, simulate(each)) for each in assignments)
            return
    with ray_runtime(machines.ray_address, processes or 0):
        from fedsim.simulation.ray_jobs import run_on_ray

        yield from run_on_ray(assignments, machines.import_folders, processes, embedded)


def _default_jobs(device: str) -> int:
    cores: int = joblib.cpu_count()  # respects affinity and a container's quota
    return min(cores, _MOST_DEFAULT_JOBS_PER_GPU * torch.cuda.device_count()) if device == "cuda" else cores


def _explain(job: Job, failure: str) -> str:
    details = f" Details: {job.folder.errors}" if job.folder.errors.exists() else ""
    return f"Arm {job.name} failed with seed {job.seed}: {failure}{details}"
