"""Opens the coordinator to its sites: the SuperLink, the reception and the gateway, together."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from fedsim.deployment.coordinator.reception import Reception
from fedsim.deployment.coordinator.waiting import Waiter
from fedsim.deployment.kits import ServerKit
from fedsim.deployment.kits.address import Address
from fedsim.deployment.transport.gateway import listen, serving
from fedsim.deployment.transport.superlink import SuperLink, running_superlink
from fedsim.protocol.handshake import Offer
from fedsim.study.arm import Deployment


@dataclass(frozen=True)
class Host:
    link: SuperLink
    reception: Reception
    waiter: Waiter

    def gather(self, members: Sequence[str]) -> None:
        seats = self.reception.presence.seats
        self.waiter.wait(len(members), lambda: [site for site in members if site not in seats], "to join")


@contextmanager
def hosting(
    kit: ServerKit,
    address: Address,
    offer: Offer,
    members: Sequence[str],
    rules: Deployment,
    tell: Callable[[str], None],
) -> Iterator[Host]:
    with listen(address) as listener, running_superlink(kit) as link:
        reception = Reception(kit, link, offer, members, tell)
        with serving(listener, kit, reception):
            tell(f"Listening on {Address(*listener.getsockname()[:2])} for {', '.join(members)}.")
            yield Host(link, reception, Waiter(rules, kit, link, reception.presence, tell))
