"""A job's score files, from what `assess` gathered at the end of each stage."""

from collections.abc import Sequence

import numpy as np

from fedsim.core.arrays import Arrays, under_prefix
from fedsim.core.storage import write_file, write_json
from fedsim.metrics import Histogram
from fedsim.models.prism.explanation import describe
from fedsim.protocol.messages import MERGED
from fedsim.protocol.scoring import score_table, validation_table
from fedsim.server.checkpoints import StageResult
from fedsim.server.job import Job
from fedsim.study.job_folder import JOB_FORMAT_VERSION


def write_scores(job: Job, stages: Sequence[Sequence[Arrays]]) -> None:
    """`stages` holds each stage's scores, for each federation."""
    blocks = [
        (stage, site, rows)
        for stage, federations in zip(job.stages, stages, strict=True)
        for scores in federations
        for site, rows in sorted(under_prefix("rows", scores).items())
    ]
    write_file(job.folder.scores, score_table(blocks, job.periods, job.features).to_parquet(index=False))
    parts = [Histogram.from_table(scores["validation"]) for scores in stages[-1] if "validation" in scores]
    write_file(
        job.folder.validation, validation_table(Histogram.pooled(parts).table()).to_parquet(index=False)
    )


def write_explanation(job: Job, final: StageResult) -> None:
    sums = under_prefix("sums", final.scores)
    if not (stays := int(sums.get("stays", 0))):
        return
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
