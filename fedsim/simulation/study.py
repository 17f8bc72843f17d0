"""`fedsim.run`: from a scenario to its output folder."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from fedsim.core.errors import FedsimError
from fedsim.data.reading.frames import Data, as_path, is_in_memory
from fedsim.study.registry import allowing_import_paths
from fedsim.study.scenario import PathLike, Scenario, ScenarioLike, import_folders, load_scenario

if TYPE_CHECKING:
    from fedsim.results.tables import Results
    from fedsim.simulation.embedded_ray import EmbeddedRay


def run(
    scenario: ScenarioLike,
    *,
    data: "Data | None" = None,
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
    `scenario` may be a dict, and `data` a DataFrame, or several by their files' or hospitals' names.
    Raises FedsimError for bad input, and for failed arms once the others have finished.
    """
    if jobs is not None and jobs < 1:
        raise FedsimError(f"--jobs {jobs}: give 1 or more.")
    arms = [arms] if isinstance(arms, str) else list(arms)
    folders = import_folders(scenario)
    with allowing_import_paths(*folders), ExitStack() as stack:
        path = None if data is None else stack.enter_context(as_path(data))
        resolved = load_scenario(scenario, path, arms, overrides)
        ray = None if ray_address else stack.enter_context(_own_ray(resolved, jobs))
        # Only now the heavy libraries, so that a mistake in the scenario is reported at once.
        from rich.console import Console

        from fedsim.simulation.runner import Machines, run_study

        invocation = {
            "scenario": "a dict" if isinstance(scenario, Mapping) else os.fspath(scenario),
            "data": "in memory" if is_in_memory(data) else path and os.fspath(path),
            "arms": arms,
            "overrides": to_jsonable_python(dict(overrides or {}), fallback=str),
        }
        machines = Machines(jobs, device, ray_address, folders, ray)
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
