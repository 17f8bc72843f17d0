"""`fedsim client`: takes part in the coordinator's study, from the handshake to the final model.

Its loop takes the place of Flower's SuperNode, which would run whatever code a run's bundle holds.
"""

import functools
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from fedsim.clients.app import close_sites
from fedsim.clients.audit import AUDIT_FILE, Audit
from fedsim.clients.release import introduce
from fedsim.compute import choose_device, repeatable
from fedsim.core.errors import FedsimError
from fedsim.core.storage import PrivateLog
from fedsim.deployment.files import locked
from fedsim.deployment.hospital.approval import read_choice, require_approval
from fedsim.deployment.hospital.participation import Participation, require_acceptable
from fedsim.deployment.hospital.study_folder import StudyFolder
from fedsim.deployment.kits import SiteKit
from fedsim.deployment.kits.policy import Policy
from fedsim.deployment.transport.connection import Connection, NotJoined, Unreachable, beating
from fedsim.protocol.flower import Message, from_content
from fedsim.protocol.handshake import Closing, Dismissal, Offer, printable

ERROR_FILE = "error.log"
T = TypeVar("T")
_RETRY_SECONDS = 1
_GOODBYE_TRIES = 10


class Node:
    def __init__(self, connection: Connection, tell: Callable[[str], None]) -> None:
        self.connection, self._tell = connection, tell

    def patiently(self, call: Callable[[], T]) -> T:
        """Waits out a stopped coordinator or a broken link, however long it takes."""
        waited = False
        while True:
            try:
                result = call()
            except Unreachable as error:
                if not waited:
                    self._tell(f"{error} Trying until it answers.")
                waited = True
                time.sleep(_RETRY_SECONDS)
                continue
            if waited:
                self._tell("The coordinator answers.")
            return result

    def serve(self, answer: Callable[[Message], Message]) -> Message:
        """Answers requests until one dismisses the site, and returns that one."""
        with beating(self.connection.heartbeat):
            while True:
                request = self.patiently(self.connection.poll)
                if request is None:
                    continue
                reply = answer(request)
                if request.metadata.message_type == Closing.DISMISS and reply.has_content():
                    self._say_goodbye(reply)
                    return request
                self.patiently(functools.partial(self.connection.reply, reply))

    def _say_goodbye(self, reply: Message) -> None:
        """The site has all it needs, and the coordinator may be gone already."""
        for _ in range(_GOODBYE_TRIES):
            try:
                return self.connection.reply(reply)
            except NotJoined:
                return None
            except Unreachable:
                time.sleep(_RETRY_SECONDS)
        return None


def take_part(kit: SiteKit, policy: Policy, tell: Callable[[str], None], approve: str | None = None) -> None:
    """`approve` is a fingerprint, or `any`."""
    choice = None if approve is None else read_choice(approve)
    device, node = choose_device(policy.device), Node(Connection(kit), tell)
    policy.out.mkdir(mode=0o700, parents=True, exist_ok=True)
    errors = PrivateLog(policy.out / ERROR_FILE)
    logging.basicConfig(handlers=[errors], format="%(asctime)s %(message)s")
    in_use = f"A client already runs in {policy.out}. Stop it, or leave it to its work."
    with locked(policy.out, in_use), repeatable(device, cores=None), node.connection.http:
        while True:
            with suppress(NotJoined):
                return _one_session(node, policy, device, choice, tell)
            time.sleep(_RETRY_SECONDS)


def give_key(connection: Connection, out: Path, offer: Offer) -> None:
    key = StudyFolder(out, offer.proposal.study).public_key
    if offer.proposal.keys.get(offer.site) != key.key:
        connection.give_key(introduce(key, "key", Audit(out, key.study)))


def _offer_with_every_key(node: Node, policy: Policy, tell: Callable[[str], None]) -> Offer:
    first = node.patiently(node.connection.offer)
    require_acceptable(policy, first)  # now, and not after a long wait for the others
    node.patiently(lambda: give_key(node.connection, policy.out, first))
    told: tuple[str, ...] = ()
    while True:
        offer = node.patiently(node.connection.offer)
        if offer.proposal.study != first.proposal.study or offer.site not in offer.proposal.keys:
            raise NotJoined
        if not offer.awaited:
            return offer
        if offer.awaited != told:
            tell(f"Waiting for the keys of {printable(', '.join(offer.awaited))}.")
        told = offer.awaited
        time.sleep(_RETRY_SECONDS)


def _one_session(
    node: Node, policy: Policy, device: str, choice: str | None, tell: Callable[[str], None]
) -> None:
    """Lasts until the study ends, its proposal changes or the coordinator restarts."""
    connection, offer = node.connection, _offer_with_every_key(node, policy, tell)
    close_sites()
    study = Participation(policy, device, offer, tell)
    require_approval(study, choice, tell)
    connection.replies, introduction = (
        study.kept.replies,
        introduce(study.introduction, "introduction", study.audit),
    )
    node.patiently(lambda: connection.join(introduction))
    tell(
        f"Joined {printable(offer.proposal.scenario)} as {offer.site}, with {study.stays:,} stays, min_cell "
        f"{study.introduction.min_cell} and device {device}. All that leaves is in {policy.out / AUDIT_FILE}"
    )

    def answer(request: Message) -> Message:
        reply = study.answer(request)
        study.kept.count_reply()
        connection.replies = study.kept.replies
        return reply

    dismissal = Dismissal.model_validate(from_content(node.serve(answer).content).fields)
    models = study.folder / "models"
    tell(
        f"The study has ended. Models: {models}" if models.exists() else "The study has ended, with no model."
    )
    if dismissal.failed_arms:
        raise FedsimError(
            f"These arms did not finish: {printable(', '.join(dismissal.failed_arms))}. "
            "If the coordinator tries them again, run the same command again."
        )
