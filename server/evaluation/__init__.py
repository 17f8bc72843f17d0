"""Calibrating, scoring and explaining a model at the sites."""

from collections.abc import Sequence

import numpy as np

from fedsim.core.arrays import Array, Arrays
from fedsim.data.cohort import ALL
from fedsim.metrics import BINS_PER_LOG_ODDS, UNITS, Histogram
from fedsim.protocol.messages import CELL_COLUMNS, MERGED, Action, Form, Query, Scores, Task
from fedsim.server.evaluation.validation import calibrated
from fedsim.server.sites import Reply, Sites


def _validation_scores(sites: Sites, members: Sequence[str], task: Task, weights: Arrays) -> Arrays:
    """The pooled histogram, and the summed pairs within sites."""
    parts, pairs = [], np.zeros(2, np.int64)
    for reply in sites.each(members, Query(Action.SCORE_VALIDATION, task, weights)):
        arrays = reply.arrays({"histogram": Form(np.int64, (None, 3)), "pairs": Form(np.int64, (2,))})
        table, (ordered, every) = arrays["histogram"], arrays["pairs"]
        if (table[:, 1:] < 0).any() or (table[:, 1:].sum(axis=1) == 0).any() or not 0 <= ordered <= every:
            raise reply.refuse("impossible scores")
        parts.append(Histogram.from_table(table))
        pairs += arrays["pairs"]
    return {"validation": Histogram.pooled(parts).table(), "validation_pairs": pairs}


def assess(
    sites: Sites, members: Sequence[str], validating: Sequence[str], task: Task, weights: Arrays
) -> tuple[Arrays, Arrays]:
    """Ends a stage. Returns the calibrated weights, and the arrays that `score_files` writes."""
    scores: Arrays = {}
    frozen = task.memory is not None and not task.memory.learns_after_first_period
    if weights and not (frozen and weights["calibration.fitted"]):
        weights = calibrated(sites, validating, task, weights)
    if weights and task.arrived == task.periods:
        scores |= _validation_scores(sites, validating, task, weights)
    threshold = weights.get("calibration.threshold", 0) * BINS_PER_LOG_ODDS
    for reply in sites.each(members, Query(Action.SCORE, task, weights)):
        cells = reply.arrays({"cells": Form(np.int64, (None, len(CELL_COLUMNS)))})["cells"]
        period, unit, bins, counts = cells[:, 1], cells[:, -4], cells[:, -3], cells[:, -2:]
        known = np.isin(period, [MERGED, *range(len(task.periods))]) & (unit >= 0) & (unit < UNITS)
        if not known.all() or (counts < 0).any() or (counts.sum(axis=1) == 0).any():
            raise reply.refuse("impossible scores")
        scores |= _by_site(reply, "cells", np.column_stack([cells, bins > threshold]))
        scores[f"left_out/{reply.site}"] = np.array([reply.fields(Scores).left_out])
    if weights and task.arrived == task.periods and task.model.explains_itself:
        scores |= _explanation(sites, members, task, weights)
    return weights, scores


def _by_site(reply: Reply, kind: str, rows: Array) -> Arrays:
    """Splits rows by their first column, an index into the sites that the reply names."""
    names = reply.fields(Scores).sites
    if (reply.site != ALL and set(names) - {reply.site}) or not np.isin(rows[:, 0], range(len(names))).all():
        raise reply.refuse("scores in another site's name")
    return {f"{kind}/{name}": rows[rows[:, 0] == index, 1:] for index, name in enumerate(names)}


def _explanation(sites: Sites, members: Sequence[str], task: Task, weights: Arrays) -> Arrays:
    features = len(weights["inputs.series.centre"]) + len(weights["inputs.static.centre"])
    forms = {
        "stays": Form(np.int64, (1,)),
        "attention": Form(np.float64, (features, features)),
        "confidence": Form(np.float64, (features,)),
        "members": Form(np.int64, (None, 4)),
    }
    sums: Arrays = {}
    for reply in sites.each(members, Query(Action.EXPLAIN, task, weights)):
        if reply.fields(Scores).sites:
            arrays = dict(reply.arrays(forms))
            sums |= _by_site(reply, "members", arrays.pop("members"))
            sums |= {f"sums/{name}": sums.get(f"sums/{name}", 0) + part for name, part in arrays.items()}
    return sums
