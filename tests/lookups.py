"""What a coordinator might try with all that it has read and stored. Each returns what it found out."""

import itertools
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

WAITING_AGE = 61.23456
ARMS = {
    "federated": {},
    "yearly": {"arrival": "incremental", "memory": "replay"},
    "local": {"scope": "local", "model": "lightgbm"},
}


def with_exposed_patients(cohort):
    """One training patient is alone in the last period, and C has two deaths among its test stays."""
    stays, last = cohort.stays, cohort.description.periods[-1]
    training = stays.index[(stays["split"] == "train") & (stays["site"] == "A")]
    stays.loc[stays["period"] == last, "period"] = cohort.description.periods[0]
    stays.loc[training[0], "period"] = last
    cohort.samples.static[training[0], 0] = WAITING_AGE
    deaths = stays.index[(stays["split"] == "test") & (stays["site"] == "C") & (stays["label"] == 1)]
    stays.loc[deaths[2:], "label"] = 0
    return cohort


@dataclass
class Seen:
    readings: list  # of (arm, kind, arrays): each reply as it came, and each total
    out: Path

    def tables(self):
        stored = [pd.read_parquet(path) for path in self.out.rglob("*.parquet")]
        return [table.select_dtypes("number").to_numpy() for table in stored] + [
            array for _, _, arrays in self.readings for array in arrays.values()
        ]


def risks_looked_up(seen, log_odds):
    """The share of the patients whose exact risk is there, as log odds, risk or bin."""
    arrays = [array.ravel() for array in seen.tables() if array.dtype.kind in "if"]
    numbers = np.sort(np.concatenate(arrays).astype(np.float64))

    def there(values, within):
        return np.searchsorted(numbers, values + within) > np.searchsorted(numbers, values - within)

    return np.mean(
        there(np.rint(log_odds * 2**16), 0.1)
        | there(log_odds, 1e-9)
        | there(1 / (1 + np.exp(-log_odds)), 1e-9)
    )


def waiting_patient_subtracted(seen):
    """Whether her age is the difference of two readings, or of two arms' sums of their readings."""
    alike, by_arm = defaultdict(list), defaultdict(dict)
    for arm, kind, arrays in seen.readings:
        for name, array in arrays.items():
            if array.dtype == np.float64 and 0 < array.size < 500:
                alike[key := (kind, name, array.shape)].append(array)
                by_arm[key][arm] = by_arm[key].get(arm, 0) + array
    return any(
        np.isclose(np.abs(first - second), WAITING_AGE, rtol=0, atol=1e-4).any()
        for key in alike
        for first, second in itertools.combinations([*alike[key], *by_arm[key].values()], 2)
    )


def column_ranges_of_trees(seen):
    """A LightGBM model lists each column's lowest and highest value."""
    stored = [path.read_bytes() for path in seen.out.rglob("*") if path.is_file()]
    return sum(
        b"feature_infos" in content for content in [*stored, *(array.tobytes() for array in seen.tables())]
    )


def small_prototype_counts(seen, min_cell):
    """Counts of deaths or stays under `min_cell`, as they stand or by subtracting from the total."""
    counts = []
    for path in seen.out.rglob("explanation.json"):
        explanation = json.loads(path.read_text())
        members = [each for each in explanation["members"] if each["prototype"] is not None]
        counts += [count for each in members for count in (each["events"], each["stays"] - each["events"])]
        counts.append(explanation["stays"] - sum(each["stays"] for each in members))
    return [count for count in counts if 0 < count < min_cell]


def deaths_at_a_small_site(seen, site):
    """As listed, or else as the total less the other sites'."""
    groups = pd.read_csv(seen.out / "groups.csv").query("arm == 'federated' and by == 'site'")
    events = groups.dropna(subset="events").groupby("group")["events"].max()
    total = pd.read_csv(seen.out / "summary.csv", index_col="arm").loc["federated", "events"]
    return events[site] if site in events else total - events.sum()
