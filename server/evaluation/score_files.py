"""A job's score files, from what `assess` gathered at the end of each stage."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedsim.core.arrays import Array, Arrays, under_prefix
from fedsim.core.storage import write_file, write_json
from fedsim.metrics import Histogram
from fedsim.models.prism.explanation import describe
from fedsim.protocol.messages import CELL_COLUMNS, MERGED
from fedsim.server.checkpoints import StageResult
from fedsim.server.job import Job
from fedsim.study.job_folder import JOB_FORMAT_VERSION, MERGED_PERIODS, WITHHELD
from fedsim.subgroups import KINDS, group_names


def write_scores(job: Job, stages: Sequence[Sequence[Arrays]]) -> None:
    """`stages` holds each stage's scores, for each federation."""
    by_stage = [
        {site: rows for scores in stage for site, rows in under_prefix("cells", scores).items()}
        for stage in stages
    ]
    write_file(job.folder.scores, _score_table(job, by_stage).to_parquet(index=False))
    parts = [Histogram.from_table(scores["validation"]) for scores in stages[-1] if "validation" in scores]
    validation = pd.DataFrame(Histogram.pooled(parts).table(), columns=["bin", "negatives", "positives"])
    write_file(job.folder.validation, validation.to_parquet(index=False))


def _score_table(job: Job, by_stage: Sequence[Arrays]) -> pd.DataFrame:
    blocks = [
        (stage, site, rows)
        for stage, by_site in zip(job.stages, by_stage, strict=True)
        for site, rows in sorted(by_site.items())
    ]
    lengths, columns = [len(rows) for _, _, rows in blocks], [*CELL_COLUMNS[1:], "alert"]
    cells = np.concatenate([np.zeros((0, len(columns)), np.int64), *(rows for _, _, rows in blocks)])
    table = pd.DataFrame(cells, columns=columns).astype({"alert": bool})
    table["period"] = _named(table["period"].to_numpy(), job.periods, MERGED_PERIODS)
    for kind in KINDS:
        table[kind] = _named(table[kind].to_numpy(), group_names(job.features, kind), WITHHELD)
    table.insert(0, "site", np.repeat(np.array([site for _, site, _ in blocks], str), lengths))
    table.insert(0, "trained_through", np.repeat(np.array([stage for stage, _, _ in blocks], str), lengths))
    return table


def _named(codes: Array, names: Sequence[str], otherwise: str) -> Array:
    return np.array([*names, otherwise])[np.where(np.isin(codes, range(len(names))), codes, -1)]


def write_explanation(job: Job, final: StageResult) -> None:
    sums = under_prefix("sums", final.scores)
    if not sums:
        return
    stays = int(sums["stays"][0])
    model = job.model_card().build(final.weights)
    parts = describe(model, sums["attention"] / stays, sums["confidence"] / stays)
    members = [
        {"site": site, "prototype": None if prototype == MERGED else prototype, "stays": n, "events": events}
        for site, rows in sorted(under_prefix("members", final.scores).items())
        for prototype, n, events in rows.tolist()
    ]
    content = {"format_version": JOB_FORMAT_VERSION, "provenance": job.provenance.model_dump()}
    arrays = {name: part.astype(np.float64).round(6).tolist() for name, part in parts.items()}
    write_json(job.folder.explanation, content | {"stays": stays, "members": members} | arrays)
