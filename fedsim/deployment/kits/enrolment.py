"""Founding a federation, and adding and revoking its sites."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fedsim.core.errors import FedsimError
from fedsim.core.settings import find_spelling, not_one_of
from fedsim.core.storage import new_folder
from fedsim.data.cohort import ALL
from fedsim.deployment import kits
from fedsim.deployment.files import locked, require_unused, store
from fedsim.deployment.kits import SERVER_FOLDER, Address, Enrolment, Roster, ServerKit, SiteCard
from fedsim.deployment.kits.credentials import new_certificate, new_key, public_text
from fedsim.deployment.kits.policy import POLICY_TEMPLATE
from fedsim.study.job_folder import folder_name

_LONGEST_NAME = 200


def found_federation(folder: Path, address: str, sites: Sequence[str]) -> list[Path]:
    """Returns the sites' kits."""
    dialled = Address.parse(address, "--address")
    if dialled.is_wildcard:
        raise FedsimError(
            f"--address {address}: hospitals cannot dial this. Give the coordinator's own name."
        )
    _check_names(sites, enrolled=[])
    require_unused(folder)
    with new_folder(folder / SERVER_FOLDER) as kit:
        certificate = new_certificate(new_key(kit / kits.SERVER_KEY_FILE), dialled.host)
        (kit / kits.CERTIFICATE_FILE).write_bytes(certificate)
        store(kit / kits.ROSTER_FILE, Roster(address=str(dialled), keys=()))
    return add_sites(folder, sites)


def add_sites(folder: Path, sites: Sequence[str]) -> list[Path]:
    """Returns the new kits, which lie beside the coordinator's. A revoked name may be added again."""
    with _editing(folder) as server:
        roster = server.roster()
        _check_names(sites, roster.sites)
        places = [server.folder.absolute().parent / folder_name(site) for site in sites]
        for place in places:
            if place.exists():
                raise FedsimError(f"{place} already exists. Move it away, and a new kit will take its place.")
        for site, place in zip(sites, places, strict=True):
            with new_folder(place) as kit:
                key = Enrolment(site=site, public_key=public_text(new_key(kit / kits.SITE_KEY_FILE)))
                shutil.copy(server.certificate_file, kit)
                store(kit / kits.SITE_FILE, SiteCard(site=site, address=roster.address))
                (kit / kits.POLICY_FILE).write_text(POLICY_TEMPLATE, encoding="utf-8")
            roster = roster.model_copy(update={"keys": (*roster.keys, key)})
            store(server.folder / kits.ROSTER_FILE, roster)
    return places


def revoke_sites(folder: Path, typed: Sequence[str]) -> list[str]:
    """Returns the sites that are still enrolled."""
    with _editing(folder) as server:
        roster = server.roster()
        sites = [find_spelling(name, roster.sites) for name in typed]
        if None in sites:
            name = typed[sites.index(None)]
            raise FedsimError(f"--site {name}: {not_one_of('enrolled site', name, roster.sites)}")
        keys = [key.model_copy(update={"revoked": key.revoked or key.site in sites}) for key in roster.keys]
        roster = roster.model_copy(update={"keys": tuple(keys)})
        store(server.folder / kits.ROSTER_FILE, roster)
    return roster.sites


@contextmanager
def _editing(folder: Path) -> Iterator[ServerKit]:
    """`folder` is the federation's, or the coordinator's kit itself."""
    server = ServerKit(folder if (folder / kits.ROSTER_FILE).exists() else folder / SERVER_FOLDER)
    with locked(server.folder, f"{server.folder} is being changed by another fedsim. Try again.", 10):
        yield server


def _check_names(sites: Sequence[str], enrolled: Sequence[str]) -> None:
    if not sites:
        raise FedsimError("Name the hospitals, as in --site north --site south.")
    for index, site in enumerate(sites):
        if not site or site != site.strip() or not site.isprintable():
            problem = "a name needs visible characters, with no space at either end"
        elif len(site) > _LONGEST_NAME:
            problem = "this name is too long"
        elif find_spelling(site, [SERVER_FOLDER, ALL]):
            problem = "fedsim uses this name itself"
        elif twin := find_spelling(site, [*enrolled, *sites[:index]]):
            problem = f"{twin} is already a site"
        else:
            continue
        raise FedsimError(f"--site {site!r:.100}: {problem}. Choose another name.")
