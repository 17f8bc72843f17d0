"""One hospital's part in one study: its introduction, its folder, and its answers."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from fedsim.clients import app as clients
from fedsim.clients.audit import Audit, occasion
from fedsim.clients.release import Hospital
from fedsim.clients.shard import Shard
from fedsim.clients.store import Store
from fedsim.core.arrays import Arrays
from fedsim.core.errors import FedsimError
from fedsim.core.storage import read_arrays
from fedsim.data.cohort import open_cohort
from fedsim.deployment.hospital import scores
from fedsim.deployment.hospital.home import train_at_home
from fedsim.deployment.hospital.site_data import cohort_folder, columns_read
from fedsim.deployment.hospital.study_folder import StudyFolder, Terms
from fedsim.deployment.kits import POLICY_FILE
from fedsim.deployment.kits.policy import Policy
from fedsim.models.layers.site_heads import as_site_head
from fedsim.protocol.flower import Context, Message, RecordDict, from_content
from fedsim.protocol.handshake import Closing, Delivery, Dismissal, Introduction, Offer, printable
from fedsim.protocol.messages import Action, Answer, Fault, Packet, SiteFault, Task
from fedsim.protocol.sums import MaskKeys
from fedsim.saved_model import ModelCard, save_model
from fedsim.study.job_folder import folder_name


def require_acceptable(policy: Policy, offer: Offer) -> Path:
    """Holds the scenario against the policy and the data, and returns the prepared cohort."""
    if (clear := offer.proposal.clear_arms) and not policy.clear_updates:
        raise FedsimError(
            f"The arm {printable(clear[0])} needs this hospital's update without a mask, for the coordinator "
            f"to see. To consent, set 'clear_updates: true' in {POLICY_FILE}; or ask for a study without it."
        )
    return cohort_folder(policy, offer)


def _refuse(_request: Packet) -> None:
    raise SiteFault(Fault.NOT_APPROVED)


class Participation:
    def __init__(self, policy: Policy, device: str, offer: Offer, tell: Callable[[str], None]) -> None:
        """The offer must hold every site's key."""
        self.policy, self.proposal, self.site = policy, offer.proposal, offer.site
        self._tell, self._last_told = tell, ""
        prepared = require_acceptable(policy, offer)
        cohort = open_cohort(prepared)
        description, min_cell = cohort.description, max(policy.min_cell, self.proposal.min_cell)
        self.stays, self.columns = len(cohort.stays), columns_read(offer, prepared)

        self.kept = StudyFolder(policy.out, self.proposal.study)
        self.folder, self.masking_key = self.kept.path, self.kept.masking_key
        public = sorted(self.proposal.keys.items())
        self.roster = {site: X25519PublicKey.from_public_bytes(bytes.fromhex(key)) for site, key in public}
        if self.roster.get(self.site) != self.masking_key.public_key():
            raise FedsimError(
                f"The study's key for {self.site} is not the one in {self.folder}, so a client with another "
                "work folder gave it. Use that folder, and run one client only."
            )
        self._terms = Terms(data=description.fingerprint, min_cell=min_cell)
        self.kept.require_terms(self._terms)
        self.kept.require_roster(self.proposal)

        self.introduction = Introduction(
            approved=self.proposal.fingerprint,
            features=description.features,
            periods=description.periods,
            provenance=description.provenance,
            min_cell=min_cell,
            own_scores=policy.own_scores,
            device=device,
            torch=version("torch"),
        )
        keys = MaskKeys(self.proposal.study, self.masking_key, self.roster)
        self.audit, sent = Audit(policy.out, self.proposal.study), self.folder / "sent"
        hospital = Hospital(min_cell, policy.own_scores, policy.clear_updates, keys, self.audit, sent)
        self._node = clients.NodeConfig(
            self.site, str(prepared), str(self.folder / "state"), device, hospital
        )
        self.release = self._node.release
        home, scopes = (
            Store(Path(self._node.state)).home,
            {name: arm.scope for name, arm in self.proposal.arms.items()},
        )
        self._scores = scores.HomeScores(self.site, Shard(cohort, self.site), home, policy.own_scores, scopes)

    def answer(self, request: Message) -> Message:
        self.kept.fix_terms(self._terms)
        kind = request.metadata.message_type
        if kind in list(Closing):
            return self.release.acknowledge(request, lambda packet: self._close(Closing(kind), packet))
        if self._is_approved(request):
            return self._work(Action(kind), request)
        self._tell(f"Refused {printable(kind)}, which is not part of the approved study.")
        return self.release.acknowledge(request, _refuse)

    def _close(self, kind: Closing, packet: Packet) -> None:
        if kind is Closing.DELIVER:
            self._keep_model(packet)
        else:
            Dismissal.model_validate(packet.fields)

    def _work(self, action: Action, request: Message) -> Message:
        asked = occasion(request)
        doing = printable(f"Working on {asked.get('arm')}, seed {asked.get('seed')}.")
        doing = "Working out the scores." if action in scores.ACTIONS else doing
        if doing != self._last_told:
            self._tell(doing)
            self._last_told = doing
        if action is Action.TRAIN_AT_HOME:
            reply = self.release.answer(request, self._train_at_home)
        elif action in scores.ACTIONS:
            reply = self.release.answer(request, self._scores.answer)
        else:
            reply = clients.app(request, Context(0, 0, vars(self._node), RecordDict(), {}))
        if reply.has_error():
            self._tell(
                f"Could not answer {action}. Only an error code was sent; the error log has the cause."
            )
        return reply

    def _train_at_home(self, _action: Action, task: Task, _arrays: Arrays) -> Answer:
        return train_at_home(self._node, self.proposal, task, self._model_folder(task.arm, task.seed))

    def _model_folder(self, arm: str, seed: int) -> Path:
        return self.folder / "models" / folder_name(arm) / f"seed-{seed}"

    def _is_approved(self, request: Message) -> bool:
        try:
            action, packet = Action(request.metadata.message_type), from_content(request.content)
            task = Task.model_validate(packet.fields)
        except Exception:  # Flower, safetensors, json and pydantic each have their own errors for this
            return False
        # With one of its periods left out or moved, a site would answer about other sets of patients.
        own = self.introduction.periods
        return (
            self.proposal.covers(action, task, packet.arrays)
            and tuple(filter(own.__contains__, task.periods)) == own
        )

    def _keep_model(self, packet: Packet) -> None:
        delivery = Delivery.model_validate(packet.fields)
        if delivery.arm not in self.proposal.arms or delivery.seed not in self.proposal.seeds:
            _refuse(packet)
        head = Store(Path(self._node.state)).final_head(delivery.arm, delivery.seed)
        weights = packet.arrays | (as_site_head(self.site, read_arrays(head)) if head.exists() else {})
        save_model(
            self._model_folder(delivery.arm, delivery.seed), ModelCard.model_validate(delivery.card), weights
        )
