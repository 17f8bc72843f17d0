"""A hospital's data for the study on offer: a shard, or its own files read with the scenario's settings."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from fedsim.core.errors import FedsimError
from fedsim.core.settings import find_spelling
from fedsim.data.cache import cached, prepared
from fedsim.data.cohort import Cohort, fingerprint, open_cohort
from fedsim.data.source import RANDOM, Source
from fedsim.deployment.files import restore
from fedsim.deployment.kits import POLICY_FILE
from fedsim.deployment.kits.policy import Policy
from fedsim.deployment.kits.shards import SHARD_FILE, ShardCard, as_one_site
from fedsim.protocol.handshake import Offer, printable
from fedsim.study.job_folder import folder_name
from fedsim.study.registry import SOURCES


def is_shard(path: Path) -> bool:
    return (path / SHARD_FILE).is_file()


def check_shard(folder: Path, site: str) -> ShardCard:
    card = restore(folder / SHARD_FILE, ShardCard)
    if card.site != site:
        raise FedsimError(
            f"{folder} is the shard of {card.site}, and the kit is {site}'s. Give {site}'s shard."
        )
    try:
        cohort = open_cohort(folder)
        whole = fingerprint(cohort.stays, cohort.samples) == cohort.description.fingerprint
    except (ValueError, EOFError):
        whole = False
    if not whole:
        raise FedsimError(f"{folder} is damaged. Copy the shard again.")
    return card


def cohort_folder(policy: Policy, offer: Offer) -> Path:
    """A prepared cohort in which every stay is this site's, of columns that the policy allows."""
    _require_allowed(_source(offer, {}).chosen_columns() or [], policy)
    folder = _prepared_folder(policy, offer)
    _require_allowed(columns_read(offer, folder), policy)
    return folder


def columns_read(offer: Offer, folder: Path) -> list[str]:
    """A built-in source's are its features, which only its prepared cohort names."""
    chosen = _source(offer, {}).chosen_columns()
    return chosen or [feature.name for feature in open_cohort(folder).description.features.features]


def _require_allowed(columns: Iterable[str], policy: Policy) -> None:
    if policy.columns is None:
        return
    if others := [printable(name) for name in columns if not find_spelling(name, policy.columns)]:
        raise FedsimError(
            f"The study reads {', '.join(others)}, which 'columns' in {POLICY_FILE} does not list. "
            "Add what may be read, or ask the coordinator to change the scenario."
        )


def _source(offer: Offer, paths: Mapping[str, Path]) -> Source:
    data = offer.proposal.data
    try:
        return cast(Source, SOURCES.load(data["source"]).model_validate({**data, **paths}))
    except (KeyError, ValueError):
        raise FedsimError("The coordinator's data settings cannot be read. Ask it to check them.") from None


def _prepared_folder(policy: Policy, offer: Offer) -> Path:
    path = policy.data_path
    if is_shard(path):
        settings = check_shard(path, offer.site).data
        if differing := _source(offer, {}).differences(settings):
            raise FedsimError(
                f"{path} was split with another data.{printable(differing[0])} than the scenario "
                f"{printable(offer.proposal.scenario)} has. "
                "Run 'fedsim data split' with the same scenario and --set."
            )
        return path
    if is_shard(below := path / folder_name(offer.site)):
        raise FedsimError(f"{path} holds the shards of several sites. Give this site's alone: {below}")
    source = _own_source(policy, offer)
    whole = prepared(source)
    key = [str(whole), offer.site]
    return cached("sites", key, lambda folder: _own_part(open_cohort(whole), source, offer.site).save(folder))


def _own_source(policy: Policy, offer: Offer) -> Source:
    path = policy.data_path
    for key in offer.proposal.files:
        if key not in policy.files:
            raise FedsimError(
                f"The scenario reads data.{printable(key)}. Name your own under 'files' in {POLICY_FILE}."
            )
    own_paths = {"path": path, **{key: policy.files[key] for key in offer.proposal.files}}
    source = _source(offer, own_paths).at_site(offer.site)
    _require_within(source.named_files().values(), own_paths)
    _require_within(source.files(), own_paths)  # a table's name could hold '..', or begin at the root
    return source


def _require_within(files: Iterable[Path], own_paths: Mapping[str, Path]) -> None:
    for file in files:
        if not any(map(Path(os.path.normpath(file)).is_relative_to, own_paths.values())):
            raise FedsimError(
                f"The coordinator's scenario names {printable(str(file))}, outside {own_paths['path']}. "
                "A site reads only its own data: ask the coordinator to correct the scenario."
            )


def _own_part(cohort: Cohort, source: Source, site: str) -> Cohort:
    """All of the files, unless the scenario finds several sites in them and this is one."""
    description = cohort.description
    named = find_spelling(site, description.sites)
    if named and len(description.sites) > 1 and not find_spelling(source.sites.by, [RANDOM]):
        return as_one_site(cohort, np.flatnonzero(cohort.stays["site"] == named), site)
    sites = source.sites
    singled_out = [
        *sites.joins,
        *sites.leaves,
        *sites.held_out,
        *(name for each in source.drift for name in each.sites),
    ]
    if find_spelling(site, singled_out) and description.sites != (named,):
        raise FedsimError(
            f"The scenario has settings for {site}, but its data.sites.by does not find that name in "
            f"{source.path}, so they would not apply. Add a column with the site's name, or use a shard."
        )
    origin = description.provenance
    notes = origin.notes | {"sites": "each site read its own files"}
    origin = origin.model_copy(update={"sites": origin.data, "notes": notes})
    cohort = replace(cohort, description=description.model_copy(update={"provenance": origin}))
    return as_one_site(cohort, np.arange(len(cohort.stays)), site)
