"""Runs one job to its end in this process: the ServerApp, every site's ClientApp, and the predictions."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fedsim.clients import app as clients
from fedsim.compute import repeatable
from fedsim.core.errors import FedsimError, disk_trouble
from fedsim.core.storage import PrivateLog, is_damaged, read_arrays, write_file
from fedsim.data.cohort import ALL, Cohort, open_cohort
from fedsim.models.randomness import seeded
from fedsim.protocol.flower import Context, RecordDict
from fedsim.saved_model import WEIGHTS_FILE
from fedsim.server import app as server
from fedsim.server.job import Job
from fedsim.simulation.assignment import Assignment
from fedsim.simulation.grid import RUN_ID, SERVER_NODE, Courier, LocalGrid, answer_here
from fedsim.study.job_folder import folder_name

log = logging.getLogger(__name__)


def simulate(assignment: Assignment, courier: Courier = answer_here, cores: int = 1) -> str | None:
    """Returns why the job failed, or None."""
    job, cohort_folder, device = assignment.job, assignment.cohort, assignment.device
    folder = job.folder
    if any(map(is_damaged, folder.work.glob("sites/**/*.safetensors"))):
        shutil.rmtree(folder.work)  # later rounds rest on a site's state, so the job starts again
    folder.work.mkdir(parents=True, exist_ok=True)
    folder.errors.unlink(missing_ok=True)
    nodes = {
        node: {
            "site": site,
            "cohort": str(cohort_folder),
            "state": str(folder.work / "sites" / folder_name(site)),
            "device": device,
        }
        for site, node in job.nodes.items()
    }
    context = Context(RUN_ID, SERVER_NODE, {}, RecordDict(), {"job": job.model_dump_json()})
    with logging_to(folder.errors), repeatable(device, cores):
        try:
            server.app(LocalGrid(nodes, courier), context)
            _write_predictions(job, open_cohort(cohort_folder), device)
        except Exception as error:
            log.exception("Arm %s failed with seed %s", job.name, job.seed)
            if isinstance(error, OSError):
                return disk_trouble(error)
            return str(error) if isinstance(error, FedsimError) else f"{type(error).__name__}: {error}"
        finally:
            clients.close_sites()
    shutil.rmtree(folder.work)
    return None


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Tracebacks go to the job's folder, not to the terminal."""
    logger, handler = logging.getLogger("fedsim"), PrivateLog(path)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        handler.close()


def _write_predictions(job: Job, cohort: Cohort, device: str) -> None:
    """From the saved weights. A stay without a model has no risk."""
    stays = cohort.stays[cohort.stays["split"] == "test"].drop(columns="split")
    risks = np.full(len(stays), np.nan)
    with seeded(0):
        model = job.arm.model.build(job.features).to(device if job.arm.model.uses_gpu else "cpu")
    own_models = job.arm.scope == "local" or getattr(job.arm.strategy, "site_heads", False)
    for site, covered in stays.groupby("site" if own_models else np.full(len(stays), ALL)).indices.items():
        folder = job.folder.model(str(site) if job.arm.scope == "local" else None)
        if folder.is_dir():
            model.load_weights(read_arrays(folder / WEIGHTS_FILE), str(site))
            risks[covered] = model.risks(cohort.samples.take(stays.index.to_numpy()[covered]))
    table = pa.Table.from_pandas(stays.assign(risk=risks), preserve_index=False)
    content = pa.BufferOutputStream()
    pyarrow.parquet.write_table(
        table.replace_schema_metadata({"provenance": job.provenance.model_dump_json()}), content
    )
    write_file(job.folder.predictions, content.getvalue().to_pybytes())
