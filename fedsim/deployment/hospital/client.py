"""`fedsim client`: takes part in the coordinator's study, from the handshake to the final model."""

import logging
from collections.abc import Callable
from contextlib import suppress

from fedsim.clients.app import close_sites
from fedsim.compute import choose_device, repeatable
from fedsim.core.errors import FedsimError
from fedsim.deployment.files import locked
from fedsim.deployment.hospital.audit import AUDIT_FILE, Audit
from fedsim.deployment.hospital.node import Node
from fedsim.deployment.hospital.participation import Participation
from fedsim.deployment.kits import SiteKit
from fedsim.deployment.kits.policy import Policy
from fedsim.deployment.transport.connection import Connection, NotJoined
from fedsim.protocol.flower import from_content
from fedsim.protocol.handshake import Dismissal, printable

ERROR_FILE = "error.log"


def take_part(kit: SiteKit, policy: Policy, tell: Callable[[str], None]) -> None:
    device, node = choose_device(policy.device), Node(Connection(kit), tell)
    policy.out.mkdir(mode=0o700, parents=True, exist_ok=True)
    errors = logging.FileHandler(policy.out / ERROR_FILE, encoding="utf-8", delay=True)
    logging.basicConfig(handlers=[errors], format="%(asctime)s %(message)s")
    in_use = f"A client already runs in {policy.out}. Stop it, or leave it to its work."
    with locked(policy.out, in_use), repeatable(device, cores=None), node.connection.http:
        while True:
            with suppress(NotJoined):
                return _one_session(node, policy, device, tell)


def _one_session(node: Node, policy: Policy, device: str, tell: Callable[[str], None]) -> None:
    """Lasts until the study ends or the coordinator restarts."""
    offer = node.patiently(node.connection.offer)
    close_sites()
    study, audit = Participation(policy, device, offer, tell), Audit(policy.out, offer.study)
    introduction = study.introduction.model_dump_json().encode()
    audit.introduction(introduction)
    node.patiently(lambda: node.connection.join(introduction))
    tell(
        f"Joined {printable(offer.scenario)} as {offer.site}, with {study.stays:,} stays, min_cell "
        f"{study.introduction.min_cell} and device {device}. All that leaves is in {policy.out / AUDIT_FILE}"
    )
    dismissal = Dismissal.model_validate(from_content(node.serve(study.answer, audit).content).fields)
    models = study.folder / "models"
    tell(
        f"The study has ended. Models: {models}" if models.exists() else "The study has ended, with no model."
    )
    if dismissal.failed_arms:
        raise FedsimError(
            f"These arms did not finish: {printable(', '.join(dismissal.failed_arms))}. "
            "If the coordinator tries them again, run the same command again."
        )
