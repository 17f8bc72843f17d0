"""Opens the coordinator to its sites, gathers them, and at the end sends each its models."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from fedsim.core.storage import read_arrays
from fedsim.deployment.coordinator.members import Members
from fedsim.deployment.coordinator.reception import Reception
from fedsim.deployment.coordinator.waiting import PendingRequest, Waiter
from fedsim.deployment.kits import Address, ServerKit
from fedsim.deployment.transport.gateway import listen, serving
from fedsim.deployment.transport.superlink import SuperLink, running_superlink
from fedsim.protocol.flower import Message, to_content
from fedsim.protocol.handshake import Closing, Delivery, Dismissal, Introduction
from fedsim.protocol.messages import Packet
from fedsim.saved_model import WEIGHTS_FILE
from fedsim.server.job import Job
from fedsim.study.arm import Deployment


@dataclass(frozen=True)
class Host:
    link: SuperLink
    reception: Reception
    waiter: Waiter

    def gather_keys(self) -> list[str]:
        """Returns the sites that a quorum leaves out of the study."""
        members = self.reception.members
        self.waiter.wait(len(members.sites), members.awaited, "to give a key")
        return self.reception.leave_out_awaited()

    def gather_approvals(self) -> dict[str, Introduction]:
        sites, sessions = self.reception.members.sites, self.reception.presence.sessions

        def wait() -> None:
            self.waiter.wait(len(sites), lambda: set(sites) - set(sessions), "to approve the study and join")

        wait()
        self.reception.fix_keys()
        wait()  # in case a key changed at the last moment
        return {site: session.introduction for site, session in dict(sessions).items()}


@contextmanager
def hosting(
    kit: ServerKit, address: Address, members: Members, rules: Deployment, tell: Callable[[str], None]
) -> Iterator[Host]:
    with listen(address) as listener, running_superlink(kit) as link:
        reception = Reception(kit, link, members, tell)
        with serving(listener, kit, reception):
            tell(f"Listening on {Address(*listener.getsockname()[:2])} for {', '.join(members.sites)}.")
            yield Host(link, reception, Waiter(rules, kit, link, reception.presence, tell))


def _closing_requests(site: str, jobs: Sequence[Job], failed_arms: Sequence[str]) -> Iterator[PendingRequest]:
    def pending(kind: Closing, packet: Packet) -> PendingRequest:
        return PendingRequest(site, Message(to_content(packet), 0, kind.value))

    for job in jobs:
        weights = job.folder.model(site if job.arm.scope == "local" else None) / WEIGHTS_FILE
        if job.folder.log.exists() and weights.exists():
            delivery = Delivery(arm=job.name, seed=job.seed, card=job.model_card().model_dump(mode="json"))
            yield pending(Closing.DELIVER, Packet(delivery.model_dump(mode="json"), read_arrays(weights)))
    yield pending(Closing.DISMISS, Packet(Dismissal(failed_arms=tuple(failed_arms)).model_dump(mode="json")))


def send_results(
    host: Host,
    sites: Sequence[str],
    jobs: Sequence[Job],
    failed_arms: Sequence[str],
    note_served: Callable[[str], None],
) -> None:
    """Each site goes at its own pace. One that cannot store a model is dismissed, but not noted as served."""
    presence = host.reception.presence
    with host.link.new_run() as run:
        queues = {site: _closing_requests(site, jobs, failed_arms) for site in sites}
        current, troubled = {site: next(queue) for site, queue in queues.items()}, set()

        def unfinished() -> list[str]:
            for site, pending in list(current.items()):
                pending.step(run, presence)
                if pending.reply is None:
                    continue
                if pending.reply.has_error():
                    troubled.add(site)
                if following := next(queues[site], None):
                    current[site] = following
                    continue
                del current[site]
                if site not in troubled:
                    note_served(site)
            return list(current)

        host.waiter.wait(len(sites), unfinished, "to receive the results", needed=0)
