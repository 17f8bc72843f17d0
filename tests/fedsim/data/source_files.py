"""Small files in each source's form. A test states only the cells that it is about."""

import csv
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from fedsim.core.errors import FedsimError
from fedsim.data.cohort.prepare import prepare
from fedsim.data.sources.challenge2019 import SERIES
from fedsim.study.registry import SOURCES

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
def table(files):
    def write(text, **settings):
        folder = files(**{"source": "tables", "patient": "id", "label": "y", "features": ["x"]} | settings)
        (folder.folder / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return folder

    return write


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


RECORD = """Time,Parameter,Value
00:00,RecordID,{}
00:00,Age,54
00:00,Gender,-1
00:00,Height,180.3
00:00,ICUType,4
00:00,Weight,-1
00:07,HR,70
00:59,HR,80
01:00,HR,0
48:00,HR,90
02:10,Urine,30
02:40,Urine,1.2e+02
03:00,pH,735
03:00,Ferritin,1
"""


@pytest.fixture
def icus(files):
    folder = files(source="challenge2012")
    for name, records in (("a", range(1, 41)), ("b", (101, 102))):
        folder.write(f"Outcomes-{name}.txt", [{"RecordID": n, "In-hospital_death": n % 2} for n in records])
        (folder.folder / f"set-{name}").mkdir()
        for record in records:
            (folder.folder / f"set-{name}/{record}.txt").write_text(RECORD.format(record))
    return folder


@pytest.fixture
def sepsis(files):
    folder = files(source="challenge2019")
    stays = {"A/p1": (13, None), "A/p2": (13, 12), "A/p3": (30, 11), "A/p4": (12, None), "B/p5": (40, 39)}
    for name, (length, onset) in stays.items():
        fixed = {"Age": 100, "Gender": 1, "Unit1": "NaN", "Unit2": "NaN", "HospAdmTime": -2.5}
        rows = [
            {feature.name: "NaN" for feature in SERIES}
            | {"HR": 60.5 + row, **fixed, "ICULOS": row + 4, "SepsisLabel": int(row >= (onset or length))}
            for row in range(length)
        ]
        folder.write(f"training/training_set{name}.psv", rows)
        folder.edit(f"training/training_set{name}.psv", lambda text: text.replace(",", "|"))
    return folder


def unit_stay(stay, entered=0, minutes=3_000, **cells):
    return {
        "patientunitstayid": stay,
        "patienthealthsystemstayid": stay,
        "uniquepid": f"002-{stay}",
        "gender": "Female",
        "age": 70,
        "admissionheight": 170,
        "admissionweight": "",
        "hospitaladmitoffset": -entered,
        "unitdischargeoffset": minutes,
        "hospitalid": 1,
        "hospitaldischargeyear": 2014,
        "hospitaldischargestatus": "Alive",
    } | cells


@pytest.fixture
def eicu(files):
    def write(stays, charted=(), labs=()):
        folder = files(source="eicu")
        pulses = [(stay["patientunitstayid"], 5, "Heart Rate", "Heart Rate", 80) for stay in stays]
        parts = "offset", "celltypevallabel", "celltypevalname", "value"
        chart = ["patientunitstayid", *(f"nursingchart{part}" for part in parts)]
        lab = ["patientunitstayid", "labresultoffset", "labname", "labresult"]
        folder.write("patient.csv", stays)
        folder.write("hospital.csv", [{"hospitalid": n, "region": "West" * (n < 4)} for n in range(1, 5)])
        folder.write("nurseCharting.csv", [dict(zip(chart, row, strict=True)) for row in (*pulses, *charted)])
        folder.write("lab.csv", [dict(zip(lab, row, strict=True)) for row in labs], lab)
        return folder

    return write


@pytest.fixture
def ist(files):
    """Twelve patients of two hospitals, in the publisher's encoding."""
    folder = files(source="ist")
    flags = dict.fromkeys(["RSLEEP", "RCT", "RVISINF", "RHEP24", "RASP3", "RXASP"], "N")
    flags |= {f"RDEF{number}": "YNC"[number % 3] for number in range(1, 9)}
    rows = [
        {"HOSPNUM": 7 + row % 2, "RDELAY": 5, "RCONSC": "D", "SEX": "M", "AGE": 60 + row, "RATRIAL": ""}
        | {"RSBP": 150, "STYPE": "TACS", "RXHEP": "NLMH"[row % 4], **flags, "COUNTRY": "UK"}
        | {"RDATE": "paź-91" if row < 4 else "sty-96", "OCCODE": [1, 2, 3, 4, 0, 9][row % 6]}
        for row in range(12)
    ]
    path = folder.write("IST_corrected.csv", rows)
    path.write_bytes(path.read_text(encoding="utf-8").encode("cp1250"))
    return folder


MEDS_FEATURES = {
    "pulse": {"codes": "HR//bpm"},
    "doses": {"codes": "DRUG//*", "count": True},
    "rhythm": {"codes": "it's rhythm", "categories": ["sinus", "None"]},
}


@pytest.fixture
def meds(files):
    folder = files(source="meds", features=MEDS_FEATURES, hours=4)

    def save(name, rows, columns):
        (folder.folder / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(rows, columns=columns.split()).to_parquet(folder.folder / name)

    for subject in (1, 2, 3, 5):
        events = [(None, "GENDER//M", None, None), (datetime(2100, 3, 1), "MEDS_BIRTH", None, None)]
        events += [(at(hour), "HR//bpm", 70.0 + hour, None) for hour in (-4.5, -4, -0.5, 0, 1)]
        events += [(at(-2), code, None, None) for code in ("DRUG//a", "DRUG//b", "DRUGS")]
        events += [(at(-3), "it's rhythm", None, "None")]
        rows = [(subject, *event) for event in events]
        save(f"data/any/{subject}.parquet", rows, "subject_id time code numeric_value text_value")
    labels = [(1, at(0), True), (1, at(2), False), (2, at(0), False), (3, at(0), True)]
    labels += [(4, at(0), True), (5, at(0), True), (2, at(9), None)]
    save("labels/0.parquet", labels, "subject_id prediction_time boolean_value")
    save("new.parquet", [(1, at(0))], "subject_id prediction_time")
    splits = [(1, "train"), (2, "tuning"), (3, "held_out"), (4, "train")]
    save("metadata/subject_splits.parquet", splits, "subject_id split")
    return folder
