"""What a period costs, in time and traffic."""

import time
from collections.abc import Mapping


class Meter:
    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._totals: dict[str, float] = {"bytes_to_sites": 0, "bytes_from_sites": 0, "seconds": 0}

    def add(self, cost: Mapping[str, float]) -> None:
        for name, amount in cost.items():
            self._totals[name] += amount

    def read(self) -> dict[str, float]:
        seconds = self._totals["seconds"] + time.perf_counter() - self._started
        return self._totals | {"seconds": round(seconds, 3)}
