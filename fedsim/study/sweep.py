"""A sweep: an arm, once for each combination of values."""

import itertools
import math
import re
from collections import Counter
from typing import Any

from fedsim.core.settings import plain_spelling

MAX_VARIANTS = 1_000

Sweep = dict[str, list[Any]]


def flatten(given: Any, prefix: str = "") -> Sweep:
    """Keys may be written dotted or nested; `--set sweep.model.hidden=[32,64]` nests them."""
    if not isinstance(given, dict):
        raise ValueError("write a key and a list of values, such as 'model.hidden: [32, 64]'.")
    sweep: Sweep = {}
    for key, values in given.items():
        dotted = prefix + ".".join(map(plain_spelling, str(key).split(".")))
        if isinstance(values, dict):
            sweep |= flatten(values, f"{dotted}.")
        elif isinstance(values, list) and values:
            sweep[dotted] = values
        else:
            raise ValueError(f"{dotted} takes a list of values. Write it in brackets, as [32, 64].")
    return sweep


def variant_count(arm: str, sweep: Sweep) -> int:
    count = math.prod(map(len, sweep.values()))
    if count > MAX_VARIANTS:
        raise ValueError(
            f"this makes {count:,} variants of {arm}, and the limit is {MAX_VARIANTS:,}. Sweep less."
        )
    return count


def variants(arm: str, sweep: Sweep) -> dict[str, dict[str, Any]]:
    """Each variant's name, such as `federated+hidden=64`, and its values by key."""
    count = variant_count(arm, sweep)
    endings = Counter(key.rpartition(".")[2] for key in sweep)
    labels = [ending if endings[ending := key.rpartition(".")[2]] == 1 else key for key in sweep]
    named = {}
    for values in itertools.product(*sweep.values()):
        parts = [f"{label}={_label(value)}" for label, value in zip(labels, values, strict=True)]
        named["+".join([arm, *parts])] = dict(zip(sweep, values, strict=True))
    if len(named) < count:
        raise ValueError("a value is listed twice. Keep one.")
    return named


def _label(value: Any) -> str:
    return re.sub(r"[^a-z0-9.-]+", "_", str(value).lower()).strip("_")
