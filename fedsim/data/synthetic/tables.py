"""Writes the made-up cohort as MIMIC-III tables."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fedsim.core.arrays import Array
from fedsim.core.errors import FedsimError
from fedsim.core.storage import new_folder
from fedsim.data.cache import cached
from fedsim.data.synthetic import SYNTHETIC_MARKER, SYNTHETIC_YEARS
from fedsim.data.synthetic.charting import LAB_ITEMS, SYSTOLIC, chart
from fedsim.data.synthetic.hypertension import chart_settings, diagnoses, draw_hypertension
from fedsim.data.synthetic.population import HOSPITALS, Population, draw_population

_PATIENTS_PER_BLOCK = 10_000  # bounds memory
_DAY, _YEAR = 86_400, 31_557_600
_SHIFTED_EPOCH = np.datetime64("2100-01-01T00:00:00")


def cached_tables(patients: int, seed: int) -> Path:
    return cached("synthetic", [patients, seed], lambda folder: _write(folder, patients, seed))


def write_tables(folder: Path, patients: int, seed: int) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FedsimError(f"{folder} is not an empty folder. Name a new one.")
    with new_folder(folder) as partial:
        _write(partial, patients, seed)


def _write(folder: Path, patients: int, seed: int) -> None:
    with ExitStack() as files:
        writers: dict[str, pyarrow.csv.CSVWriter] = {}
        first_stay = 0
        for first_patient in range(0, patients, _PATIENTS_PER_BLOCK):
            random = np.random.default_rng([seed, first_patient])
            population = draw_population(min(_PATIENTS_PER_BLOCK, patients - first_patient), random)
            for name, table in _tables(population, first_patient, first_stay, random):
                if name not in writers:
                    writers[name] = files.enter_context(pyarrow.csv.CSVWriter(folder / name, table.schema))
                writers[name].write(table)
            first_stay += len(population.stays)
        (folder / SYNTHETIC_MARKER).write_text(
            f"These patients are made up: fedsim data synth --patients {patients} --seed {seed}\n"
            "While this file is here, fedsim marks every result from these tables as synthetic.\n"
        )


def _time(seconds: Array, present: Array | None = None) -> pa.Array:
    moments = _SHIFTED_EPOCH + seconds.astype("int64").astype("timedelta64[s]")
    return pa.array(moments, mask=None if present is None else ~present)


def _tables(
    population: Population, first_patient: int, first_stay: int, random: np.random.Generator
) -> Iterator[tuple[str, pa.Table]]:
    stays = population.stays
    column = {str(name): values.to_numpy() for name, values in stays.items()}
    patient, died = column["patient"], column["died"]
    subject = 1 + first_patient + patient
    admission, icu_stay = (start + first_stay + np.arange(len(stays)) for start in (10_000_000, 20_000_000))
    # As in MIMIC-III, each patient's dates move by their own offset, and ages over 89 appear as 300.
    shift = random.uniform(0, 85 * _YEAR, patient.max() + 1)[patient]
    admitted = (shift + column["years_in"] * _YEAR).round()
    entered = admitted + random.integers(600, _DAY // 2, len(stays))
    left = entered + column["icu_hours"].clip(max=24 * 30) * 3600
    discharged = left + np.where(died, 0, random.uniform(1, 14, len(stays)) * _DAY)
    born = (admitted - np.where(column["age"] > 89, 300, column["age"]) * _YEAR) // _DAY * _DAY
    first, last = (
        ~stays["patient"].duplicated().to_numpy(),
        ~stays["patient"].duplicated(keep="last").to_numpy(),
    )
    unit = np.array([hospital.name for hospital in HOSPITALS])[column["hospital"]]

    people = {
        "SUBJECT_ID": subject[first],
        "GENDER": np.where(column["male"], "M", "F")[first],
        "DOB": _time(born[first]),
        "DOD": _time(discharged[last] // _DAY * _DAY, died[last]),
    }
    yield "PATIENTS.csv", pa.table(people)
    keys = {"SUBJECT_ID": subject, "HADM_ID": admission}
    admissions = {
        "ADMITTIME": _time(admitted),
        "DISCHTIME": _time(discharged),
        "DEATHTIME": _time(discharged, died),
        "HOSPITAL_EXPIRE_FLAG": died.astype(int),
    }
    yield "ADMISSIONS.csv", pa.table(keys | admissions)
    icu_stays = {
        "ICUSTAY_ID": icu_stay,
        "DBSOURCE": np.where(column["metavision"], "metavision", "carevue"),
        **dict.fromkeys(("FIRST_CAREUNIT", "LAST_CAREUNIT"), unit),
        **dict.fromkeys(("FIRST_WARDID", "LAST_WARDID"), column["hospital"] + 1),
        "INTIME": _time(entered),
        "OUTTIME": _time(left),
        "LOS": ((left - entered) / _DAY).round(4),
    }
    yield "ICUSTAYS.csv", pa.table(keys | icu_stays)
    yield SYNTHETIC_YEARS, pa.table({"hadm_id": admission, "year": column["year"]})

    charted = list(chart(population, random))
    pressures = pd.concat(events[events["itemid"].isin(SYSTOLIC.items)] for events in charted)
    systolic = pressures.groupby("stay")["valuenum"].median().reindex(stays.index).to_numpy()
    codes = diagnoses(population, draw_hypertension(population, systolic, random), random)
    diagnosed = {name: ids[codes["stay"]] for name, ids in keys.items()}
    yield "DIAGNOSES_ICD.csv", pa.table(diagnosed | {"SEQ_NUM": codes["rank"], "ICD9_CODE": codes["code"]})

    for events in (*charted, *chart_settings(population, systolic, random)):
        stay = events["stay"].to_numpy()
        table = _events(events, {name: ids[stay] for name, ids in keys.items()}, entered[stay])
        in_lab = events["itemid"].isin(LAB_ITEMS).to_numpy()
        yield "LABEVENTS.csv", table.filter(pa.array(in_lab))
        table = table.add_column(2, "ICUSTAY_ID", pa.array(icu_stay[stay]))
        yield "CHARTEVENTS.csv", table.append_column("ERROR", pa.array(stay * 0)).filter(pa.array(~in_lab))


def _events(events: pd.DataFrame, keys: dict[str, Array], entered: Array) -> pa.Table:
    number = pa.array(events["valuenum"], from_pandas=True)
    text = pa.array(events["text"], pa.string()).fill_null(number.cast(pa.string()))
    charted = _time(entered + events["minute"].to_numpy() * 60)
    return pa.table(
        keys | {"ITEMID": events["itemid"], "CHARTTIME": charted, "VALUE": text, "VALUENUM": number}
    )
