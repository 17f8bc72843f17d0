"""Who the made-up patients are, how ill they get, and who dies."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedsim.core.arrays import Array

FIRST_YEAR, LAST_YEAR, FIRST_METAVISION_YEAR = 2001, 2012, 2008
HOURS = 48
SYSTEMS = ("circulation", "breathing", "brain", "infection")


@dataclass(frozen=True)
class Hospital:
    name: str
    share: float
    mean_age: float
    case_mix: tuple[float, float, float, float]  # how much more often each of SYSTEMS fails
    diligence: float  # how often it measures, against the others
    excess_risk: float  # in log odds


HOSPITALS = (
    Hospital("HOSP-A", 0.34, 62, (0.2, 0.2, 0.2, 0.2), 1.2, -0.2),
    Hospital("HOSP-B", 0.27, 70, (0.5, 0.0, -0.3, -0.2), 1.0, 0.0),
    Hospital("HOSP-C", 0.22, 55, (-0.3, -0.1, 0.5, -0.1), 0.9, 0.1),
    Hospital("HOSP-D", 0.17, 66, (-0.2, 0.2, -0.3, 0.3), 0.7, 0.3),
)

# What people die of moves from the circulation and infection to the lungs and the brain.
_EARLY_CAUSES = np.array([1.05, 0.35, 0.45, 0.75])
_LATE_CAUSES = np.array([0.40, 0.95, 0.95, 0.30])


@dataclass(frozen=True)
class Population:
    stays: pd.DataFrame  # a row per stay, each patient's in order
    failure: Array  # [stay, hour, system]: the hidden state that the measurements reflect


def draw_population(patients: int, random: np.random.Generator) -> Population:
    stays = _visits(patients, random)
    count, progress = len(stays), stays["progress"].to_numpy()
    case_mix = np.array([hospital.case_mix for hospital in HOSPITALS])[stays["hospital"]]
    case_mix += np.outer(progress - 0.5, [-0.4, 0.3, 0.0, 0.4])
    shared = 0.35 * stays["frailty"].to_numpy() + 0.35 * random.normal(size=count)
    on_arrival = case_mix + shared[:, None] + 0.75 * random.normal(size=(count, len(SYSTEMS)))
    course = -0.3 + 0.3 * random.normal(size=(count, 1)) + 0.5 * random.normal(size=on_arrival.shape)
    wandering = (0.06 * random.standard_normal((count, HOURS, len(SYSTEMS)), np.float32)).cumsum(axis=1)
    failure = on_arrival[:, None] + course[:, None] * np.linspace(0, 1, HOURS)[:, None] + wandering

    final = failure[:, -6:].mean(axis=1)
    causes = _EARLY_CAUSES + np.outer(progress, _LATE_CAUSES - _EARLY_CAUSES)
    log_odds = (
        -2.9
        + (causes * (0.6 * final + 0.4 * np.maximum(final, 0))).sum(axis=1)
        + 0.022 * (stays["age"].to_numpy() - 64)
        + np.array([hospital.excess_risk for hospital in HOSPITALS])[stays["hospital"]]
        - 0.4 * (progress - 0.5)
    )
    stays["died"] = random.logistic(size=count) < log_odds
    stays["icu_hours"] = np.where(
        random.random(count) < 0.04, random.uniform(8, HOURS - 1, count), HOURS + random.gamma(1.5, 50, count)
    )
    alive = (stays.groupby("patient")["died"].cumsum() - stays["died"] == 0).to_numpy()
    return Population(stays[alive].reset_index(drop=True), failure[alive].astype(np.float32))


def _visits(patients: int, random: np.random.Generator) -> pd.DataFrame:
    span = LAST_YEAR + 1 - FIRST_YEAR
    hospital = random.choice(len(HOSPITALS), patients, p=[hospital.share for hospital in HOSPITALS])
    first_visit = random.uniform(0, span, patients)
    male = random.random(patients) < 0.56
    mean_age = np.array([hospital.mean_age for hospital in HOSPITALS])[hospital] + 0.4 * (
        first_visit - span / 2
    )
    people = pd.DataFrame(
        {
            "patient": np.arange(patients),
            "hospital": hospital,
            "first_visit": first_visit,
            "male": male,
            "first_age": random.normal(mean_age, 15).clip(18.5, 97),
            "frailty": random.normal(size=patients),
            "height": random.normal(np.where(male, 176, 162), 7),
            "body_mass_index": random.lognormal(np.log(26 + 0.15 * first_visit), 0.18),
        }
    )
    stays = people.loc[people.index.repeat(random.geometric(0.82, patients))].reset_index(drop=True)
    returning = stays["patient"].duplicated()
    # Longer than any admission, so that a patient's admissions never overlap.
    gap = np.where(returning, 0.16 + random.exponential(0.9, len(stays)), 0)
    elapsed = pd.Series(gap).groupby(stays["patient"]).cumsum()
    stays["years_in"] = stays["first_visit"] + elapsed
    stays["age"] = stays["first_age"] + elapsed
    stays["progress"] = stays["years_in"] / span
    stays["year"] = FIRST_YEAR + stays["years_in"].astype(int)
    stays["metavision"] = stays["years_in"] >= FIRST_METAVISION_YEAR + 0.5 - FIRST_YEAR
    transferred = returning & (random.random(len(stays)) < 0.15)
    stays["hospital"] = np.where(
        transferred, random.integers(len(HOSPITALS), size=len(stays)), stays["hospital"]
    )
    return stays[stays["year"] <= LAST_YEAR].reset_index(drop=True)
