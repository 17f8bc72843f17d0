"""A Flower Grid over the SuperLink that resends what was lost, and waits as the scenario says."""

from collections.abc import Iterable, Mapping

from fedsim.deployment.coordinator.waiting import (
    Absences,
    PendingRequest,
    Waiter,
    owed_consolidations,
)
from fedsim.deployment.transport.superlink import FlowerRun
from fedsim.protocol.flower import Error, Message, Run, RunGrid, from_content
from fedsim.protocol.handshake import fewest_answers
from fedsim.protocol.messages import Action
from fedsim.server.sites import AWAITED, EXCUSED
from fedsim.study.job_folder import JobFolder


class LinkGrid(RunGrid):
    """Its node ids are the job's own. The SuperLink's change with each start, and with each new key."""

    def __init__(
        self,
        run: FlowerRun,
        waiter: Waiter,
        nodes: Mapping[str, int],
        job: JobFolder | None = None,
        absences: Absences | None = None,
    ) -> None:
        self._flower_run, self._waiter, self._job, self._absences = run, waiter, job, absences
        self._sites = {node: site for site, node in nodes.items()}
        self._pending: dict[str, PendingRequest] = {}
        self.set_run(Run.create_empty(run.id))

    def get_node_ids(self) -> list[int]:
        return list(self._sites)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        """A site has one request at a time, so its name serves as the id."""
        pushed = []
        for message in messages:
            site = self._sites[message.metadata.dst_node_id]
            self._pending[site] = PendingRequest(
                site, message, owed_consolidations(self._job, site) if self._job else []
            )
            pushed.append(site)
        self._unanswered(pushed)
        return pushed

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        sites = [site for site in message_ids if site in self._pending]
        self._unanswered(sites)
        replies = {site: reply for site in sites if (reply := self._pending[site].reply) is not None}
        self._pending = {site: pending for site, pending in self._pending.items() if site not in replies}
        return list(replies.values())

    def _unanswered(self, sites: list[str]) -> list[str]:
        for site in sites:
            self._pending[site].step(self._flower_run, self._waiter.presence)
        return [site for site in sites if self._pending[site].reply is None]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """Every message gets a reply, or an excuse. The scenario's wait takes the place of `timeout`."""
        sites = self.push_messages(messages)
        if not sites:
            return []
        request = self._pending[sites[0]].request
        kind = request.metadata.message_type
        needed = fewest_answers(len(sites), len(self._sites), self._waiter.quorum)
        needed = len(sites) if request.metadata.group_id == AWAITED else needed
        excused = self._waiter.wait(len(sites), lambda: self._unanswered(sites), f"to answer {kind}", needed)
        for site in excused:
            self._pending[site].reply = Message(Error(EXCUSED), reply_to=self._pending[site].request)
        if self._absences is not None and (excused or self._absences.missed):
            self._absences.note(Action(kind), from_content(request.content), sites, excused)
        return self.pull_messages(sites)
