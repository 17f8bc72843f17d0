"""Small made-up cohorts, and ways to run a job on one."""

from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from fedsim.core.samples import Samples
from fedsim.core.schema import Feature, Schema
from fedsim.core.storage import read_arrays
from fedsim.data.cohort import Cohort, Description, Provenance, fingerprint
from fedsim.models.inputs import scaling
from fedsim.models.randomness import seeded
from fedsim.protocol.messages import Task
from fedsim.server.job import plan_jobs
from fedsim.simulation.assignment import Assignment
from fedsim.simulation.worker import simulate
from fedsim.study.scenario import load_scenario

SCHEMA = Schema(
    series=(
        Feature(name="pulse"),
        Feature(name="lactate", skewed=True),
        Feature(name="rhythm", categories=("a", "b", "c")),
    ),
    static=(Feature(name="age"), Feature(name="sex", categories=("female", "male"))),
    max_length=6,
)
QUICK = {"rounds": 3, "first_period_rounds": 2, "period_rounds": 2}


def draw_samples(count, seed=0, ragged=False):
    """Samples and labels, with the outcome showing in the pulse."""
    random = np.random.default_rng(seed)
    labels = (random.random(count) < 0.3).astype(np.int8)
    shape = count, SCHEMA.max_length
    columns = (
        random.normal(80, 10, shape) + 12 * labels[:, None],
        random.lognormal(size=shape),
        random.integers(3, size=shape),
    )
    series = np.stack(columns, axis=2).astype(np.float32)
    lengths = (
        random.integers(1, SCHEMA.max_length + 1, count) if ragged else np.full(count, SCHEMA.max_length)
    )
    series[(random.random(series.shape) < 0.4) | (np.arange(shape[1]) >= lengths[:, None])[..., None]] = (
        np.nan
    )
    static = np.column_stack([random.normal(60, 10, count), random.integers(2, size=count)]).astype(
        np.float32
    )
    static[random.random(static.shape) < 0.1] = np.nan
    times = random.uniform(0.5, 3, shape).cumsum(axis=1).astype(np.float32)
    return Samples(series, static, times, lengths), labels


def fitted_inputs(settings, samples):
    """An untrained model whose preprocessing is fitted to the samples, and their batch."""
    with seeded(0):
        model = settings.build(SCHEMA)
    return model, fit_inputs(model, samples)


def draw_cohort(count=360, sites=("A", "B"), periods=("1", "2", "3"), seed=0):
    samples, labels = draw_samples(count, seed)
    random = np.random.default_rng(seed + 1)
    stays = pd.DataFrame(
        {
            "stay": [f"stay-{row}" for row in range(count)],
            "patient": [f"patient-{row}" for row in range(count)],
            "site": random.choice(sites, count),
            "period": random.choice(periods, count),
            "label": labels,
            "split": random.choice(["train", "validation", "test"], count, p=[0.6, 0.2, 0.2]),
        }
    )
    description = Description(
        features=SCHEMA,
        sites=sites,
        periods=periods,
        provenance=Provenance(data="simulated", sites="simulated", periods="simulated", notes={}),
        funnel=(("in the files", count),),
        dropped={},
        fingerprint=fingerprint(stays, samples),
    )
    return Cohort(description, stays, samples)


def assignment_for(folder: Path, cohort, arm, name="arm", **top_level):
    (folder / "cohort").mkdir(parents=True)
    cohort.save(folder / "cohort")
    content = {"seeds": [0], "data": {"source": "mimic3"}, "training": QUICK, "arms": {name: arm}} | top_level
    (folder / "study.yaml").write_text(yaml.safe_dump(content))
    (job,) = plan_jobs(load_scenario(folder / "study.yaml"), cohort.description, folder / "out")
    return Assignment(job=job, cohort=folder / "cohort", device="cpu")


def run_arm(folder: Path, cohort, arm, **options):
    """The finished job's folder."""
    assignment = assignment_for(folder, cohort, arm, **options)
    assert simulate(assignment) is None, assignment.job.folder.errors.read_text()
    return assignment.job.folder


def final_weights(job_folder, site=None):
    return read_arrays(job_folder.model(site) / "model.safetensors")


def same_arrays(left, right):
    return left.keys() == right.keys() and all(np.array_equal(left[name], right[name]) for name in left)


def task_for(model="prism", memory=None, periods=("1",), **fields):
    arm = {
        "model": {"name": model} if isinstance(model, str) else model,
        "scope": "federated",
        "arrival": "incremental" if memory else "all-at-once",
        "memory": memory and {"name": memory},
        "strategy": {"name": "scaffold"},
        "training": {},
    }
    return Task(**arm | {"arm": "a", "seed": 0, "min_cell": 5, "periods": periods} | fields)


def fit_inputs(model, samples):
    """Fits a model's preprocessing as one holder of all the samples would, and returns their batch."""
    measured, moments = model.inputs.measure(samples), {}
    for group in model.inputs.scalers:
        values, cells = model.inputs.columns(measured, group)
        counted = scaling.counts(values, np.arange(len(samples)), cells)
        moments[group] = scaling.moments(counted, scaling.sums(values), scaling.may_sum(counted, 1))
    model.inputs.absorb(moments, len(samples), 1)
    return model.inputs.encode(measured)
