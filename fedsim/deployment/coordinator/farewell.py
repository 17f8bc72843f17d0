"""The end of a study: each site receives its models, and is told that it may stop."""

from collections.abc import Callable, Iterator, Sequence

from fedsim.core.storage import read_arrays
from fedsim.deployment.coordinator.grid import Errand
from fedsim.deployment.coordinator.hosting import Host
from fedsim.protocol.flower import Message, to_content
from fedsim.protocol.handshake import Closing, Delivery, Dismissal
from fedsim.protocol.messages import Packet
from fedsim.saved_model import WEIGHTS_FILE
from fedsim.server.job import Job


def _errands(site: str, jobs: Sequence[Job], failed_arms: Sequence[str]) -> Iterator[Errand]:
    def errand(kind: Closing, packet: Packet) -> Errand:
        return Errand(site, Message(to_content(packet), 0, kind.value))

    for job in jobs:
        weights = job.folder.model(site if job.arm.scope == "local" else None) / WEIGHTS_FILE
        if job.folder.log.exists() and weights.exists():
            delivery = Delivery(arm=job.name, seed=job.seed, card=job.model_card().model_dump(mode="json"))
            yield errand(Closing.DELIVER, Packet(delivery.model_dump(mode="json"), read_arrays(weights)))
    yield errand(Closing.DISMISS, Packet(Dismissal(failed_arms=tuple(failed_arms)).model_dump(mode="json")))


def see_off(
    host: Host,
    sites: Sequence[str],
    jobs: Sequence[Job],
    failed_arms: Sequence[str],
    note_served: Callable[[str], None],
) -> None:
    """Each site goes at its own pace. One that cannot store a model is dismissed, but not noted as served."""
    presence = host.reception.presence
    with host.link.new_run() as run:
        queues = {site: _errands(site, jobs, failed_arms) for site in sites}
        current, troubled = {site: next(queue) for site, queue in queues.items()}, set()

        def unfinished() -> list[str]:
            for site, errand in list(current.items()):
                errand.pursue(run, presence)
                if errand.reply is None:
                    continue
                if errand.reply.has_error():
                    troubled.add(site)
                if following := next(queues[site], None):
                    current[site] = following
                    continue
                del current[site]
                if site not in troubled:
                    note_served(site)
            return list(current)

        host.waiter.wait(len(sites), unfinished, "to receive the results", needed=0)
