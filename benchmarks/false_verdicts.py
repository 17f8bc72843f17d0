"""How often an arm is called better or worse than itself under other seeds.

    python benchmarks/false_verdicts.py DATA OUT [--arm NAME]... [--pool N] [--jobs N]

DATA holds challenge-2012/ and ist/. Each arm is trained once with a pool of seeds, and every comparison draws
two sets of them that share none. So comparisons overlap, and the pool's size limits what they can show.
The margin is 0, since `no worse` would otherwise hide small losses.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import fedsim
from fedsim.results.comparisons import BETTER, WORSE, ArmScores, judged
from fedsim.results.estimates import SIZE_BANDS, WITHIN, Estimate, difference
from fedsim.results.pooled import open_pooled
from fedsim.results.score_rows import grouped, read_rows
from fedsim.study.job_folder import JobFolder
from fedsim.study.record import RunRecord

COMPARISONS = 100
STUDIES = {"challenge2012_icus": "challenge-2012", "ist_hospitals": "ist"}
# Cheap arms. The second trains few trees on few inputs, so that much hangs on its seed.
ARMS = {
    "trees": {"scope": "centralized", "model": "lightgbm"},
    "lucky-trees": {
        "scope": "centralized",
        "model": {"name": "lightgbm", "max_trees": 30, "learning_rate": 0.2, "feature_share": 0.05},
    },
}


def false_verdicts(folder: Path, arm: str, pool: int) -> Counter[str]:
    record, random = RunRecord.read(folder), np.random.default_rng(0)
    overall, hospitals = [], []
    for seed in range(pool):
        overall.append(ArmScores([open_pooled(folder, record, arm, seed)]).within(SIZE_BANDS, frozenset()))
        hospitals.append(grouped(read_rows(JobFolder.of(folder, arm, seed).scores), "site", ["auroc"]))
    judgeable = [key for key, estimate in hospitals[0].items() if np.isfinite(estimate.interval()[0])]
    families = {
        "overall": [overall],
        "any hospital": [[seed[key] for seed in hospitals] for key in judgeable],
    }
    found: Counter[str] = Counter()
    for _ in range(COMPARISONS):
        order = random.permutation(pool)
        for seeds in (3, 2, 1):
            scenario = record.scenario.model_copy(update={"seeds": range(seeds), "margin": 0})
            sides = order[:seeds], order[-seeds:]
            for name, family in families.items():
                pairs = [
                    [Estimate.over_seeds([each[seed] for seed in side]) for side in sides] for each in family
                ]
                rows = judged([difference(*pair) | {"metric": WITHIN} for pair in pairs], scenario)
                found[f"{name}, {seeds}"] += any(row["verdict"] in (BETTER, WORSE) for row in rows)
                if name == "overall":
                    low, high = pairs[0][0].minus(pairs[0][1]).interval()
                    found[f"patients only, {seeds}"] += not low <= 0 <= high
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--arm", action="append", help="a bundled arm, in place of the two cheap ones")
    parser.add_argument("--pool", type=int, default=15)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    counts = {}
    added = {f"arms.{name}": arm for name, arm in ARMS.items()}
    for study, data in STUDIES.items():
        results = fedsim.run(
            study,
            data=options.data / data,
            out=options.out / study,
            arms=options.arm or list(ARMS),
            overrides={"seeds": list(range(options.pool))} | added,
            jobs=options.jobs,
            quiet=True,
        )
        for arm in results.summary["arm"]:
            counts[study, arm] = false_verdicts(results.folder, arm, options.pool)
    print(f"Of {COMPARISONS} comparisons, by what is judged and the seeds of each side:")
    print(pd.DataFrame(counts).sort_index().to_string())


if __name__ == "__main__":
    main()
