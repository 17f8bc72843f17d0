"""`fedsim.run`: from a scenario to its output folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from fedsim.errors import FedsimError
from fedsim.scenario.load import PathLike, load_scenario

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
    resolved = load_scenario(scenario, data, [arms] if isinstance(arms, str) else arms, overrides)
    # Only now the heavy libraries, so that a mistake in the scenario is reported at once.
    from fedsim.simulation.runner import run_study

    return run_study(
        resolved,
        None if out is None else Path(out).expanduser(),
        jobs,
        device,
        ray_address,
        Console(quiet=quiet),
    )
