"""One hospital's part in one study: its introduction, its folder, and its answers."""

from collections.abc import Callable
from importlib.metadata import version

from fedsim.clients import app as clients
from fedsim.clients.audit import occasion
from fedsim.core.errors import FedsimError
from fedsim.core.settings import Settings
from fedsim.data.cohort import open_cohort
from fedsim.deployment.files import restore, store
from fedsim.deployment.hospital.site_data import cohort_folder
from fedsim.deployment.kits.policy import Policy
from fedsim.protocol.flower import Context, Message, RecordDict
from fedsim.protocol.handshake import Closing, Delivery, Dismissal, Introduction, Offer, printable
from fedsim.protocol.messages import Action, Packet
from fedsim.saved_model import ModelCard, save_model
from fedsim.study.job_folder import folder_name


class Terms(Settings):
    """What must not change within a study, since its rounds would no longer fit together."""

    data: str
    min_cell: int


class Participation:
    def __init__(self, policy: Policy, device: str, offer: Offer, tell: Callable[[str], None]) -> None:
        self.folder, self._tell, self._last_told = policy.out / f"study-{offer.study}", tell, ""
        prepared = cohort_folder(policy, offer)
        cohort = open_cohort(prepared)
        description, min_cell = cohort.description, max(policy.min_cell, offer.min_cell)
        self.stays = len(cohort.stays)
        self._terms = Terms(data=description.fingerprint, min_cell=min_cell)
        self._terms_file = self.folder / "terms.json"
        self._check_terms()
        self.introduction = Introduction(
            study=offer.study,
            features=description.features,
            periods=description.periods,
            provenance=description.provenance,
            min_cell=min_cell,
            device=device,
            torch=version("torch"),
        )
        places = {"cohort": str(prepared), "state": str(self.folder / "state")}
        config = {"site": offer.site, "device": device, "min_cell": min_cell, **places}
        config |= {"audit": str(policy.out), "study": offer.study}
        self.release = clients.NodeConfig(**config).release  # type: ignore[arg-type]
        self._context = Context(0, 0, config, RecordDict(), {})  # type: ignore[arg-type]

    def _check_terms(self) -> None:
        if not self._terms_file.exists():
            return
        began = restore(self._terms_file, Terms)
        if began != self._terms:
            change = "other data" if began.data != self._terms.data else f"min_cell {began.min_cell}"
            raise FedsimError(
                f"This site began the study with {change} ({self._terms_file}). Go back to that, "
                "or ask the coordinator to start a new study, with another --out."
            )

    def answer(self, request: Message) -> Message:
        if not self._terms_file.exists():
            store(self._terms_file, self._terms)
        kind = request.metadata.message_type
        if kind in list(Action):
            return self._work(Action(kind), request)
        return self.release.acknowledge(request, lambda packet: self._close(Closing(kind), packet))

    def _close(self, kind: Closing, packet: Packet) -> None:
        if kind is Closing.DELIVER:
            self._keep_model(packet)
        else:
            Dismissal.model_validate(packet.fields)

    def _work(self, action: Action, request: Message) -> Message:
        asked = occasion(request)
        doing = printable(f"Working on {asked.get('arm')}, seed {asked.get('seed')}.")
        if doing != self._last_told:
            self._tell(doing)
            self._last_told = doing
        reply = clients.app(request, self._context)
        if reply.has_error():
            self._tell(
                f"Could not answer {action}. Only an error code was sent; the error log has the cause."
            )
        return reply

    def _keep_model(self, packet: Packet) -> None:
        delivery = Delivery.model_validate(packet.fields)
        folder = self.folder / "models" / folder_name(delivery.arm) / f"seed-{delivery.seed}"
        save_model(folder, ModelCard.model_validate(delivery.card), packet.arrays)
