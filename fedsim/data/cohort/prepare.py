"""The pipeline that every source shares: funnel, ranges, steps, sites, periods and splits."""

from dataclasses import replace

import numpy as np

from fedsim.core.arrays import Array
from fedsim.core.errors import FedsimError
from fedsim.data.cohort import STAY_COLUMNS, Cohort, Description, Provenance, fingerprint
from fedsim.data.cohort.alteration import altered
from fedsim.data.cohort.extraction import Selection, extract_stays
from fedsim.data.cohort.partition import Partition, partition, patient_draws, splits
from fedsim.data.cohort.visits import (
    pooled_sequences,
    visit_sequences,
    visits_several_sites,
    with_previous_diagnosis,
)
from fedsim.data.source import Extract, SiteGrouping, Source
from fedsim.subgroups import with_subgroups


def prepare(source: Source) -> Cohort:
    extract, selection, dropped = extract_stays(source, labelled=True)
    schema, places = extract.schema, partition(selection.stays, extract, source)
    held_out = places.at_sites(source.sites.held_out, "data.sites.held_out")
    if held_out.all() and places.sites.nunique() > 1:
        raise FedsimError("data.sites.held_out lists every site. Leave one to train on.")
    split = splits(selection.stays, source.split, extract.own_splits, held_out)
    stays = selection.stays.assign(site=places.sites, period=places.periods, split=split)
    samples, alterations = altered(stays, selection.samples, schema, places, source)
    members, pooled = _members(places, source.sites), None
    if schema.step == "visit":
        history = places.period_ranks, schema.max_length, source.earlier_diagnoses
        if (schema.max_length > 1 or source.earlier_diagnoses) and visits_several_sites(stays):
            pooled = pooled_sequences(stays, samples, *history, members)
        samples = visit_sequences(stays, samples, *history)
        schema = with_previous_diagnosis(schema) if source.earlier_diagnoses else schema

    selection = Selection(stays.assign(row=np.arange(len(stays))), samples, selection.funnel)
    if source.sites.joins or source.sites.leaves:
        selection = selection.keep(members, "before its site joins or after it leaves")
    if source.training_share < 1:
        drawn = patient_draws(selection.stays, "training share", source.split.seed) < source.training_share
        kept = drawn | (selection.stays["split"] != "train").to_numpy()
        selection = selection.keep(kept, f"outside the {source.training_share * 100:g}% of training patients")

    stays = selection.stays[STAY_COLUMNS].astype(dict.fromkeys(STAY_COLUMNS, "str") | {"label": "int8"})
    views = [selection.samples, *([] if pooled is None else [pooled.take(selection.stays["row"].to_numpy())])]
    periods = set(stays["period"])
    description = Description(
        features=with_subgroups(schema, source.subgroups),
        sites=tuple(sorted(set(stays["site"]))),
        periods=tuple(period for period in places.order if period in periods),
        provenance=_provenance(extract, places, source.sites, alterations),
        funnel=selection.funnel,
        dropped=dropped,
        fingerprint=fingerprint(stays, *views),
    )
    spelling = extract.shown_spelling.model_copy(update=source.spelling.model_dump(exclude_defaults=True))
    cohort = Cohort(description, stays, selection.samples, spelling=spelling)
    if pooled is None:
        return cohort
    features = schema.model_copy(update={"pooled_visits": True})
    whole = Cohort(description.model_copy(update={"features": features}), stays, views[1])
    return replace(cohort, pooled=whole)


def _members(places: Partition, sites: SiteGrouping) -> Array:
    """Whether each stay falls in the periods in which its site takes part."""
    absent = np.zeros(len(places.sites), bool)
    for key, bounds, direction in (
        ("data.sites.joins", sites.joins, -1),
        ("data.sites.leaves", sites.leaves, 1),
    ):
        for site, period in bounds.items():
            absent |= places.at_sites((site,), key) & (direction * places.periods_after(period, key) > 0)
    return ~absent


def _provenance(
    extract: Extract, places: Partition, sites: SiteGrouping, alterations: list[str]
) -> Provenance:
    membership = [
        *(f"{site} joins in {period}" for site, period in sites.joins.items()),
        *(f"{site} leaves after {period}" for site, period in sites.leaves.items()),
        *(f"{site} is held out of training" for site in sites.held_out),
    ]
    notes = {
        "data": "; ".join([extract.note, *alterations]),
        "sites": "; ".join([places.site_grouping.note, *membership]),
    }
    periods = places.period_grouping
    return Provenance(
        data="simulated" if alterations else extract.origin,
        sites=places.site_grouping.as_sites,
        periods=periods.as_periods if periods else None,
        notes=notes | ({"periods": periods.note} if periods else {}),
    )
