"""`fedsim.run`: from a scenario to its output folder."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from fedsim.errors import FedsimError
from fedsim.registry import allowing_import_paths
from fedsim.scenario.load import PathLike, find_scenario, load_scenario

if TYPE_CHECKING:
    from fedsim.results.tables import Results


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
    with allowing_import_paths(*import_folders):
        resolved = load_scenario(scenario, data, arms, overrides)
        # Only now the heavy libraries, so that a mistake in the scenario is reported at once.
        from rich.console import Console

        from fedsim.simulation.runner import Machines, run_study

        invocation = {
            "scenario": os.fspath(scenario),
            "data": None if data is None else os.fspath(data),
            "arms": arms,
            "overrides": to_jsonable_python(dict(overrides or {}), fallback=str),
        }
        machines = Machines(jobs, device, ray_address, import_folders)
        folder = None if out is None else Path(out).expanduser()
        return run_study(resolved, folder, machines, invocation, Console(quiet=quiet))
