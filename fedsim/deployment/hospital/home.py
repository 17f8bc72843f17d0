"""A hospital's own model never leaves it, so a `local` arm runs here, as a simulation of one site."""

import shutil
from pathlib import Path

from fedsim.clients.app import NodeConfig, open_site
from fedsim.clients.store import Store
from fedsim.core.storage import read_json
from fedsim.data.cohort import open_cohort
from fedsim.protocol.handshake import Proposal
from fedsim.protocol.messages import Action, Answer, Fault, HomeLog, SiteFault, Task
from fedsim.server.job import FIRST_NODE, Job
from fedsim.simulation.assignment import Assignment
from fedsim.simulation.worker import simulate
from fedsim.study.job_folder import JOB_FORMAT_VERSION

_LOGGED = ("sites", "period", "sat_out", "rounds", "kept_round", "seconds")


def train_at_home(node: NodeConfig, proposal: Proposal, task: Task, models: Path) -> Answer:
    """Leaves the job's folder in the site's state, and its model in `models`."""
    cohort = open_cohort(Path(node.cohort)).description
    job = Job(
        name=task.arm,
        arm=proposal.arms[task.arm],
        seed=task.seed,
        min_cell=task.min_cell,
        features=cohort.features,
        periods=task.periods,
        provenance=cohort.provenance,
        data=proposal.data,
        nodes={node.site: FIRST_NODE},
        out=Store(Path(node.state)).home,
    )
    assignment = Assignment(job=job, cohort=Path(node.cohort), device=node.device)
    if not job.folder.predictions.exists() and (failure := simulate(assignment)):
        raise SiteFault(Fault.UNEXPECTED) from RuntimeError(failure)
    if has_model := job.folder.model(node.site).exists():
        shutil.copytree(job.folder.model(node.site), models, dirs_exist_ok=True)
    stages = []
    for index, stage in enumerate(read_json(job.folder.log, JOB_FORMAT_VERSION)["stages"]):
        stages.append({key: stage[key] for key in _LOGGED if key in stage})
        if stage.get("samples"):  # as a federated arm counts them, without the few patients who are waiting
            counted = open_site(node).answer(Action.DESCRIBE, task.at(stage=index, scope="federated"), {})
            stages[-1]["samples"] = {node.site: counted.fields["samples"]}
        if gate := stage.get("gate", {}).get(node.site):
            stages[-1]["gate"] = {node.site: gate}
    return Answer(HomeLog(has_model=has_model, stages=tuple(stages)).model_dump())
