"""What the hypertension task needs: diagnoses, alarm limits, and what nurses describe in words."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fedsim.core.arrays import Array
from fedsim.data.synthetic.charting import SYSTOLIC
from fedsim.data.synthetic.population import HOURS, Population

# Items in CareVue and MetaVision, the usual setting, its spread, and the step that it is set in.
_ALARMS = (
    ((5815, 220047), 54, 6, 5),
    ((8549, 220046), 122, 9, 5),
    ((5820, 223770), 90, 1.5, 1),
    ((8554, 223769), 100, 0, 1),
    ((5819, 224162), 8, 1.5, 2),
    ((8553, 224161), 33, 4, 5),
)
_PRESSURE_ALARMS = (((5813, 220056), 87, 0.15), ((8547, 220058), 155, 0.5))
_RHYTHMS = np.array(
    [
        ["Normal Sinus", "SR (Sinus Rhythm)"],
        ["Sinus Tachy", "ST (Sinus Tachycardia)"],
        ["Atrial Fib", "AF (Atrial Fibrillation)"],
    ]
)
_COMPLAINTS = np.array(["4280", "51881", "431", "0389"])  # a code for each failing system


def draw_hypertension(population: Population, systolic: Array, random: np.random.Generator) -> Array:
    """Whether each stay has the diagnosis, given its median charted pressure.

    Most of the cause lasts from visit to visit. Weight matters more in later years, and coding is fuller.
    """
    stays = population.stays
    patient, progress = stays["patient"].to_numpy(), stays["progress"].to_numpy()
    at_rest = systolic - population.failure.mean(axis=1) @ np.array(SYSTOLIC.effects)
    log_odds = (
        0.045 * (stays["age"].to_numpy() - 64)
        + 0.07 * np.nan_to_num(at_rest - SYSTOLIC.usual)
        + (0.05 + 0.08 * progress) * (stays["body_mass_index"].to_numpy() - 27)
    )
    affected = random.logistic(size=patient.max() + 1)[patient] < log_odds
    coded: Array = affected & (random.random(len(stays)) < 0.85 + 0.1 * progress)
    return coded


def diagnoses(population: Population, hypertensive: Array, random: np.random.Generator) -> pd.DataFrame:
    """A row per code: `stay`, `rank` and `code`."""
    stay = np.arange(len(hypertensive))
    complaint = _COMPLAINTS[population.failure[:, 0].argmax(axis=1)]
    kind = random.choice(["4019", "4011", "40390"], len(stay), p=[0.75, 0.05, 0.2])
    first = pd.DataFrame({"stay": stay, "rank": 1, "code": complaint})
    return pd.concat([first, pd.DataFrame({"stay": stay, "rank": 2, "code": kind})[hypertensive]])


def chart_settings(
    population: Population, systolic: Array, random: np.random.Generator
) -> Iterator[pd.DataFrame]:
    """Events like those of `fedsim.data.synthetic.charting.chart`, at most one of each kind per stay."""
    stays = population.stays
    count, era = len(stays), stays["metavision"].to_numpy().astype(int)
    hour = (random.random(count) * (stays["icu_hours"].to_numpy().clip(max=HOURS) - 1)).astype(int)
    circulation, breathing, brain, infection = population.failure[np.arange(count), hour].T

    def events(items: tuple[int, int], charted: Array, value: Array) -> pd.DataFrame:
        columns = {"stay": np.arange(count), "minute": hour * 60, "itemid": np.array(items)[era]}
        content = (
            {"valuenum": np.nan, "text": value}
            if value.dtype.kind == "U"
            else {"valuenum": value, "text": None}
        )
        return pd.DataFrame(columns | content)[charted]

    def chance(share: Array | float) -> Array:
        return random.random(count) < share

    def exceeds(log_odds: Array) -> Array:
        return random.logistic(size=count) < log_odds

    for items, usual, spread, step in _ALARMS:
        yield events(items, chance(0.9), (random.normal(usual, spread, count) / step).round() * step)
    has_line = exceeds(0.8 * circulation)
    for items, usual, slope in _PRESSURE_ALARMS:
        limit = random.normal(usual + slope * np.nan_to_num(systolic - SYSTOLIC.usual), 8)
        yield events(items, has_line, (limit / 5).round() * 5)
    yield events((113, 220074), has_line & chance(0.7), random.normal(11 + circulation, 4).clip(0).round())
    fibrillating = exceeds(0.04 * (stays["age"].to_numpy() - 64) - 1.8)
    rhythm = np.where(fibrillating, 2, exceeds(0.8 * (circulation + infection) - 1.2))
    yield events((212, 220048), chance(0.97), _RHYTHMS[rhythm, era])
    yield events(
        (617, 223985), chance(0.8), np.where(exceeds(1.2 * breathing - 2.4), "Tachypneic", "Regular")
    )
    yield events(
        (31, 224084), chance(0.85), np.where(exceeds(-brain - circulation - 2.5), "Chair", "Bedrest")
    )
