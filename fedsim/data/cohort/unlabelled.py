"""New patients, whose outcome is not known yet, prepared as a saved model's training patients were."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fedsim.core.arrays import Array
from fedsim.core.errors import FedsimError
from fedsim.core.samples import Samples
from fedsim.core.schema import Feature, Schema
from fedsim.core.settings import find_spelling
from fedsim.data.cohort.extraction import Funnel, extract_stays
from fedsim.data.cohort.periods import named_periods
from fedsim.data.cohort.visits import PREVIOUS_DIAGNOSIS, visit_sequences, with_previous_diagnosis
from fedsim.data.source import RANDOM, Extract, Grouping, Source


@dataclass(frozen=True)
class Unlabelled:
    stays: pd.DataFrame  # `stay` and `patient`, a row per sample
    samples: Samples
    funnel: Funnel  # each step, with the stays left after it
    dropped: dict[str, int]  # measurements, by reason
    unused: tuple[str, ...]  # columns and features of the data that the model does not know
    assumptions: tuple[str, ...]  # made for want of a column that shaped the training patients' histories

    @property
    def value_counts(self) -> list[int]:
        """For each of the schema's features, the values in the samples."""
        series, static = ~np.isnan(self.samples.series), ~np.isnan(self.samples.static)
        return [*series.sum(axis=(0, 1)).tolist(), *static.sum(axis=0).tolist()]


def prepare_unlabelled(source: Source, schema: Schema) -> Unlabelled:
    """Needs no outcome, site, period or split, and lays no invented drift or missingness over the data."""
    diagnoses = PREVIOUS_DIAGNOSIS in schema.series
    source = source.located().model_copy(update={"earlier_diagnoses": diagnoses})
    extract, selection, dropped = extract_stays(source, labelled=False)
    stays, samples, found = selection.stays, selection.samples, extract.schema
    if found.step != schema.step or (schema.step == "hour" and found.max_length != schema.max_length):
        raise FedsimError(
            f"The model reads {schema.max_length} {schema.step}s, and these data settings give "
            f"{found.max_length} {found.step}s. Use the settings that it was trained with."
        )
    if schema.step == "visit":
        site = _grouping(extract, source.sites.by or next(iter(extract.groupings), None))
        visits = stays.assign(site=stays[site.column] if site and not schema.pooled_visits else "")
        ranks = _period_ranks(stays, extract, source)
        samples = visit_sequences(visits, samples, ranks, schema.max_length, diagnoses)
        found = with_previous_diagnosis(found) if diagnoses else found
    samples = replace(
        samples,
        series=samples.series.take(_positions(schema.series, found.series), axis=2),
        static=samples.static.take(_positions(schema.static, found.static), axis=1),
    )
    unknown = [feature.name for feature in found.features if feature not in schema.features]
    unused = (*unknown, *extract.unread_columns)
    ids, assumptions = stays[["stay", "patient"]].astype(str), _assumptions(stays, extract, source, schema)
    return Unlabelled(ids, samples, selection.funnel, dropped, unused, assumptions)


def _assumptions(stays: pd.DataFrame, extract: Extract, source: Source, schema: Schema) -> tuple[str, ...]:
    has_histories = schema.step == "visit" and (schema.max_length > 1 or source.earlier_diagnoses)
    if not has_histories or stays["patient"].is_unique:
        return ()
    site, period = source.sites.by, source.periods.by
    if period and stays["time"].isna().any() and not _grouping(extract, period):
        raise FedsimError(f"The data has no column {period}, which orders a patient's visits. Add it.")
    if not site or schema.pooled_visits or find_spelling(site, [RANDOM, *extract.groupings]):
        return ()
    return (
        f"The data has no column {site}, so all of a patient's visits are taken to be at one site. The model "
        f"reads only earlier visits to the same site: add {site} if they were not.",
    )


def _grouping(extract: Extract, typed: str | None) -> Grouping | None:
    name = find_spelling(typed, extract.groupings) if typed else None
    return replace(extract.groupings[name], column=extract.groupings[name].column or name) if name else None


def _period_ranks(stays: pd.DataFrame, extract: Extract, source: Source) -> Array:
    """Periods matter only where nothing else orders a patient's visits."""
    grouping = _grouping(extract, source.periods.by)
    if stays["time"].notna().all() or stays["patient"].is_unique or grouping is None:
        return np.zeros(len(stays), int)
    if stays[grouping.column].isna().any():
        raise FedsimError(f"A visit has no {source.periods.by}, which orders a patient's visits. Fill it in.")
    periods, order = named_periods(stays[grouping.column], source.periods, grouping)
    return periods.map(order.index).to_numpy()


def _positions(wanted: tuple[Feature, ...], found: tuple[Feature, ...]) -> Array:
    if missing := [feature.name for feature in wanted if feature not in found]:
        raise FedsimError(
            f"The model needs {', '.join(missing)}, which this source lacks or defines differently. "
            "Use data of the kind, and with the settings, that it was trained on."
        )
    return np.array([found.index(feature) for feature in wanted], int)
