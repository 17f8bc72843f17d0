"""The folders that `federation init` hands to the coordinator and to each site."""

import ipaddress
import re
from dataclasses import dataclass
from pathlib import Path

from fedsim.core.errors import FedsimError
from fedsim.core.settings import Settings
from fedsim.deployment.files import restore
from fedsim.deployment.kits.credentials import read_certificate, read_key, trusting


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, place: object) -> "Address":
        parts = re.fullmatch(
            r"(?:\[([0-9a-f:]+)\]|([a-z0-9][a-z0-9._-]*)):([0-9]{1,5})", text.strip().lower()
        )
        if parts is None or not 0 < int(parts[3]) < 2**16:
            raise FedsimError(
                f"{place}: {text!r:.100} is not HOST:PORT. Write it as in coordinator.example.org:8443."
            )
        return cls(parts[1] or parts[2], int(parts[3]))

    @property
    def is_wildcard(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_unspecified
        except ValueError:
            return False

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


SERVER_FOLDER = "server"
ROSTER_FILE, SITE_FILE, POLICY_FILE = "federation.json", "site.json", "policy.yaml"
CERTIFICATE_FILE, SERVER_KEY_FILE, SITE_KEY_FILE = "coordinator.crt", "coordinator.key", "site.key"


class Enrolment(Settings):
    site: str
    public_key: str
    revoked: bool = False


class Roster(Settings):
    address: str
    keys: tuple[Enrolment, ...]

    @property
    def sites(self) -> list[str]:
        return sorted(key.site for key in self.keys if not key.revoked)


class SiteCard(Settings):
    site: str
    address: str


class ServerKit:
    def __init__(self, folder: Path) -> None:
        if not (folder / ROSTER_FILE).is_file():
            raise FedsimError(
                f"{folder} is not a coordinator's kit. Give DIR/server from 'fedsim federation init DIR'."
            )
        self.folder = folder
        self.certificate_file, self.key_file = folder / CERTIFICATE_FILE, folder / SERVER_KEY_FILE
        certificate = read_certificate(self.certificate_file)
        if certificate.public_key() != read_key(self.key_file).public_key():
            raise FedsimError(f"{self.key_file} does not belong to {CERTIFICATE_FILE}. Copy the kit again.")
        self.trust = trusting(certificate)
        self.trust.load_cert_chain(self.certificate_file, self.key_file)  # which the SuperLink asks for
        self.address = Address.parse(self.roster().address, folder / ROSTER_FILE)

    def roster(self) -> Roster:
        """Read anew each time, so that a revocation acts on a running server."""
        return restore(self.folder / ROSTER_FILE, Roster)


class SiteKit:
    def __init__(self, folder: Path) -> None:
        if not (folder / SITE_FILE).is_file():
            raise FedsimError(
                f"{folder} is not a site's kit. Give DIR/NAME from 'fedsim federation init DIR --site NAME'."
            )
        card = restore(folder / SITE_FILE, SiteCard)
        self.folder, self.site = folder, card.site
        self.address = Address.parse(card.address, folder / SITE_FILE)
        self.key = read_key(folder / SITE_KEY_FILE)
        self.trust = trusting(read_certificate(folder / CERTIFICATE_FILE))
