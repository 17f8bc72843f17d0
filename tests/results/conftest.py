"""One small study on a table of visits, shared by the tests of its tables, its report and its models."""

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import expit

import fedsim

SITES = ["<img src=x onerror=alert(1)>", "=1+1", r"St_Mary's | 50% & \bf [x](y)"]
YEARLY = {"arrival": "incremental", "memory": {"name": "replay", "generator_steps": 2}}
SCENARIO = {
    "description": "</title><script>alert(2)</script>",
    "seeds": [0, 1],
    "data": {
        "source": "tables",
        "origin": "simulated",
        "patient": "person",
        "visit": "visit",
        "time": "day",
        "label": "ill",
        "max_visits": 3,
        "sites": {"by": "hospital"},
        "periods": {"by": "year"},
        "split": {"validation": 0.15, "test": 0.35},
        "features": {
            "age": {"static": True},
            "sex": {"static": True, "categories": ["female", "male"]},
            "pulse": None,
            "<b>rare</b>": {"column": "rare"},
        },
    },
    "training": {"rounds": 4, "first_period_rounds": 3, "period_rounds": 1},
    "models": {"prism": {"learning_rate": 0.01, "prototypes": 4}},
    "arms": {
        "local": {"scope": "local", **YEARLY},
        "federated": YEARLY,
        "finetune": {"arrival": "incremental", "memory": "finetune"},
        "twin": {"arrival": "incremental", "memory": "finetune"},
        "tuned": {
            "scope": "centralized",
            "model": "logistic",
            "sweep": {"model.penalty": [1e7, 10]},
        },
    },
}


def draw_visits(patients=900):
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(patients), random.choice([1, 2, 3], patients, p=[0.7, 0.2, 0.1]))
    age, pulse = random.uniform(20, 95, patients)[person], random.normal(80, 10, len(person))
    day = random.uniform(0, 3 * 365, len(person))
    return pd.DataFrame(
        {
            "person": person,
            "visit": [f"visit-{row}" for row in range(len(person))],
            "day": day.round(2),
            "year": 2001 + (day // 365).astype(int),
            "hospital": random.choice(SITES, patients)[person],
            "age": age.round(),
            "sex": random.choice(["female", "male"], patients)[person],
            "pulse": pulse.round(1),
            "rare": np.where(random.random(len(person)) < 0.2, random.random(len(person)), np.nan),
            "ill": np.where(random.random(len(person)) < expit(pulse / 8 + age / 40 - 12.3), "yes", "no"),
        }
    )


@pytest.fixture(scope="session")
def visits(tmp_path_factory):
    """The table's file, with the scenario beside it."""
    folder = tmp_path_factory.mktemp("study")
    draw_visits().to_csv(folder / "visits.csv", index=False)
    (folder / "study.yaml").write_text(yaml.safe_dump(SCENARIO, sort_keys=False))
    return folder / "visits.csv"


@pytest.fixture(scope="session")
def run_study(visits, tmp_path_factory):
    def run(**choices):
        out = tmp_path_factory.mktemp("out")
        return fedsim.run(visits.with_name("study.yaml"), data=visits, out=out, jobs=1, quiet=True, **choices)

    return run


@pytest.fixture(scope="session")
def study(run_study):
    return run_study(overrides={"training.patience": 4, "data.missing": ["n/a; $(x)", "it's"]})


@pytest.fixture(scope="session")
def predictions(study):
    return lambda arm, seed=0: pd.read_parquet(study.folder / f"arms/{arm}/seed-{seed}/predictions.parquet")
