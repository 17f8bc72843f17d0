"""`fedsim.run`: from a scenario to its output folder."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from fedsim.core.errors import FedsimError
from fedsim.study.registry import allowing_import_paths
from fedsim.study.scenario import PathLike, Scenario, find_scenario, load_scenario

if TYPE_CHECKING:
    from fedsim.results.tables import Results
    from fedsim.simulation.embedded_ray import EmbeddedRay


def run(
    scenario: PathLike,
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    arms: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    device: str = "auto",
    ray_address: str | None = None,
    quiet: bool = False,
) -> "Results":
    """Runs or resumes a study, and returns its `summary` and `metrics` tables and its `folder`.

    The arguments are those of `fedsim run`; `overrides` maps dotted keys to values, as `--set` does.
    Raises FedsimError for bad input, and for failed arms once the others have finished.
    """
    if jobs is not None and jobs < 1:
        raise FedsimError(f"--jobs {jobs}: give 1 or more.")
    arms = [arms] if isinstance(arms, str) else list(arms)
    import_folders = (find_scenario(scenario).parent.resolve(), Path.cwd())
    with allowing_import_paths(*import_folders), ExitStack() as stack:
        resolved = load_scenario(scenario, data, arms, overrides)
        ray = None if ray_address else stack.enter_context(_own_ray(resolved, jobs))
        # Only now the heavy libraries, so that a mistake in the scenario is reported at once.
        from rich.console import Console

        from fedsim.simulation.runner import Machines, run_study

        invocation = {
            "scenario": os.fspath(scenario),
            "data": None if data is None else os.fspath(data),
            "arms": arms,
            "overrides": to_jsonable_python(dict(overrides or {}), fallback=str),
        }
        machines = Machines(jobs, device, ray_address, import_folders, ray)
        folder = None if out is None else Path(out).expanduser()
        return run_study(resolved, folder, machines, invocation, Console(quiet=quiet))


def _own_ray(scenario: Scenario, jobs: int | None) -> AbstractContextManager["EmbeddedRay | None"]:
    """Ray starts on a spare core while this process loads its libraries and the data."""
    import joblib

    from fedsim.simulation.cluster import already_joined
    from fedsim.simulation.embedded_ray import embedded_ray

    workers, arms = (jobs or joblib.cpu_count()) - 1, scenario.arms.values()
    divisible = len(arms) * len(scenario.seeds) > 1 or any(arm.scope == "federated" for arm in arms)
    return embedded_ray(workers) if workers and divisible and not already_joined() else nullcontext()
