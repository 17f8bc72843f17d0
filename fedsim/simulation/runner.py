"""Prepares a study's data, runs its (arm, seed) jobs, and gathers their results."""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import torch
from rich.console import Console

from fedsim.compute import choose_device
from fedsim.core.errors import FedsimError
from fedsim.data.cohort import open_cohort
from fedsim.report.page import write_report
from fedsim.results.notebook import ShownResults
from fedsim.results.run_folder import claimed
from fedsim.results.tables import Results, write_tables
from fedsim.results.terminal import show_cohort, show_results, showing_progress
from fedsim.server.job import Job
from fedsim.simulation.assignment import Assignment, Outcome, assign, divide, prepare_cohorts
from fedsim.simulation.cluster import already_joined, joined
from fedsim.simulation.embedded_ray import EmbeddedRay
from fedsim.study.job_folder import SHARED_WORK
from fedsim.study.record import RunRecord
from fedsim.study.scenario import Scenario

_MOST_DEFAULT_JOBS_PER_GPU = 4


@dataclass(frozen=True)
class Machines:
    """Where a study runs. Of these, only the device can change its results."""

    jobs: int | None
    device: str
    ray_address: str | None
    import_folders: tuple[Path, ...]
    embedded_ray: EmbeddedRay | None


def run_study(
    scenario: Scenario, out: Path | None, machines: Machines, invocation: dict[str, Any], console: Console
) -> Results:
    with ExitStack() as stack:
        if machines.ray_address is None:
            device = choose_device(machines.device)
        else:
            stack.enter_context(joined(machines.ray_address))
            from fedsim.simulation.ray_jobs import cluster_size

            device = choose_device(machines.device, cluster_size("GPU"))
        with console.status("Preparing the data"):
            main_cohort, other_cohorts = prepare_cohorts(scenario)
        cohort = open_cohort(main_cohort).description
        record = RunRecord.begin(scenario, cohort, device, invocation)
        out = out or record.default_folder()
        stack.enter_context(claimed(out, record))
        show_cohort(console, cohort)

        assignments = assign(scenario, main_cohort, other_cohorts, out.resolve(), device)
        folders = {
            arm: [each.job.folder for each in assignments if each.job.name == arm] for arm in scenario.arms
        }
        pending = [each for each in assignments if not each.job.folder.predictions.exists()]
        if pending:
            record.write(out)
        with showing_progress(console, folders):
            ended = (
                _execute(sorted(pending, key=lambda each: each.effort, reverse=True), machines)
                if pending
                else []
            )
        failures = {job.name: _explain(job, failure) for job, failure in ended if failure is not None}

        shutil.rmtree(out / SHARED_WORK, ignore_errors=True)
        results = write_tables(out, record, [arm for arm in scenario.arms if arm not in failures])
        record.end(failures)
        record.write(out)
        write_report(out)
    show_results(console, results, record)
    if failures:
        raise FedsimError("\n".join(failures[arm] for arm in scenario.arms if arm in failures))
    return ShownResults(**vars(results), record=record)


def _execute(assignments: list[Assignment], machines: Machines) -> list[Outcome]:
    if machines.ray_address is not None:
        from fedsim.simulation.ray_jobs import cluster_size, run_on_ray

        processes = machines.jobs or max(1, int(cluster_size("CPU")))
        shares = divide(assignments, processes, cluster_size("GPU"), one_machine=False)
        return run_on_ray(partial(next, iter(assignments), None), shares, machines.import_folders)
    from fedsim.simulation.this_machine import JobQueue, run_alone

    gpus = torch.cuda.device_count() if assignments[0].device == "cuda" else 0
    cores = joblib.cpu_count()  # respects affinity and a container's quota
    processes = machines.jobs or min(cores, _MOST_DEFAULT_JOBS_PER_GPU * gpus or cores)
    shares = divide(assignments, processes, gpus, one_machine=True)
    if shares.on_ray and (machines.embedded_ray or already_joined()):
        return JobQueue(assignments, shares, machines.import_folders, machines.embedded_ray).run()
    return run_alone(assignments, processes)


def _explain(job: Job, failure: str) -> str:
    details = f" Details: {job.folder.errors}" if job.folder.errors.exists() else ""
    return f"Arm {job.name} failed with seed {job.seed}: {failure}{details}"
