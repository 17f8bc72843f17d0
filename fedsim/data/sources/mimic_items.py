"""What MIMIC's items mean: Harutyunyan et al.'s 17 variables, and our reading of HRP-OG's attributes."""

from fedsim.core.schema import Feature

# Unit conversions, as SQL over `number` (the numeric column, or the text read as one) and `text`.
# The tables' own unit column is not trusted: item 190 says "torr" and holds a fraction.
AS_IS = "number"
CELSIUS = "CASE WHEN number >= 79 THEN (number - 32) / 1.8 ELSE number END"
FRACTION = "CASE WHEN number > 1.1 THEN number / 100 ELSE number END"
PERCENT = "CASE WHEN number <= 1 THEN number * 100 ELSE number END"
INCHES = "number * 2.54"
POUNDS = "number * 0.453592"
OUNCES = "number * 0.453592 / 16"
SYSTOLIC = "coalesce(number, try_cast(split_part(text, '/', 1) AS DOUBLE))"
DIASTOLIC = "coalesce(number, try_cast(split_part(text, '/', 2) AS DOUBLE))"
REFILL = """CASE WHEN lower(text) LIKE 'normal%' OR lower(text) = 'brisk' THEN 0
    WHEN lower(text) LIKE 'abnormal%' OR lower(text) = 'delayed' THEN 1 END"""

Variable = tuple[Feature, dict[str, tuple[int, ...]]]

VARIABLES: tuple[Variable, ...] = (
    (
        Feature(name="capillary refill", categories=("normal", "abnormal")),
        {REFILL: (3348, 115, 8377, 223951, 224308)},
    ),
    (
        Feature(name="diastolic pressure", unit="mmHg", possible=(1, 375)),
        {DIASTOLIC: (8368, 8441, 8555, 8440, 220051, 220180, 225310, 224643)},
    ),
    (
        Feature(name="systolic pressure", unit="mmHg", possible=(1, 375)),
        {SYSTOLIC: (51, 455, 6701, 442, 220050, 220179, 225309, 224167, 227243)},
    ),
    (
        Feature(name="mean pressure", unit="mmHg", possible=(1, 375), valid=(14, 330)),
        {AS_IS: (52, 456, 6702, 224, 220052, 220181, 225312, 224322)},
    ),
    (
        Feature(name="FiO2", unit="fraction", possible=(0.2, 1.1), valid=(0.21, 1)),
        {FRACTION: (3420, 3422, 189, 190, 727, 223835)},
    ),
    (Feature(name="GCS eye", possible=(1, 4)), {AS_IS: (184, 220739)}),
    (Feature(name="GCS motor", possible=(1, 6)), {AS_IS: (454, 223901)}),
    (Feature(name="GCS verbal", possible=(1, 5)), {AS_IS: (723, 223900)}),
    (Feature(name="GCS total", possible=(3, 15)), {AS_IS: (198,)}),
    (
        Feature(name="glucose", unit="mg/dL", possible=(1, 2200), valid=(33, 2000), skewed=True),
        {AS_IS: (807, 811, 1529, 225664, 220621, 226537, 50931, 50809)},
    ),
    (Feature(name="heart rate", unit="/min", possible=(0, 390), valid=(0, 350)), {AS_IS: (211, 220045)}),
    (
        Feature(name="height", unit="cm", possible=(50, 275), valid=(50, 240)),
        {INCHES: (1394, 920, 226707), AS_IS: (226730,)},
    ),
    (
        Feature(name="oxygen saturation", unit="%", possible=(1, 150), valid=(1, 100)),
        {PERCENT: (646, 834, 220277, 220227, 50817)},
    ),
    (
        Feature(name="respiratory rate", unit="/min", possible=(0, 330), valid=(0, 300)),
        {AS_IS: (618, 615, 614, 651, 3603, 220210, 224689, 224690, 224422)},
    ),
    (
        Feature(name="temperature", unit="°C", possible=(14.2, 47), valid=(26, 45)),
        {CELSIUS: (676, 677, 678, 679, 223761, 223762)},
    ),
    (
        Feature(name="weight", unit="kg", possible=(1, 250)),
        {AS_IS: (762, 763, 3580, 224639, 226512), POUNDS: (3581, 226531), OUNCES: (3582,)},
    ),
    (
        Feature(name="pH", possible=(6.3, 10), valid=(6.3, 8.4)),
        {AS_IS: (780, 1126, 860, 4753, 223830, 220274, 50820)},
    ),
)

FEATURES = {feature.name: feature for feature, _ in VARIABLES}
AGE = Feature(name="age", unit="years", possible=(0, 400), valid=(0, 90))  # over 89 is masked as about 300
SEX = Feature(name="sex", categories=("female", "male"))


def _alarms(
    name: str, unit: str, highest: float, low: tuple[int, int], high: tuple[int, int]
) -> list[Variable]:
    return [
        (Feature(name=f"{end} {name} alarm", unit=unit, possible=(0, highest)), {AS_IS: items})
        for end, items in (("low", low), ("high", high))
    ]


def _described(name: str, items: tuple[int, int], patterns: dict[str, str]) -> Variable:
    """A category for the first pattern that the charted text matches, or else `other`."""
    matches = " ".join(
        f"WHEN regexp_matches(lower(text), '{pattern}') THEN {index}"
        for index, pattern in enumerate([*patterns.values(), "."])
    )
    return Feature(name=name, categories=(*patterns, "other")), {f"CASE {matches} END": items}


_RHYTHMS = {
    "sinus": "normal sinus|sinus rhythm",
    "sinus tachycardia": "sinus tachy",
    "sinus bradycardia": "sinus brady",
    "atrial fibrillation or flutter": "atrial f",
    "paced": "paced",
    "block": "block",
}
_BREATHING = {"regular": "^regular", "tachypneic": "tachypne", "irregular": "irregular"}
_ACTIVITIES = {"bed rest": "bedrest", "sitting": "chair|dangle|commode", "walking": "ambulate"}
_ALSO_ATTRIBUTES = (
    *("heart rate", "respiratory rate", "weight", "temperature"),
    *("systolic pressure", "diastolic pressure", "mean pressure"),
)
# With age, these are the paper's 20.
HYPERTENSION_VARIABLES: tuple[Variable, ...] = (
    *(variable for variable in VARIABLES if variable[0].name in _ALSO_ATTRIBUTES),
    *_alarms("heart rate", "/min", 300, (5815, 220047), (8549, 220046)),
    *_alarms("oxygen saturation", "%", 100, (5820, 223770), (8554, 223769)),
    *_alarms("respiratory rate", "/min", 150, (5819, 224162), (8553, 224161)),
    *_alarms("arterial pressure", "mmHg", 300, (5813, 220056), (8547, 220058)),
    (Feature(name="central venous pressure", unit="mmHg", possible=(-10, 50)), {AS_IS: (113, 220074)}),
    _described("heart rhythm", (212, 220048), _RHYTHMS),
    _described("respiratory pattern", (617, 223985), _BREATHING),
    _described("activity", (31, 224084), _ACTIVITIES),
)


def item_ids(variables: tuple[Variable, ...]) -> list[int]:
    return [item for _, conversions in variables for items in conversions.values() for item in items]


def items_and_value(variables: tuple[Variable, ...]) -> tuple[str, str]:
    """SQL for a table of `itemid`, `feature` and `conversion`, and for the value once it is joined."""
    rows, conversions = [], {AS_IS: 0}
    for feature, (_, by_conversion) in enumerate(variables):
        for conversion, items in by_conversion.items():
            number = conversions.setdefault(conversion, len(conversions))
            rows += [str((item, feature, number)) for item in items]
    cases = " ".join(f"WHEN {number} THEN {conversion}" for conversion, number in conversions.items())
    return f"(VALUES {', '.join(rows)}) AS items(itemid, feature, conversion)", f"CASE conversion {cases} END"
