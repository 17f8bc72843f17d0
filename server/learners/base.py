"""What the loop asks of a learner, and the simplest one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedsim.core.arrays import Arrays
from fedsim.models.base import Model
from fedsim.protocol.messages import Action, Form, Query, Task
from fedsim.server.checkpoints import RoundState
from fedsim.server.sites import Sites


@dataclass
class Learner(ABC):
    """Learns one period, by putting queries to the sites and absorbing their totals."""

    sites: Sites
    members: Sequence[str]  # of the federation; those that train in this period are in `state.samples`
    task: Task
    model: Model
    state: RoundState  # all that a resume needs
    checkpoint: Callable[[float], None]  # saves `state`, given the share of the period that is done

    @abstractmethod
    def learn(self) -> Arrays:
        """Goes on from `state` to the period's end, and returns the weights to keep."""

    def log(self) -> dict[str, Any]:
        """For the period's entry in job.json."""
        return {}


class FitAtSite(Learner):
    """The one site of a local or centralized arm fits the whole model."""

    def learn(self) -> Arrays:
        query = Query(Action.FIT, self.task, self.state.current, {"fitted": Form(np.uint8, (None,))})
        (reply,) = self.sites.each(self.state.samples, query)
        return self.state.current | reply.arrays()
