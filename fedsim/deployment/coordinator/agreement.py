"""From the sites' introductions to one description of the study's data."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import zip_longest

from fedsim.core.errors import FedsimError
from fedsim.core.schema import Schema
from fedsim.data.cohort import Description, Provenance
from fedsim.data.cohort.periods import natural_order
from fedsim.data.source import Origin
from fedsim.protocol.handshake import Introduction, printable


def agree(
    members: Sequence[str], introductions: Mapping[str, Introduction], order: Sequence[str]
) -> Description:
    """`order` is the scenario's order of periods, if it states one."""
    (first_site, first), *others = sorted(introductions.items())
    for site, other in others:
        if difference := _difference(first.features, other.features):
            raise FedsimError(
                f"The features at {first_site} and {site} differ in {difference}. Give every site the same "
                "kind of data, then run the same command again."
            )
    everyone = [first, *(other for _, other in others)]
    periods = _merged_order([each.periods for each in everyone], order)
    # No patient's data enters this, unlike a simulation's fingerprint. Each site checks its own.
    outline = repr([list(members), periods, first.features.model_dump_json()])
    return Description(
        features=first.features,
        sites=tuple(members),
        periods=periods,
        provenance=_merged_provenance([each.provenance for each in everyone]),
        funnel=(),
        dropped={},
        fingerprint=hashlib.sha256(outline.encode()).hexdigest(),
    )


def objection(study: Description, introduction: Introduction) -> str | None:
    """Why a site cannot join a study that has begun."""
    if difference := _difference(study.features, introduction.features):
        return f"its features differ from the study's in {difference}. Give it the data it began with."
    if unknown := [period for period in introduction.periods if period not in study.periods]:
        return f"its period {printable(unknown[0])} was not there when the study began. Start a new study."
    return None


def _difference(one: Schema, other: Schema) -> str | None:
    for ours, theirs in zip_longest(one.features, other.features):
        if ours != theirs:
            return printable((ours or theirs).name)
    return None if one == other else "their steps"


def _merged_order(sequences: Sequence[Sequence[str]], stated: Sequence[str]) -> tuple[str, ...]:
    """An order that keeps each site's. Where none of them decides, the scenario does, or else the names."""
    left = natural_order({period for sequence in sequences for period in sequence})
    left.sort(key=lambda period: stated.index(period) if period in stated else len(stated))
    merged: list[str] = []
    while left:
        later = {period for each in sequences for period in [name for name in each if name in left][1:]}
        ready = [period for period in left if period not in later]
        if not ready:
            raise FedsimError("The sites put their periods in different orders. State data.periods.order.")
        merged.append(ready[0])
        left.remove(ready[0])
    return tuple(merged)


def _merged_provenance(all_sites: Sequence[Provenance]) -> Provenance:
    """Real only where it is real at every site."""

    def weakest(part: str) -> Origin:
        return "real" if all(getattr(each, part) == "real" for each in all_sites) else "simulated"

    notes = {
        part: "; ".join(
            dict.fromkeys(printable(each.notes[part]) for each in all_sites if part in each.notes)
        )
        for part in ("data", "sites", "periods")
    }
    return Provenance(
        data=weakest("data"),
        sites=weakest("sites"),
        periods=weakest("periods") if any(each.periods for each in all_sites) else None,
        notes={part: note for part, note in notes.items() if note},
    )
