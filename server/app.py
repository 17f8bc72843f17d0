"""The Flower ServerApp. Its run config holds one `job`, as JSON."""

from typing import Any

from fedsim.core.arrays import Arrays
from fedsim.core.storage import write_file, write_json
from fedsim.models.layers.site_heads import as_site_head, head_of
from fedsim.protocol.flower import Context, Grid, ServerApp
from fedsim.protocol.messages import Action, HomeLog, Query, forms_of
from fedsim.saved_model import save_model
from fedsim.server.checkpoints import Checkpoints, StageResult
from fedsim.server.evaluation.score_files import write_explanation, write_scores
from fedsim.server.federation import Federation
from fedsim.server.job import Job
from fedsim.server.sites import Sites
from fedsim.study.job_folder import JOB_FORMAT_VERSION

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    run_job(Job.model_validate_json(str(context.run_config["job"])), grid)


def run_job(job: Job, grid: Grid) -> None:
    """Trains and scores an arm, resuming from its checkpoints, and writes its models, scores and log."""
    folder, sites, federations = job.folder, Sites(grid, job.nodes, job.quorum_sums), job.federations
    if folder.log.exists():
        return
    if job.deployed and job.arm.scope == "local":
        write_json(folder.log, {"format_version": JOB_FORMAT_VERSION, **_trained_at_home(job, sites)})
        return
    scores: list[list[Arrays]] = [[] for _ in job.stages]
    logs, without_model = [], []
    for index, members in enumerate(federations):

        def report(stages_done: float, federations_done: int = index) -> None:
            share = (federations_done + stages_done / len(job.stages)) / len(federations)
            write_file(folder.progress, f"{share:.4f}".encode())

        # A site's own head stays in its store, so those sites must train the first period themselves.
        shared = None if job.arm.strategy.site_heads else job.first_period
        first_period = shared and shared / f"{index}.safetensors"
        federation = Federation(
            job, sites, members, Checkpoints(folder.work / f"federation-{index}", first_period)
        )
        for stage, result in enumerate(federation.run(report)):
            scores[stage].append(result.scores)
            logs.append(result.log)
        if result.weights:
            save_model(
                folder.model(members[0] if job.arm.scope == "local" else None),
                job.model_card(),
                result.weights | _site_heads(job, sites, members, result),
            )
        else:
            without_model += members
    if not job.deployed:
        write_scores(job, scores)
    write_explanation(job, result)
    log = {
        "provenance": job.provenance.model_dump(),
        "without_model": without_model,
        "test_patients_left_out": {},
        "not_scored": [],
        "validation_pairs": [
            sum(int(final["validation_pairs"][part]) for final in scores[-1] if "validation_pairs" in final)
            for part in (0, 1)
        ],
        "stages": logs,
    }
    write_json(folder.log, {"format_version": JOB_FORMAT_VERSION, **log})


def _site_heads(job: Job, sites: Sites, members: list[str], final: StageResult) -> Arrays:
    if not job.arm.strategy.site_heads:
        return {}
    task = job.task(len(job.stages) - 1).at(round=final.log.get("kept_round", 1) - 1)
    query = Query(Action.HEAD, task, reply=forms_of(head_of(final.weights)))
    heads = [
        as_site_head(each.site, each.arrays()) for each in sites.each(members, query) if each.packet.arrays
    ]
    return {name: array for head in heads for name, array in head.items()}


def _trained_at_home(job: Job, sites: Sites) -> dict[str, Any]:
    """The log of a local arm, which each real hospital runs by itself."""
    replies = sites.each(job.nodes, Query(Action.TRAIN_AT_HOME, job.task(0)))
    logs = {reply.site: reply.fields(HomeLog) for reply in replies}
    no_traffic = {"bytes_to_sites": 0, "bytes_from_sites": 0}
    return {
        "provenance": job.provenance.model_dump(),
        "without_model": [site for site, log in logs.items() if not log.has_model],
        "test_patients_left_out": {},
        "not_scored": sorted(set(job.nodes) - set(logs)),
        "stages": [stage | no_traffic for log in logs.values() for stage in log.stages],
    }
