"""The Flower ServerApp. Its run config holds one `job`, as JSON."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedsim.layout import JOB_FORMAT_VERSION
from fedsim.models.samples import Arrays
from fedsim.protocol.flower import Context, Grid, ServerApp
from fedsim.saved_model import save_model
from fedsim.server.checkpoints import Checkpoints
from fedsim.server.federation import Federation
from fedsim.server.job import Job
from fedsim.server.sites import Sites
from fedsim.storage import write_file, write_json

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    run_job(Job.model_validate_json(str(context.run_config["job"])), grid)


def run_job(job: Job, grid: Grid) -> None:
    """Trains and scores an arm, resuming from its checkpoints, and writes its models, scores and log."""
    folder, sites, federations = job.folder, Sites(grid, job.nodes), job.federations
    if folder.log.exists():
        return
    scores: list[Arrays] = [{} for _ in job.stages]
    logs, without_model = [], []
    for index, members in enumerate(federations):

        def report(stages_done: float, federations_done: int = index) -> None:
            share = (federations_done + stages_done / len(job.stages)) / len(federations)
            write_file(folder.progress, f"{share:.4f}".encode())

        federation = Federation(job, sites, members, Checkpoints(folder.work / f"federation-{index}"))
        for stage, result in enumerate(federation.run(report)):
            scores[stage] |= result.scores
            logs.append(result.log)
        if result.weights:
            save_model(
                folder.model(members[0] if job.arm.scope == "local" else None),
                job.model_card(),
                result.weights,
            )
        else:
            without_model += members
    write_file(folder.scores, _score_table(job, scores).to_parquet(index=False))
    log = {"provenance": job.provenance.model_dump(), "without_model": without_model, "stages": logs}
    write_json(folder.log, {"format_version": JOB_FORMAT_VERSION, **log})


def _score_table(job: Job, scores: Sequence[Arrays]) -> pd.DataFrame:
    """Every test histogram, as rows of trained_through, site, period, bin, negatives and positives."""
    blocks = [
        (stage, site, rows)
        for stage, by_site in zip(job.stages, scores, strict=True)
        for site, rows in sorted(by_site.items())
    ]
    lengths = [len(rows) for _, _, rows in blocks]
    cells = np.concatenate([np.zeros((0, 4), np.int64), *(rows for _, _, rows in blocks)])
    table = pd.DataFrame(cells[:, 1:], columns=["bin", "negatives", "positives"])
    table.insert(0, "period", np.array(job.periods)[cells[:, 0]])
    table.insert(0, "site", np.repeat(np.array([site for _, site, _ in blocks], str), lengths))
    table.insert(0, "trained_through", np.repeat(np.array([stage for stage, _, _ in blocks], str), lengths))
    return table
