"""What the made-up hospitals measure: more often in the sicker, and differently by hospital and year."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedsim.core.arrays import Array
from fedsim.data.synthetic.population import HOSPITALS, HOURS, Population


@dataclass(frozen=True)
class Sign:
    """A measurement: its usual value, plus what each failing system adds, plus noise."""

    items: tuple[int, int]  # in CareVue and in MetaVision
    usual: float
    effects: tuple[float, float, float, float]
    personal_noise: float
    hourly_noise: float
    bounds: tuple[float, float]
    decimals: int = 0


SYSTOLIC = Sign((455, 220179), 119, (-11, 0, 3, -3), 11, 10, (50, 240))
VITALS = (
    Sign((211, 220045), 87, (8, 2, 0, 6), 9, 6, (30, 200)),
    SYSTOLIC,
    Sign((8441, 220180), 61, (-5, 0, 1, -3), 7, 7, (20, 140)),
    Sign((456, 220181), 79, (-7, 0, 2, -3), 7, 8, (30, 170)),
    Sign((618, 220210), 19.5, (0.5, 3, 0, 1), 2.5, 3, (5, 55)),
    Sign((646, 220277), 96.8, (-0.2, -1.6, 0, 0), 1.1, 1.4, (60, 100)),
)
TEMPERATURE = Sign((678, 223761), 98.8, (-0.1, 0, 0.1, 0.9), 0.5, 0.5, (91, 107), 1)  # Fahrenheit
COMA_SCALE = (
    Sign((184, 220739), 3.4, (0, -0.1, -0.7, 0), 0.3, 0.3, (1, 4)),
    Sign((454, 223901), 5.5, (0, -0.1, -0.9, 0), 0.4, 0.4, (1, 6)),
    Sign((723, 223900), 3.6, (0, -0.5, -1.1, 0), 0.6, 0.4, (1, 5)),
)
INSPIRED_OXYGEN = Sign((190, 223835), 0.42, (0, 0.11, 0, 0.01), 0.06, 0.04, (0.21, 1), 2)
GLUCOSE = Sign((50931, 50931), 135, (5, 0, 3, 14), 24, 20, (40, 600))
ACIDITY = Sign((50820, 50820), 7.39, (-0.025, -0.02, 0, -0.015), 0.03, 0.025, (6.8, 7.7), 2)
LAB_ITEMS = (50931, 50820)


def chart(population: Population, random: np.random.Generator) -> Iterator[pd.DataFrame]:
    """Events, one variable at a time: `stay` (a row of the stays), `minute`, `itemid`, `valuenum`, `text`."""
    stays, failure = population.stays, population.failure
    metavision, progress = stays["metavision"].to_numpy(), stays["progress"].to_numpy()[:, None]
    diligence = np.array([hospital.diligence for hospital in HOSPITALS])[stays["hospital"]][:, None]
    present = np.arange(HOURS) < stays["icu_hours"].to_numpy()[:, None] - 1
    concern = np.exp(0.35 * failure.mean(axis=2))

    def times(chance: Array) -> tuple[Array, Array]:
        stay, hour = np.nonzero(present & (random.random(present.shape) < chance * diligence))
        return stay, hour

    def values(sign: Sign, stay: Array, hour: Array) -> Array:
        personal = random.normal(0, sign.personal_noise, len(stays))[stay]
        level = sign.usual + failure[stay, hour] @ np.array(sign.effects) + personal
        noisy: Array = (level + random.normal(0, sign.hourly_noise, len(stay))).clip(*sign.bounds)
        return noisy.round(sign.decimals)

    def events(items: tuple[int, int], stay: Array, hour: Array, value: Array) -> pd.DataFrame:
        minute = hour * 60 + random.integers(60, size=len(stay))
        item = np.where(metavision[stay], items[1], items[0])
        return pd.DataFrame({"stay": stay, "minute": minute, "itemid": item, "valuenum": value, "text": None})

    rounds = times((0.45 + 0.2 * progress) * concern)
    for sign in VITALS:
        slips = np.where(random.random(len(rounds[0])) < 2e-4, 10, 1)  # a digit too many
        yield events(sign.items, *rounds, values(sign, *rounds) * slips)
    for sign, chance in (
        (TEMPERATURE, 0.18 * np.exp(0.3 * failure[..., 3])),
        (GLUCOSE, (0.07 + 0.12 * progress) * concern),
        (ACIDITY, (0.09 - 0.05 * progress) * np.exp(0.5 * (failure[..., 0] + failure[..., 1]))),
    ):
        when = times(chance)
        yield events(sign.items, *when, values(sign, *when))

    stay, hour = times(0.22 / (1 + np.exp(-2 * failure[..., 1])))
    fraction = values(INSPIRED_OXYGEN, stay, hour)
    yield events(
        INSPIRED_OXYGEN.items, stay, hour, np.where(metavision[stay], (fraction * 100).round(), fraction)
    )

    stay, hour = times(0.15 * np.exp(0.3 * failure[..., 2]))
    parts = [values(sign, stay, hour) for sign in COMA_SCALE]
    for sign, part in zip(COMA_SCALE, parts, strict=True):
        yield events(sign.items, stay, hour, part)
    yield events((198, 198), stay, hour, np.sum(parts, axis=0))[~metavision[stay]]  # MetaVision has no total

    stay, hour = times(0.03 * concern * (stays["hospital"].to_numpy() != len(HOSPITALS) - 1)[:, None])
    delayed = random.logistic(size=len(stay)) < 1.2 * failure[stay, hour, 0] - 2
    refill = events((115, 223951), stay, hour, np.full(len(stay), np.nan))
    yield refill.assign(text=np.where(delayed, "Abnormal >3 secs", "Normal <3 secs"))

    height = stays["height"].to_numpy()
    on_arrival = np.arange(HOURS) == 0
    stay, hour = times(0.45 * on_arrival)
    yield events((920, 226730), stay, hour, np.where(metavision, height, height / 2.54).round()[stay])
    stay, hour = times(0.8 * on_arrival)
    weight = stays["body_mass_index"].to_numpy() * (height / 100) ** 2
    yield events((762, 226512), stay, hour, weight.round(1)[stay])
