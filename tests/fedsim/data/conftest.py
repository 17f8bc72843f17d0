"""Ways to look into a cohort and into raw files."""

import csv
import gzip

import numpy as np
import pytest

from fedsim.study.scenario import load_scenario
from tests.fedsim.data.source_files import clinic, eicu, files, icus, ist, meds, mimic3, mimic4, sepsis, table  # noqa: F401


@pytest.fixture(scope="session")
def values_of():
    def values(cohort, stay, name):
        """A static feature's value, or a series' measured values by step."""
        row, schema = list(cohort.stays["stay"]).index(str(stay)), cohort.description.features
        index = [feature.name for feature in schema.features].index(name)
        if index >= len(schema.series):
            return float(cohort.samples.static[row, index - len(schema.series)])
        series = cohort.samples.series[row, :, index].tolist()
        return {step: value for step, value in enumerate(series) if not np.isnan(value)}

    return values


@pytest.fixture(scope="session")
def column_of():
    return lambda cohort, name: dict(zip(cohort.stays["stay"], cohort.stays[name], strict=True))


@pytest.fixture(scope="session")
def hourly_means():
    def means(readings, hours):
        """Of (hour, value) pairs. The window's last instant belongs to its last hour."""
        steps = {}
        for hour, value in readings:
            if 0 <= hour <= hours:
                steps.setdefault(min(int(hour), hours - 1), []).append(value)
        return pytest.approx({step: sum(values) / len(values) for step, values in steps.items()}, rel=1e-5)

    return means


@pytest.fixture(scope="session")
def raw_rows():
    def rows(path):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
            yield from csv.DictReader(file)

    return rows


@pytest.fixture(scope="session")
def bundled():
    """A bundled scenario's source."""

    def source(name, path, **changes):
        return load_scenario(name, path, overrides={f"data.{key}": changes[key] for key in changes}).data

    return source
