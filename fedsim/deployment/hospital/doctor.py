"""`fedsim doctor`: tries all that a client needs, and shows the study without joining it.

It sends the hospital's public masking key, which the fingerprint covers, and nothing else.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from fedsim.compute import choose_device
from fedsim.core.errors import FedsimError
from fedsim.data.cohort import open_cohort
from fedsim.deployment.hospital.approval import show
from fedsim.deployment.hospital.client import give_key
from fedsim.deployment.hospital.participation import Participation, require_acceptable
from fedsim.deployment.hospital.site_data import check_shard, cohort_folder, is_shard
from fedsim.deployment.kits import SiteKit
from fedsim.deployment.kits.policy import Policy
from fedsim.deployment.transport.connection import Connection, NotJoined
from fedsim.protocol.handshake import Offer, printable, software


@dataclass(frozen=True)
class Finding:
    check: str
    passed: bool | None  # None if an earlier fault kept it from being tried
    text: str


class _Untried(Exception):
    pass


class Doctor:
    def __init__(self, kit_folder: Path, read_policy: Callable[[], Policy]) -> None:
        self._folder, self._read_policy = kit_folder, read_policy
        self._kit: SiteKit | None = None
        self._policy: Policy | None = None
        self._offer: Offer | None = None
        self._data_fits = False
        self.account: list[str] = []  # of the study, once it has every hospital's key

    def examine(self) -> Iterator[Finding]:
        checks = {
            "kit": self._check_kit,
            "policy": self._check_policy,
            "connection": self._check_connection,
            "data": self._check_data,
            "device": self._check_device,
            "study": self._check_study,
        }
        for name, check in checks.items():
            try:
                yield Finding(name, True, check())
            except _Untried as obstacle:
                yield Finding(name, None, f"Not tried, since it needs the {obstacle}.")
            except FedsimError as error:
                yield Finding(name, False, str(error))
            except OSError as error:
                yield Finding(
                    name, False, f"{error.filename}: {error.strerror}. Check it and its permissions."
                )

    def _check_kit(self) -> str:
        self._kit = SiteKit(self._folder)
        return f"Site {self._kit.site}. Its key is private, and the coordinator's certificate is in date."

    def _check_policy(self) -> str:
        self._policy = policy = self._read_policy()
        policy.out.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=policy.out).close()
        return f"min_cell is {policy.min_cell}, and {policy.out} can be written."

    def _check_connection(self) -> str:
        if self._kit is None:
            raise _Untried("kit")
        connection = Connection(self._kit)
        with connection.http:
            self._offer = connection.offer()
        return (
            f"{self._kit.address} offers {printable(self._offer.proposal.scenario)}. It knows this key, "
            f"its clock agrees, and both run {software()}."
        )

    def _check_data(self) -> str:
        if self._kit is None or self._policy is None:
            raise _Untried("kit and the policy")
        folder = self._policy.data_path
        if self._offer is not None:
            folder, verdict = cohort_folder(self._policy, self._offer), "as the scenario asks"
        elif is_shard(folder):
            check_shard(folder, self._kit.site)
            verdict = "not yet compared with the coordinator's scenario"
        else:
            raise _Untried("connection: the coordinator's scenario says how to read a site's own files")
        stays, self._data_fits = open_cohort(folder).stays, True
        patients = stays["patient"][stays["split"] == "train"].nunique()
        min_cell = max(self._policy.min_cell, self._offer.proposal.min_cell if self._offer else 1)
        small = (
            f" That is under min_cell {min_cell}, so this site will not train." if patients < min_cell else ""
        )
        return f"{len(stays):,} stays, {verdict}, with {patients:,} training patients.{small}"

    def _check_device(self) -> str:
        if self._policy is None:
            raise _Untried("policy")
        if choose_device(self._policy.device) == "cpu":
            return "Training will use the CPU" + (
                ", since PyTorch finds no GPU." if self._policy.device == "auto" else "."
            )
        try:
            square = torch.ones(8, 8, device="cuda")
            (square @ square).cpu()
        except RuntimeError as error:
            cause = str(error).splitlines()[0]
            raise FedsimError(f"The GPU fails ({cause}). Update its driver, or use --device cpu.") from None
        return f"Training will use the GPU {torch.cuda.get_device_name()}."

    def _check_study(self) -> str:
        kit, policy, offer = self._kit, self._policy, self._offer
        if kit is None or policy is None or offer is None or not self._data_fits:
            raise _Untried("connection and the data")
        require_acceptable(policy, offer)
        if offer.site in offer.awaited:  # so that it never displaces a running client's key
            connection = Connection(kit)
            with connection.http, suppress(NotJoined):
                give_key(connection, policy.out, offer)
                offer = connection.offer()
        if offer.awaited:
            return (
                "The policy allows it. Run this again for the fingerprint, after 'fedsim doctor' or "
                f"'fedsim client' has run at {printable(', '.join(offer.awaited))}."
            )
        study = Participation(policy, policy.device, offer, self.account.append)
        show(study, self.account.append)
        approved = study.kept.has_approved(study.proposal)
        return f"The policy allows it, and it is {'approved' if approved else 'not approved yet'}."
