"""How often the 95% intervals hold the truth: python benchmarks/report_coverage.py [STUDIES]

Two models score made-up patients with one to three alike stays. The truth is the score of 1,000,000 patients.
"""

import sys

import numpy as np
import pandas as pd

from fedsim.metrics import UNITS, risk_bins
from fedsim.results.estimates import overall
from fedsim.results.measures import MEASURES, Measures
from fedsim.results.pooled import pooled_estimates

RATE, PERIODS = 0.12, ["1", "2", "3", "4"]


def draw(random, patients):
    """Both models' test cells. The first is calibrated; the second sees its log odds through noise."""
    labels = random.random(patients) < RATE
    log_odds = np.log(RATE / (1 - RATE)) + 1.3 * (random.normal(size=patients) + 1.3 * (labels - 0.5))
    noisy = log_odds + random.normal(0, 0.8, patients)
    cells = pd.DataFrame({"negatives": 1 - labels, "positives": labels.astype(int)}).assign(
        site="a", sex="b", age="c", trained_through=PERIODS[-1], period=random.choice(PERIODS, patients)
    )
    cells["unit"] = random.integers(UNITS, size=patients)
    stays = np.repeat(np.arange(patients), random.choice([1, 2, 3], patients, p=[0.7, 0.2, 0.1]))
    return [
        cells.assign(bin=risk_bins(scores, patients), alert=scores > -1).iloc[stays]
        for scores in (log_odds, noisy)
    ]


def true_scores(cells):
    measures = Measures(cells, np.zeros(len(cells), int))
    return {name: measures.score(name).item() for name in MEASURES}


def coverage(studies, patients, truths, random):
    """Of the intervals given, the share that holds the truth."""
    rows = []
    for _ in range(studies):
        first, second = draw(random, patients)
        # Each period is scored by the first model until the last one arrives, then by the second.
        stages = pd.concat([*(first.assign(trained_through=stage) for stage in PERIODS[:-1]), second])
        good, noisy = pooled_estimates(first, PERIODS, False), pooled_estimates(stages, PERIODS, True)
        cases = {name: (good[overall(name)], truths[0][name]) for name in MEASURES}
        for name in ("auroc", "auprc", "brier"):
            difference = good[overall(name)].minus(noisy[overall(name)])
            cases[f"{name} difference"] = difference, truths[0][name] - truths[1][name]
        cases["next_period_auroc"] = noisy[overall("next_period_auroc")], truths[0]["auroc"]
        cases["forgetting"] = noisy[overall("forgetting")], truths[0]["auroc"] - truths[1]["auroc"]
        rows.append({name: holds(estimate.interval(), truth) for name, (estimate, truth) in cases.items()})
    return pd.DataFrame(rows).mean()


def holds(interval, truth):
    return np.nan if np.isnan(interval[0]) else float(interval[0] <= truth <= interval[1])


if __name__ == "__main__":
    generator, count = np.random.default_rng(0), int(sys.argv[1]) if len(sys.argv) > 1 else 1_000
    truth = [true_scores(cells) for cells in draw(generator, 1_000_000)]
    table = {
        f"{patients} patients": coverage(count, patients, truth, generator) for patients in (100, 300, 1_000)
    }
    print(pd.DataFrame(table).round(3).to_string())
