"""`fedsim server`: runs a scenario's arms with real sites, and writes the folder that a simulation would."""

import functools
import secrets
import shutil
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rich.console import Console

from fedsim.compute import repeatable
from fedsim.core.errors import FedsimError
from fedsim.core.storage import write_file
from fedsim.data.cohort import Description
from fedsim.deployment.coordinator.agreement import agree
from fedsim.deployment.coordinator.grid import LinkGrid
from fedsim.deployment.coordinator.host import Host, hosting, send_results
from fedsim.deployment.coordinator.members import Members
from fedsim.deployment.coordinator.scores import Scoring, is_scored
from fedsim.deployment.coordinator.waiting import MISSED_FILE, Absences
from fedsim.deployment.files import require_unused
from fedsim.deployment.kits import Address, ServerKit
from fedsim.deployment.transport.superlink import Stopped
from fedsim.protocol.flower import SUPERLINK_NODE, Context, RecordDict
from fedsim.protocol.handshake import Proposal, printable
from fedsim.report.page import write_report
from fedsim.results.run_folder import claimed
from fedsim.results.tables import write_tables
from fedsim.results.terminal import say, show_results, showing_progress
from fedsim.server import app as server
from fedsim.server.job import Job, plan_jobs
from fedsim.server.sites import Sites
from fedsim.study.job_folder import MEMBERS_FILE
from fedsim.study.record import RECORD_FILE, DeploymentNotes, RunRecord
from fedsim.study.scenario import Scenario

_DEVICE = "cpu"  # the coordinator only averages


class Coordinator:
    def __init__(
        self, scenario: Scenario, kit: ServerKit, out: Path, invocation: dict[str, Any], console: Console
    ) -> None:
        self._kit, self._out, self._invocation, self._console = kit, out, invocation, console
        self._tell = functools.partial(say, console)
        skipped = [name for name, arm in scenario.arms.items() if arm.scope == "centralized"]
        self._scenario = _deployable(scenario, skipped)
        if skipped:
            self._tell(
                f"Skipping {', '.join(skipped)}: a centralized arm needs every site's data in one place."
            )
        self._cohort, begun = _begun_study(out, scenario)
        self._notes = begun or DeploymentNotes(study=secrets.token_hex(8), sites={}, served=[])
        self._notes.skipped_arms = skipped
        self._record: RunRecord

    def run(self, address: Address) -> None:
        proposal = Proposal.of(self._scenario, self._notes.study)
        members = Members(proposal, self._sites(), self._out, begun=self._cohort is not None)
        self._notes.study = members.proposal.study
        with ExitStack() as stack:
            if self._cohort is not None:
                stack.enter_context(claimed(self._out, self._new_record(self._cohort)))
            host = stack.enter_context(
                hosting(self._kit, address, members, self._scenario.deployment, self._tell)
            )
            cohort = self._handshake(host, members)
            host.reception.settle(cohort)
            if self._cohort is None:
                stack.enter_context(claimed(self._out, self._new_record(cohort)))

            jobs, absences = (
                plan_jobs(self._scenario, cohort, self._out.resolve(), deployed=True),
                Absences(self._out),
            )
            failures = self._train(host, jobs, absences)
            self._score(host, [job for job in jobs if job.name not in failures], absences)
            self._conclude(host, absences, failures)
            self._end(host, members.sites, jobs, list(failures))
        if failures:
            raise FedsimError("\n".join(failures.values()))

    def _sites(self) -> list[str]:
        members = list(self._cohort.sites) if self._cohort else self._kit.roster().sites
        quorum = self._scenario.deployment.quorum
        if not members:
            raise FedsimError(f"{self._kit.folder} has no site. Add one with 'fedsim federation add'.")
        if quorum is not None and quorum > len(members):
            raise FedsimError(
                f"deployment.quorum is {quorum}, and the study has {len(members)} sites. Lower it."
            )
        return members

    def _handshake(self, host: Host, members: Members) -> Description:
        if self._cohort is None:
            self._notes.left_out = host.gather_keys()
        self._tell(f"The study's fingerprint is {members.proposal.fingerprint}.")
        cohort = self._cohort or agree(
            members.sites, host.gather_approvals(), self._scenario.data.periods.order
        )
        self._notes.fingerprints = list(
            dict.fromkeys([*self._notes.fingerprints, members.proposal.fingerprint])
        )
        return cohort

    def _new_record(self, cohort: Description) -> RunRecord:
        self._record = RunRecord.begin(self._scenario, cohort, _DEVICE, self._invocation)
        self._record.deployment = self._notes
        return self._record

    def _save(self, host: Host) -> None:
        """Records the terms of each site that has joined, and names those that can change the results."""
        for site, session in sorted(dict(host.reception.presence.sessions).items()):
            terms = session.introduction.model_dump(include={"min_cell", "device", "torch"})
            if terms != self._notes.sites.get(site):
                self._notes.sites[site] = terms
                ours = {"min_cell": self._scenario.min_cell, "device": _DEVICE}
                ours["torch"] = self._record.versions["torch"]
                if own := [f"{key} {value}" for key, value in terms.items() if value != ours[key]]:
                    self._tell(printable(f"{site} uses {', '.join(own)}, so a simulation here may differ."))
        self._record.write(self._out)

    def _train(self, host: Host, jobs: list[Job], absences: Absences) -> dict[str, str]:
        """Returns why arms failed."""
        failures = {}
        folders = {arm: [job.folder for job in jobs if job.name == arm] for arm in self._scenario.arms}
        with showing_progress(self._console, folders), repeatable(_DEVICE):
            for job in jobs:
                if job.name not in failures and not job.folder.log.exists():
                    self._save(host)
                    if failure := _run_job(host, job, absences):
                        failures[job.name] = f"Arm {job.name} failed with seed {job.seed}: {failure}"
        return failures

    def _score(self, host: Host, jobs: list[Job], absences: Absences) -> None:
        if jobs and not is_scored(self._out, jobs):
            with host.link.new_run() as run:
                grid = LinkGrid(run, host.waiter, jobs[0].nodes, absences=absences)
                Scoring(Sites(grid, jobs[0].nodes, jobs[0].quorum_sums), jobs, self._record).scores().write(
                    self._out
                )

    def _conclude(self, host: Host, absences: Absences, failures: dict[str, str]) -> None:
        missed = self._notes.missed = dict(Counter(each.site for each in absences.missed))
        finished = [arm for arm in self._scenario.arms if arm not in failures]
        results = write_tables(self._out, self._record, finished)
        self._record.end(failures)
        self._save(host)
        write_report(self._out)
        show_results(self._console, results, self._record)
        if missed:
            counts = ", ".join(f"{site} ({count})" for site, count in sorted(missed.items()))
            say(
                self._console,
                f"Missed requests: {counts}. Arms may have trained and been scored on different patients; "
                f"{self._out / MISSED_FILE} lists each.",
                "yellow",
            )

    def _end(self, host: Host, members: list[str], jobs: list[Job], failed_arms: list[str]) -> None:
        served = self._notes.served

        def note_served(site: str) -> None:
            if not failed_arms:
                served.append(site)
                self._save(host)

        send_results(host, [site for site in members if site not in served], jobs, failed_arms, note_served)
        if not failed_arms and (left := [site for site in members if site not in served]):
            self._tell(
                f"No models reached {', '.join(left)}. The same command sends them, once a client runs."
            )


def _deployable(scenario: Scenario, skipped: list[str]) -> Scenario:
    for name, variants in scenario.sweeps.items():
        if set(variants) - set(skipped):
            raise FedsimError(
                f"The arm {name} has a sweep, which runs only in simulation. Remove it, and write the chosen "
                "values into the scenario."
            )
    arms = {name: arm for name, arm in scenario.arms.items() if name not in skipped}
    if not arms:
        raise FedsimError(
            "Centralized arms need every site's data in one place. Add a federated or local arm."
        )
    return scenario.model_copy(update={"arms": arms, "sweeps": {}, "arm_data": {}})


def _begun_study(out: Path, scenario: Scenario) -> tuple[Description | None, DeploymentNotes | None]:
    if not (out / RECORD_FILE).exists():
        if not (out / MEMBERS_FILE).exists():
            require_unused(out)
        return None, None
    record = RunRecord.read(out)
    if record.deployment is None:
        raise FedsimError(f"{out} holds a simulation. Choose another --out.")
    if scenario.data.differences(record.scenario.data):
        raise FedsimError(f"{out} holds a run with other data settings. Choose another --out.")
    if not (out / MEMBERS_FILE).exists():
        raise FedsimError(
            f"{out} has no {MEMBERS_FILE}, so it cannot be resumed: an earlier fedsim wrote it, or the file "
            "was lost. 'fedsim report' still opens it. Choose another --out."
        )
    return record.description, record.deployment


def _run_job(host: Host, job: Job, absences: Absences) -> str | None:
    """One Flower run, which goes on from the job's checkpoints. Returns why it failed, or None."""
    folder = job.folder
    folder.work.mkdir(parents=True, exist_ok=True)
    folder.errors.unlink(missing_ok=True)
    with host.link.new_run() as run:
        context = Context(run.id, SUPERLINK_NODE, {}, RecordDict(), {"job": job.model_dump_json()})
        try:
            server.app(LinkGrid(run, host.waiter, job.nodes, folder, absences), context)
        except (Stopped, OSError):
            raise
        except FedsimError as error:
            return str(error)
        except Exception as error:
            write_file(folder.errors, traceback.format_exc().encode())
            return f"{type(error).__name__}: {error}. Details: {folder.errors}"
    shutil.rmtree(folder.work)
    return None
