"""The sections on how the study was run: its cost, its cohort and its command."""

import math
import shlex
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import yaml

from fedsim.report.blocks import Block, Command, Figure, Table
from fedsim.report.charts import bars
from fedsim.report.finished_run import FinishedRun
from fedsim.results.run_folder import read_log
from fedsim.study.record import RunRecord


def cost(run: FinishedRun) -> Iterator[Block]:
    def mean(arm: str, part: str) -> float:
        return float(sum(stage[part] for log in logs[arm] for stage in log["stages"]) / len(run.seeds))

    scopes = dict(zip(run.results.chosen["arm"], run.results.chosen["scope"], strict=True))
    logs = {arm: [read_log(run.results.folder, arm, seed) for seed in run.seeds] for arm in scopes}
    panels = {"Seconds": [mean(arm, "seconds") for arm in scopes]}
    if "federated" in scopes.values():
        for title, part in (
            ("MB sent to the sites", "bytes_to_sites"),
            ("MB sent by the sites", "bytes_from_sites"),
        ):
            panels[title] = [
                mean(arm, part) / 1e6 if scopes[arm] == "federated" else math.nan for arm in scopes
            ]
    if scopes:
        yield Figure(
            "cost",
            "Training and scoring one seed. Time is by the clock, so jobs side by side slow each other. "
            "Traffic is summed over the sites, for the federated arms.",
            bars(list(scopes), panels, ",.1f"),
        )


def cohort(run: FinishedRun) -> Iterator[Block]:
    funnel, dropped = run.record.cohort.funnel, run.record.cohort.dropped
    if funnel:
        rows = [[f"Stays {funnel[0][0]}", "", f"{funnel[0][1]:,}"]] + [
            [reason, f"{before - left:,}", f"{left:,}"] for (_, before), (reason, left) in pairwise(funnel)
        ]
        yield Table("funnel", "From the files to the cohort.", ["Step", "Excluded", "Stays left"], rows)
    if dropped:
        rows = [[reason, f"{count:,}"] for reason, count in dropped.items()]
        yield Table(
            "dropped", "Measurements that were dropped.", ["Reason", "Measurements"], rows, folded=True
        )


def repeat(run: FinishedRun) -> Iterator[Block]:
    record = run.record
    yield Command(command_line(record))
    versions = ", ".join(f"{name} {version}" for name, version in record.versions.items())
    yield (
        "Run it from the same working folder. run.json, beside this report, holds every setting. "
        f"Data fingerprint: {record.data_fingerprint[:16]}. Versions: {versions}."
    )


def command_line(record: RunRecord) -> str:
    given = record.invocation
    if record.deployment:
        words = ["server", given.scenario, "--kit", "KIT/server", "--out", "NEW_FOLDER"]
    else:
        data = ["--data", given.data] if given.data else []
        words = ["run", given.scenario, *data, "--device", record.device]
    for arm in given.arms:
        words += ["--arm", arm]
    for key, value in given.overrides.items():
        words += ["--set", f"{key}={_yaml(value)}"]
    return shlex.join(["fedsim", *words])


def _yaml(value: Any) -> str:
    """Dumped inside a list, which keeps any value on one line."""
    return yaml.safe_dump([value], default_flow_style=True, width=math.inf, sort_keys=False).strip()[1:-1]
