"""Federated, year-by-year training of clinical risk models across simulated hospitals."""

import pkgutil
from typing import TYPE_CHECKING, Any

# Started in a checkout, Python finds this folder first; the other subpackages are then in the installed copy.
__path__ = pkgutil.extend_path(__path__, __name__)

if TYPE_CHECKING:
    from fedsim.core.errors import FedsimError as FedsimError
    from fedsim.prediction import load_model as load_model
    from fedsim.simulation.study import run as run

# Loaded on first use, so that `fedsim --help` does not wait for torch.
_PUBLIC = {
    "FedsimError": "fedsim.core.errors:FedsimError",
    "load_model": "fedsim.prediction:load_model",
    "run": "fedsim.simulation.study:run",
}


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'fedsim' has no attribute {name!r}")
    return pkgutil.resolve_name(_PUBLIC[name])
