"""Small tables in each source's form. A test states only the cells that it is about."""

import csv
import gzip
from datetime import datetime, timedelta

import numpy as np
import pytest

from fedsim.data.prepare import prepare
from fedsim.errors import FedsimError
from fedsim.registry import SOURCES
from fedsim.scenario.load import load_scenario

ENTRY = datetime(2150, 3, 1, 12)


def at(hours):
    return ENTRY + timedelta(hours=hours)


def write_table(path, rows, columns=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        names = dict.fromkeys([*columns, *(name for row in rows for name in row)])
        writer = csv.DictWriter(file, names, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


class Files:
    """A data folder, and the source that reads it."""

    at = staticmethod(at)

    def __init__(self, folder, **settings):
        folder.mkdir(exist_ok=True)
        self.folder, self.settings = folder, settings

    def write(self, name, rows, columns=()):
        write_table(self.folder / name, rows, columns)
        return self.folder / name

    def edit(self, name, change):
        path = self.folder / name
        path.write_bytes(change(path.read_bytes().decode()).encode())

    def source(self, **settings):
        settings = {"path": self.folder} | self.settings | settings
        return SOURCES.load(settings["source"]).model_validate(settings)

    def prepare(self, **settings):
        return prepare(self.source(**settings))

    def refusal(self, **settings):
        with pytest.raises(FedsimError) as caught:
            self.prepare(**settings)
        assert "\n" not in str(caught.value)
        return str(caught.value)


class MimicFiles(Files):
    """Rows hold the columns of both releases."""

    def __init__(self, folder, source):
        super().__init__(folder, source=source)
        self.patients, self.admissions, self.stays = {}, {}, []
        self.charted, self.labs, self.diagnoses = [], [], []

    def admit(self, admission, patient, start=0, hours=100, codes=("486",), **cells):
        person = {"subject_id": patient, "gender": "F", "dob": "2090-03-01", "dod": ""}
        person |= {"anchor_age": 60, "anchor_year": 2150, "anchor_year_group": "2011 - 2013"}
        row = {"subject_id": patient, "hadm_id": admission, "admittime": at(start - 2), "deathtime": ""}
        row |= {"dischtime": at(start + hours + 24), "hospital_expire_flag": 0, "insurance": "Private"}
        for table, key, new in ((self.patients, patient, person), (self.admissions, admission, row)):
            table.setdefault(key, new).update({name: cells[name] for name in new if name in cells})
        self.diagnoses += [{"hadm_id": admission, "icd9_code": code, "icd_code": code} for code in codes]

    def stay(self, stay, patient=None, admission=None, start=0, hours=100, pulse=80, **cells):
        patient, admission = patient or stay, admission or stay
        self.admit(admission, patient, start, hours, **cells)
        row = {"subject_id": patient, "hadm_id": admission, "icustay_id": stay, "stay_id": stay}
        unit = cells.get("unit", "MICU")
        row |= {"dbsource": "carevue", "first_careunit": unit, "last_careunit": unit}
        row |= {"first_wardid": 1, "last_wardid": 1, "intime": at(start), "outtime": at(start + hours)}
        self.stays.append(row | {name: cells[name] for name in row if name in cells})
        if pulse is not None:
            self.chart(stay, 211, start + 0.5, pulse, hadm_id=admission)

    def chart(self, stay, item, hour, value, **cells):
        row = {"hadm_id": stay, "icustay_id": stay, "stay_id": stay, "itemid": item, "charttime": at(hour)}
        number = "" if isinstance(value, str) else value
        self.charted.append(
            row | {"value": value, "valuenum": number, "valueuom": "torr", "error": 0} | cells
        )

    def lab(self, admission, item, hour, value):
        row = {"hadm_id": admission, "itemid": item, "charttime": at(hour), "value": value, "valuenum": value}
        self.labs.append(row)

    def save(self):
        self.write("PATIENTS.csv", list(self.patients.values()))
        self.write("ADMISSIONS.csv", list(self.admissions.values()))
        self.write("ICUSTAYS.csv", self.stays)
        self.write("CHARTEVENTS.csv", self.charted)
        self.write("LABEVENTS.csv", self.labs, ["hadm_id", "itemid", "charttime", "value", "valuenum"])
        self.write("DIAGNOSES_ICD.csv", self.diagnoses)
        return self


@pytest.fixture
def files(tmp_path):
    return lambda **settings: Files(tmp_path / "data", **settings)


@pytest.fixture
def mimic3(tmp_path):
    return MimicFiles(tmp_path / "data", "mimic3")


@pytest.fixture
def mimic4(tmp_path):
    return MimicFiles(tmp_path / "data", "mimic4")


@pytest.fixture
def clinic(files):
    """A wide table of 300 patients' visits to three hospitals over four years."""
    random, rows = np.random.default_rng(0), []
    for patient in range(1, 301):
        home = random.choice(["East", "North", "South"])
        for day in sorted(random.choice(4 * 365, random.integers(1, 5), replace=False).tolist()):
            rows.append(
                {
                    "id": f"{patient:04}",
                    "seen": (datetime(2017, 1, 1) + timedelta(day)).date(),
                    "hospital": "South" if random.random() < 0.1 else home,
                    "age": 20 + patient % 60,
                    "weight": round(random.normal(80, 10), 1),
                    "pulse": "" if random.random() < 0.2 else int(random.normal(70, 8)),
                    "smoker": random.choice(["yes", "no"]),
                    "ill": int(random.random() < 0.3),
                }
            )
    table = files(
        source="tables",
        patient="id",
        date="seen",
        label="ill",
        features={
            "age": {"static": True},
            "weight": {},
            "pulse": {},
            "smoker": {"categories": ["no", "yes"]},
        },
        sites={"by": "hospital"},
        periods={"by": "year"},
    )
    table.rows = [rows[index] for index in random.permutation(len(rows))]
    table.write("visits.csv", table.rows)
    return table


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
