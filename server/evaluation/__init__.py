"""Calibrating, scoring and explaining a model at the sites. Real hospitals keep their score rows."""

from collections.abc import Collection, Sequence

import numpy as np

from fedsim.core.arrays import Array, Arrays, with_prefix
from fedsim.core.storage import write_file
from fedsim.data.cohort import ALL
from fedsim.metrics import Histogram
from fedsim.protocol.messages import ASKED, Action, Form, Packet, Query, Scores, Task
from fedsim.protocol.scoring import least_worth, row_columns
from fedsim.server.evaluation.validation import calibrated
from fedsim.server.job import Job
from fedsim.server.sites import Reply, Sites


def assess(
    job: Job, sites: Sites, members: Sequence[str], task: Task, weights: Arrays
) -> tuple[Arrays, Arrays]:
    """Ends a stage. Returns the calibrated weights, and the arrays that `score_files` writes."""
    scores: Arrays = {}
    validating, last = job.taking_part(members, task.stage), task.arrived == task.periods
    frozen = task.memory is not None and not task.memory.learns_after_first_period
    if weights and not (frozen and weights["calibration.fitted"]):
        weights = calibrated(sites, validating, task, weights)
    if weights and last:
        replies = _score(job, sites, validating, Query(Action.SCORE_VALIDATION, task, weights))
        scores |= {} if job.deployed else _validation_scores(replies)
    replies = _score(job, sites, members, Query(Action.SCORE, task, weights))
    for reply in () if job.deployed else replies:
        scores |= with_prefix("rows", _by_site(reply, len(row_columns(job.features))))
    # A local arm's sites each have prototypes of their own.
    if weights and last and task.model.explains_itself and task.scope != "local":
        scores |= _explanation(job, sites, members, task, weights)
    return weights, scores


def _score(job: Job, sites: Sites, members: Sequence[str], query: Query) -> list[Reply]:
    """Keeps the request for the sites that a quorum went on without."""
    replies = sites.each(members, query)
    if missed := sorted(set(members) - {reply.site for reply in replies}):
        owed = Packet({"action": query.action, "task": query.packet.fields, "sites": missed}, query.arrays)
        write_file(job.folder.owed_scores / f"{query.task.stage}-{query.action}.safetensors", owed.to_bytes())
    return replies


def make_up_scores(job: Job, sites: Sites, present: Collection[str]) -> bool:
    """Whether any of these sites had a model left to score."""
    asked = False
    for path in sorted(job.folder.owed_scores.glob("*.safetensors")):
        owed = Packet.from_bytes(path.read_bytes())
        query = Query(Action(owed.fields["action"]), Task(**owed.fields["task"]), owed.arrays)
        asked |= bool(sites.each(set(owed.fields["sites"]) & set(present), query, awaited=True))
    return asked


def _validation_scores(replies: Sequence[Reply]) -> Arrays:
    """The pooled histogram, and the summed pairs within sites."""
    forms = {"histogram": Form(np.int64, (None, 3)), "pairs": Form(np.int64, (2,))}
    parts = [reply.arrays(forms) for reply in replies]
    return {
        "validation": Histogram.pooled(Histogram.from_table(part["histogram"]) for part in parts).table(),
        "validation_pairs": sum((part["pairs"] for part in parts), np.zeros(2, np.int64)),
    }


def _by_site(reply: Reply, columns: int) -> Arrays:
    """Splits rows by a first column, which is an index into the sites that the reply names."""
    rows = reply.arrays({"rows": Form(np.int64, (None, 1 + columns))})["rows"]
    return {name: rows[rows[:, 0] == index, 1:] for index, name in enumerate(reply.fields(Scores).sites)}


def _explanation(job: Job, sites: Sites, members: Sequence[str], task: Task, weights: Arrays) -> Arrays:
    features = len(job.features.features)
    forms = {
        "stays": Form(np.int64, ()),
        "attention": Form(np.float64, (features, features)),
        "confidence": Form(np.float64, (features,)),
        "worth": Form(np.int64, (len(weights["prototypes.centres"]),)),
    }
    sums = sites.sum(members, Query(Action.EXPLAIN, task, weights, forms))
    found: Arrays = {}
    if job.deployed and len(large := _large_prototypes(sums["worth"], least_worth(task.min_cell))):
        asked = np.isin(range(len(sums["worth"])), large)
        query = Query(
            Action.COUNT_MEMBERS,
            task,
            weights | {f"{ASKED}/prototypes": asked},
            {"members": Form(np.int64, (len(asked), 2))},
        )
        counts = sites.sum(members, query)["members"][large]
        rarer = np.minimum(counts[:, 1], counts[:, 0] - counts[:, 1])
        found[ALL] = np.column_stack([large, counts])[rarer >= task.min_cell]
    elif not job.deployed and weights["prototypes.active"]:
        for listed in sites.each(members, Query(Action.LIST_MEMBERS, task, weights)):
            found |= _by_site(listed, 3)
    return with_prefix("sums", sums) | with_prefix("members", found)


def _large_prototypes(worths: Array, least: int) -> Array:
    """The others always make a large group too, since subtracting from any total gives them."""
    order = worths.argsort(kind="stable")
    smaller = worths[order].cumsum() - worths[order]
    return np.sort(order[(worths[order] >= least) & (smaller >= least)])
