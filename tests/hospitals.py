"""Real hospitals' sites and releases, with masks and logs, in this process and without a network."""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedsim.clients.app import close_sites
from fedsim.clients.audit import Audit
from fedsim.clients.release import Hospital
from fedsim.protocol.flower import Error, Message
from fedsim.protocol.sums import MaskKeys
from fedsim.server.app import run_job
from fedsim.server.sites import AWAITED, EXCUSED
from fedsim.simulation.grid import LocalGrid, answer_here
from fedsim.study.arm import Deployment


class Hospitals:
    def __init__(self, assignment, folder, quorum=None, **policy):
        self.job = assignment.job.model_copy(
            update={"deployed": True, "deployment": Deployment(quorum=quorum)}
        )
        keys = {site: X25519PrivateKey.generate() for site in self.job.nodes}
        roster = {site: key.public_key() for site, key in keys.items()}
        terms = {"min_cell": 1, "own_scores": True, "clear_updates": False} | policy
        self.configs = {}
        for site, node in self.job.nodes.items():
            (home := folder / site).mkdir(parents=True)
            hospital = Hospital(
                keys=MaskKeys("study", keys[site], roster),
                audit=Audit(home, "study"),
                sent=home / "sent",
                **terms,
            )
            places = {"cohort": str(assignment.cohort), "state": str(home / "state")}
            self.configs[node] = {"site": site, "device": "cpu", "hospital": hospital, **places}
        self.exchanges = []  # each site, request and reply, those that came too late included
        self.is_late = lambda _site, _request: False

    def courier(self, requests):
        replies = []
        for request, config in requests:
            (reply,) = answer_here([(request, config)])
            self.exchanges.append((config["site"], request, reply))
            late = self.is_late(config["site"], request) and request.metadata.group_id != AWAITED
            replies.append(Message(Error(EXCUSED), reply_to=request) if late else reply)
        return replies

    @property
    def grid(self):
        return LocalGrid(self.configs, self.courier)

    def run(self, job=None):
        job = job or self.job
        job.folder.work.mkdir(parents=True, exist_ok=True)
        try:
            run_job(job, self.grid)
        finally:
            close_sites()
        return job.folder
