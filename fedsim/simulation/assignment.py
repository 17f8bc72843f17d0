"""A study's jobs with all that a worker needs to run them, and each one's share of the processes."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedsim.core.errors import FedsimError
from fedsim.core.settings import Settings
from fedsim.data.cache import prepared
from fedsim.data.cohort import Cohort, open_cohort, pooled_folder, spelling_of
from fedsim.server.job import Job, plan_jobs
from fedsim.study.job_folder import SHARED_WORK
from fedsim.study.scenario import Scenario

Outcome = tuple[Job, str | None]  # with why it failed


class Assignment(Settings):
    job: Job
    cohort: Path
    device: str

    @property
    def parallel_sites(self) -> int:
        """How many sites a round asks at once."""
        return len(self.job.federations[0])

    @property
    def steps_per_stay(self) -> int:
        """1 for a model that reads no sequence."""
        longest = self.job.features.max_length
        return min(longest, getattr(self.job.arm.model, "max_steps", 1) or longest)

    @property
    def effort(self) -> tuple[int, ...]:
        """A rough order, so that long jobs start first and no core waits for one at the end."""
        memory, model = self.job.arm.memory, self.job.arm.model
        replays = memory is not None and memory.keeps_state
        return model.averageable, self.steps_per_stay, replays, len(self.job.nodes) > 1


def prepare_cohorts(scenario: Scenario) -> tuple[Path, dict[str, Path]]:
    """The scenario's cohort, and those of the variants that sweep a data key."""
    main = prepared(scenario.data)
    others = {arm: prepared(source) for arm, source in scenario.arm_data.items()}
    for folder, arm in {folder: arm for arm, folder in others.items()}.items():
        if _test_set(open_cohort(folder)) != _test_set(open_cohort(main)):
            raise FedsimError(
                f"sweep: {arm} has other test patients or periods than the scenario, so it cannot be "
                "compared. Run it as a study of its own, with --set."
            )
    return main, others


def _test_set(cohort: Cohort) -> object:
    test = cohort.stays[cohort.stays["split"] == "test"]
    return cohort.description.periods, sorted(zip(test["stay"], test["label"], strict=True))


def assign(
    scenario: Scenario, main: Path, others: dict[str, Path], out: Path, device: str
) -> list[Assignment]:
    assignments = []
    for name, arm in scenario.arms.items():
        cohort, source = others.get(name, main), scenario.arm_data.get(name, scenario.data)
        source = source.model_copy(update={"spelling": spelling_of(cohort)})
        alone = scenario.model_copy(update={"arms": {name: arm}, "data": source})
        cohort = pooled_folder(cohort) if arm.scope == "centralized" else cohort
        assignments += [
            Assignment(job=job, cohort=cohort, device=device)
            for job in plan_jobs(alone, open_cohort(cohort).description, out)
        ]
    return _sharing_first_periods(assignments, out)


def _sharing_first_periods(assignments: list[Assignment], out: Path) -> list[Assignment]:
    """A memory has nothing to go over in the first period, so arms that differ only in it train the same."""
    arm_and_place: Any = {"name": True, "out": True, "arm": {"memory"}}
    starts = [
        f"{each.cohort} {each.job.arm.learner} {each.job.model_dump_json(exclude=arm_and_place)}"
        for each in assignments
    ]
    counts, shared = Counter(starts), []
    for each, start in zip(assignments, starts, strict=True):
        worthwhile = counts[start] > 1 and each.job.arm.arrival == "incremental"
        folder = out / SHARED_WORK / hashlib.sha256(start.encode()).hexdigest() if worthwhile else None
        shared.append(each.model_copy(update={"job": each.job.model_copy(update={"first_period": folder})}))
    return shared


@dataclass(frozen=True)
class ProcessShares:
    on_ray: int  # jobs at once
    site_actors: int  # for each job that asks several sites at once
    cores: int  # for each job's kernels
    gpu: float  # for each process
    shared_disk: bool


def divide(assignments: list[Assignment], processes: int, gpus: float, one_machine: bool) -> ProcessShares:
    """Spare processes go to the jobs' sites, or else to their kernels. On one machine, the caller is one."""
    federated = sum(each.parallel_sites > 1 for each in assignments)
    busy = min(processes, sum(each.parallel_sites for each in assignments))
    return ProcessShares(
        on_ray=busy - one_machine,
        site_actors=max(0, processes - len(assignments)) // max(1, federated),
        cores=processes // busy if one_machine else 1,
        # Ray counts in ten-thousandths.
        gpu=10_000 // -(-busy // gpus) / 10_000 if assignments[0].device == "cuda" else 0,
        shared_disk=one_machine,
    )
