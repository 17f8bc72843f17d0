"""Scoring a model at the sites."""

from collections.abc import Sequence

import numpy as np

from fedsim.data.cohort import ALL
from fedsim.metrics import Histogram
from fedsim.models.samples import Arrays
from fedsim.protocol.messages import Action, Scores, Task
from fedsim.server.replies import Form
from fedsim.server.sites import Sites


def validation_histogram(sites: Sites, members: Sequence[str], task: Task, weights: Arrays) -> Histogram:
    replies = sites.ask(members, Action.VALIDATE, task, weights)
    tables = [reply.arrays({"histogram": Form(np.int64, (None, 3))})["histogram"] for reply in replies]
    return Histogram.from_table(np.concatenate(tables))


def assess(sites: Sites, members: Sequence[str], task: Task, weights: Arrays) -> tuple[Arrays, Arrays]:
    """Ends a stage. Returns the weights to keep, and each site's period, bin, negatives, positives."""
    scores: Arrays = {}
    for reply in sites.ask(members, Action.SCORE, task, weights):
        names = reply.fields(Scores).sites
        cells = reply.arrays({"cells": Form(np.int64, (None, 5))})["cells"]
        if reply.site != ALL and set(names) - {reply.site}:
            raise reply.refuse("scores in another site's name")
        if (cells[:, [0, 1, 3, 4]] < 0).any() or (cells[:, :2] >= [len(names), len(task.periods)]).any():
            raise reply.refuse("impossible scores")
        scores |= {name: cells[cells[:, 0] == index, 1:] for index, name in enumerate(names)}
    return weights, scores
