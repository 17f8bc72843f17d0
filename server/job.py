"""One arm with one seed, as the ServerApp receives it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedsim.core.schema import Schema
from fedsim.core.settings import Settings, find_spelling
from fedsim.data.cohort import ALL, Description, Provenance
from fedsim.data.source import SiteGrouping
from fedsim.protocol.messages import Task
from fedsim.saved_model import ModelCard
from fedsim.study.arm import Arm, Deployment
from fedsim.study.job_folder import JobFolder
from fedsim.study.scenario import Scenario

FIRST_NODE = 2  # Flower keeps 1 for the server


class Job(Settings):
    name: str
    arm: Arm
    seed: int
    min_cell: int
    deployment: Deployment = Deployment()
    features: Schema
    periods: tuple[str, ...]
    provenance: Provenance
    data: dict[str, Any]
    nodes: dict[str, int]  # each site's Flower node; a centralized arm has the one site `all`
    out: Path
    first_period: Path | None = None  # a folder in common with the arms that start as this one does
    deployed: bool = False  # to real hospitals

    @property
    def scaling_sums(self) -> Path | None:
        return self.out / "sums" / "scaling" if self.deployed else None

    @property
    def quorum_sums(self) -> Path | None:
        """Where the latest sums are kept, if they may go on without some of their sites."""
        return self.out / "sums" / "latest" if self.deployed and self.deployment.quorum else None

    @property
    def folder(self) -> JobFolder:
        return JobFolder.of(self.out, self.name, self.seed)

    @property
    def federations(self) -> list[list[str]]:
        sites = sorted(self.nodes)
        return [[site] for site in sites] if self.arm.scope == "local" else [sites]

    @property
    def stages(self) -> tuple[str, ...]:
        """The period that each stage of training reaches."""
        return self.periods if self.arm.arrival == "incremental" else self.periods[-1:]

    def taking_part(self, sites: Sequence[str], stage: int) -> list[str]:
        """Not those that are held out, have not joined yet, or have left and taken their records."""
        settings = SiteGrouping.model_validate(self.data.get("sites", {}))

        def period_of(site: str, periods: dict[str, str]) -> int:
            name = find_spelling(site, periods)
            period = find_spelling(periods[name], self.periods) if name else None
            return self.periods.index(period) if period and self.arm.arrival == "incremental" else stage

        present = [
            site
            for site in sites
            if period_of(site, settings.joins) <= stage <= period_of(site, settings.leaves)
        ]
        return [site for site in present if not find_spelling(site, settings.held_out)]

    def task(self, stage: int) -> Task:
        return Task(
            **dict(self.arm),
            arm=self.name,
            seed=self.seed,
            min_cell=self.min_cell,
            periods=self.periods,
            stage=stage,
        )

    def model_card(self) -> ModelCard:
        return ModelCard(
            model=self.arm.model, features=self.features, provenance=self.provenance, data=self.data
        )


def plan_jobs(scenario: Scenario, cohort: Description, out: Path, deployed: bool = False) -> list[Job]:
    return [
        Job(
            name=name,
            arm=arm,
            seed=seed,
            deployment=scenario.deployment,
            min_cell=scenario.min_cell,
            features=cohort.features,
            periods=cohort.periods,
            provenance=cohort.provenance,
            data=scenario.data.portable(),
            nodes={
                site: node
                for node, site in enumerate([ALL] if arm.scope == "centralized" else cohort.sites, FIRST_NODE)
            },
            out=out,
            deployed=deployed,
        )
        for name, arm in scenario.arms.items()
        for seed in scenario.seeds
    ]
