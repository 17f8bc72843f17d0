"""The coordinator's half of each way to learn. The sites' halves are in `fedsim.clients.learners`."""

from fedsim.server.learners.base import FitAtSite, Learner
from fedsim.server.learners.exact import ExactLogistic
from fedsim.server.learners.gradient import GradientRounds

# By the name that `Arm.learner` gives.
LEARNERS: dict[str, type[Learner]] = {"exact": ExactLogistic, "fit": FitAtSite, "gradient": GradientRounds}
