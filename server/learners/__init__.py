"""The coordinator's half of each way to learn. The sites' halves are in `fedsim.clients.learners`."""

from fedsim.server.learners.base import FitAtSite, Learner
from fedsim.server.learners.gradient import GradientRounds

# By the name that a model's settings give.
LEARNERS: dict[str, type[Learner]] = {"fit": FitAtSite, "gradient": GradientRounds}
