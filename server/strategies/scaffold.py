"""SCAFFOLD (Karimireddy et al. 2020): each site's gradients are corrected towards the federation's."""

from collections.abc import Sequence

import numpy as np

from fedsim.core.arrays import Arrays
from fedsim.server.strategies.base import Strategy, Update, weighted_mean
from fedsim.server.strategies.fedavg import average


class Scaffold(Strategy):
    """The control is the mean gradient of the last round's sites.

    The paper keeps a running sum of changes instead, which one lost reply would put wrong for good.
    """

    def control(self, current: Arrays, state: Arrays) -> Arrays:
        return state or {name: np.zeros_like(array) for name, array in current.items()}

    def aggregate(self, current: Arrays, updates: Sequence[Update], state: Arrays) -> tuple[Arrays, Arrays]:
        shares = [update.share for update in updates]
        control = {
            name: weighted_mean([update.gradient[name] for update in updates], shares)
            for name in updates[0].gradient
        }
        return average(current, updates), control
