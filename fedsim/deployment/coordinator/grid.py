"""A Flower Grid over the SuperLink that resends what was lost, and waits as the scenario says."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fedsim.deployment.coordinator.absences import Absences, owed_consolidations
from fedsim.deployment.coordinator.presence import Presence, Seat, Stage
from fedsim.deployment.coordinator.waiting import Waiter
from fedsim.deployment.transport.superlink import FlowerRun
from fedsim.protocol.flower import Error, Message, Run, RunGrid, from_content, to_content
from fedsim.protocol.messages import Action, Fault, Packet
from fedsim.server.sites import EXCUSED
from fedsim.study.job_folder import JobFolder


@dataclass
class Errand:
    """One request on its way to one site, and back."""

    site: str
    request: Message
    owed: list[Path] = field(default_factory=list)  # consolidations to send first
    reply: Message | None = None
    _seat: Seat | None = None

    def pursue(self, run: FlowerRun, presence: Presence) -> None:
        """Takes the next step, if one can be taken now."""
        seat = presence.seats.get(self.site)
        if self.reply is not None or seat is None:
            return
        if seat is self._seat and seat.stage is Stage.ANSWERED:
            self._receive(run.pull(seat.request))
            presence.expect(seat, "")
        if self.reply is not None or self.site in presence.absent:
            return
        if seat is not self._seat or seat.stage is Stage.IDLE:
            self._seat = seat
            presence.expect(seat, run.push(self._next_request(), seat.node))

    def _next_request(self) -> Message:
        if not self.owed:
            return self.request
        content = to_content(Packet.from_bytes(self.owed[0].read_bytes()))
        return Message(content, self.request.metadata.dst_node_id, Action.CONSOLIDATE.value)

    def _receive(self, answer: Message | None) -> None:
        """The reply is rebuilt, so that it is credited to the site that was asked."""
        if answer is None:
            return
        if answer.has_error():
            code = answer.error.code if answer.error.code in list(Fault) else Fault.UNEXPECTED
            self.reply = Message(Error(int(code)), reply_to=self.request)
        elif self.owed:
            self.owed.pop(0).unlink()
        else:
            self.reply = Message(answer.content, reply_to=self.request)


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
        self._errands: dict[str, Errand] = {}
        self.set_run(Run.create_empty(run.id))

    def get_node_ids(self) -> list[int]:
        return list(self._sites)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        """A site has one request at a time, so its name serves as the id."""
        pushed = []
        for message in messages:
            site = self._sites[message.metadata.dst_node_id]
            self._errands[site] = Errand(
                site, message, owed_consolidations(self._job, site) if self._job else []
            )
            pushed.append(site)
        self._unanswered(pushed)
        return pushed

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        sites = [site for site in message_ids if site in self._errands]
        self._unanswered(sites)
        replies = {site: reply for site in sites if (reply := self._errands[site].reply) is not None}
        self._errands = {site: errand for site, errand in self._errands.items() if site not in replies}
        return list(replies.values())

    def _unanswered(self, sites: list[str]) -> list[str]:
        for site in sites:
            self._errands[site].pursue(self._flower_run, self._waiter.presence)
        return [site for site in sites if self._errands[site].reply is None]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """Every message gets a reply, or an excuse. The scenario's wait takes the place of `timeout`."""
        sites = self.push_messages(messages)
        if not sites:
            return []
        request = self._errands[sites[0]].request
        kind = request.metadata.message_type
        excused = self._waiter.wait(len(sites), lambda: self._unanswered(sites), f"to answer {kind}")
        for site in excused:
            self._errands[site].reply = Message(Error(EXCUSED), reply_to=self._errands[site].request)
        if self._absences is not None and (excused or self._absences.missed):
            self._absences.note(Action(kind), from_content(request.content), sites, excused)
        return self.pull_messages(sites)
