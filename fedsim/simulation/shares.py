"""How a study's processes are divided among its jobs."""

from dataclasses import dataclass

from fedsim.simulation.assignment import Assignment


@dataclass(frozen=True)
class Shares:
    on_ray: int  # jobs at once
    site_actors: int  # for each job that asks several sites at once
    cores: int  # for each job's kernels
    gpu: float  # for each process
    shared_disk: bool


def divide(assignments: list[Assignment], processes: int, gpus: float, one_machine: bool) -> Shares:
    """Spare processes go to the jobs' sites, or else to their kernels. On one machine, the caller is one."""
    federated = sum(each.parallel_sites > 1 for each in assignments)
    busy = min(processes, sum(each.parallel_sites for each in assignments))
    return Shares(
        on_ray=busy - one_machine,
        site_actors=max(0, processes - len(assignments)) // max(1, federated),
        cores=processes // busy if one_machine else 1,
        # Ray counts in ten-thousandths.
        gpu=10_000 // -(-busy // gpus) / 10_000 if assignments[0].device == "cuda" else 0,
        shared_disk=one_machine,
    )
