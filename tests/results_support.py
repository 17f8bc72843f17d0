"""Scores worked out plainly from saved predictions, and what a run prints."""

import io

import numpy as np
from rich.console import Console
from sklearn import metrics

from fedsim.results.terminal import show_results
from fedsim.study.record import RunRecord


def auroc(stays):
    return metrics.roc_auc_score(stays["label"], stays["risk"])


def within_site_auroc(stays):
    counts = [
        (pairs, auroc(here))
        for _, here in stays.groupby("site")
        if (pairs := here["label"].sum() * (1 - here["label"]).sum())
    ]
    return np.average([score for _, score in counts], weights=[pairs for pairs, _ in counts])


def printed(results):
    console = Console(file=io.StringIO(), width=40)
    show_results(console, results, RunRecord.read(results.folder))
    return console.file.getvalue()
