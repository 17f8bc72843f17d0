"""FedAvg (McMahan et al. 2017): the sites' weights, averaged by their numbers of samples."""

from collections.abc import Sequence

from fedsim.models.samples import Arrays
from fedsim.server.strategies.base import Strategy, Update, weighted_mean


class FedAvg(Strategy):
    def aggregate(self, current: Arrays, updates: Sequence[Update], state: Arrays) -> tuple[Arrays, Arrays]:
        samples = [update.samples for update in updates]
        return {
            name: weighted_mean([update.weights[name] for update in updates], samples) for name in current
        }, state
