"""A whole deployed study in this process, up to its tables, beside those that its rows would give."""

import shutil
from functools import cached_property

import pandas as pd

from fedsim.clients.app import NodeConfig
from fedsim.clients.shard import Shard
from fedsim.clients.store import Store
from fedsim.data.cohort import open_cohort
from fedsim.deployment.coordinator.scores import Scoring
from fedsim.deployment.hospital.home import train_at_home
from fedsim.deployment.hospital.scores import ACTIONS, HomeScores
from fedsim.protocol.handshake import Proposal
from fedsim.protocol.messages import Action
from fedsim.results.summed.figures import SCORES_FILE
from fedsim.results.tables import write_tables
from fedsim.server.job import plan_jobs
from fedsim.server.sites import Sites
from fedsim.simulation.assignment import Assignment
from fedsim.study.job_folder import JobFolder
from fedsim.study.record import RunRecord
from hospitals import Hospitals


class DeployedStudy(Hospitals):
    def __init__(self, scenario, cohort_folder, folder):
        self.scenario, self.cohort, self.folder = scenario, open_cohort(cohort_folder), folder
        self.out, description = folder / "out", self.cohort.description
        self.jobs = plan_jobs(scenario, description, self.out, deployed=True)
        self.record = RunRecord.begin(
            scenario, description, "cpu", {"scenario": "", "data": None, "arms": [], "overrides": {}}
        )
        super().__init__(Assignment(job=self.jobs[0], cohort=cohort_folder, device="cpu"), folder)
        self.withholding = set()  # by policy

    def home(self, site):
        return Store(self.folder / site / "state").home

    def train(self):
        for job in self.jobs:
            self.run(job)
        return self

    def score(self):
        """Each call is another study's last phase, on the same models."""
        shutil.rmtree(self.out / "sums", ignore_errors=True)
        scopes, self.exchanges = {name: arm.scope for name, arm in self.scenario.arms.items()}, []
        self._scores = {}
        for site in self.job.nodes:
            shutil.rmtree(self.folder / site / "sent", ignore_errors=True)
            shard = Shard(self.cohort, site)
            self._scores[site] = HomeScores(
                site, shard, self.home(site), site not in self.withholding, scopes
            )
        self.stored = Scoring(Sites(self.grid, self.job.nodes), self.jobs, self.record).scores()
        self.stored.write(self.out)
        return write_tables(self.out, self.record, list(self.scenario.arms))

    def courier(self, requests):
        action = requests and Action(requests[0][0].metadata.message_type)
        if action not in (*ACTIONS, Action.TRAIN_AT_HOME):
            return super().courier(requests)
        for request, config in requests:
            node = NodeConfig(**config)

            def at_home(_action, task, _arrays, node=node):
                return train_at_home(node, Proposal.of(self.scenario, "0" * 16), task, self.folder / "models")

            compute = self._scores[node.site].answer if action in ACTIONS else at_home
            self.exchanges.append((node.site, request, node.release.answer(request, compute)))
        return [reply for _, _, reply in self.exchanges[-len(requests) :]]

    def rows(self, arm, seed=0, file="scores", sites=None):
        paths = [getattr(JobFolder.of(self.home(site), arm, seed), file) for site in sites or self.job.nodes]
        return pd.concat([pd.read_parquet(path) for path in paths if path.exists()], ignore_index=True)

    @cached_property
    def exact(self):
        """The tables that a simulation works out, from all hospitals' rows."""
        folder = shutil.copytree(self.out, self.folder / "exact", ignore=shutil.ignore_patterns(SCORES_FILE))
        for job in self.jobs:
            for file in ("scores", "validation"):
                path = getattr(JobFolder.of(folder, job.name, job.seed), file)
                self.rows(job.name, job.seed, file).to_parquet(path)
        return write_tables(folder, self.record, list(self.scenario.arms))
