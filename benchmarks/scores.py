"""The tables of docs/scores.md: the bundled studies over three seeds, and what each part contributes.

    python benchmarks/scores.py DATA OUT [--only STUDY]... [--jobs N]

DATA holds challenge-2012/, challenge-2019/, ist/ and nhanes-1999-2020/.
"""

import argparse
from pathlib import Path

import pandas as pd

import fedsim

REPLAY = {"arrival": "incremental"}
POOLED_BASELINES = ["centralized-logistic", "centralized-lightgbm"]
# By study: its data, the bundled arms to run (all, if empty), and the arms added here.
STUDIES = {
    "ist_hospitals": ("ist", [], {}),
    "challenge2012_icus": (
        "challenge-2012",
        [],
        {
            "no-prototypes": {"model": {"prototypes": 0}},
            "no-summary-path": {"model": {"summary_hidden": 0}},
            "no-recurrent-path": {"model": {"recurrent_share": 0, "max_steps": 1, "prototypes": 0}},
            "plain-fedavg": {"strategy": "fedavg"},
        },
    ),
    "challenge2012_sequence": (
        "challenge-2012",
        [],
        {
            "no-generator": REPLAY | {"memory": {"name": "replay", "replay_weight": 0}},
            "no-distillation": REPLAY | {"memory": {"name": "replay", "distillation_weight": 0}},
            "no-critic": REPLAY | {"memory": {"name": "replay", "generator_steps": 0}},
        },
    ),
    "challenge2019_hospitals": ("challenge-2019", [*POOLED_BASELINES, "federated", "federated-logistic"], {}),
    "nhanes_hypertension": (
        "nhanes-1999-2020/nhanes_data.csv.gz",
        [*POOLED_BASELINES, "federated", "federated-logistic"],
        {},
    ),
}


def interval(row: pd.Series, value: str, low: str, high: str, sign: str = "") -> str:
    numbers = [f"{row[name]:{sign}.3f}" for name in (value, low, high)]
    return "" if pd.isna(row[value]) else "{} ({} to {})".format(*numbers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", action="append", choices=STUDIES)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    for study in options.only or STUDIES:
        data, arms, added = STUDIES[study]
        results = fedsim.run(
            study,
            data=options.data / data,
            out=options.out / study,
            arms=arms,
            overrides={"seeds": [0, 1, 2]} | {f"arms.{name}": arm for name, arm in added.items()},
            jobs=options.jobs,
        )
        print(
            f"\n## {study}\n\n| Arm | Within-site AUROC | AUROC | AUPRC | Forgetting |\n|---|---|---|---|---|"
        )
        for _, row in results.summary.iterrows():
            scores = [
                interval(row, name, f"{name}_low", f"{name}_high")
                for name in ("within_site_auroc", "auroc", "auprc", "forgetting")
            ]
            print(f"| `{row['arm']}` | {' | '.join(scores)} |")
        print("\n| Arm | Against | Difference within sites | Verdict |\n|---|---|---|---|")
        for _, row in results.comparisons.query("metric == 'within_site_auroc' and site == 'all'").iterrows():
            difference = interval(row, "difference", "low", "high", "+")
            print(f"| `{row['arm']}` | `{row['reference']}` | {difference} | {row['verdict']} |", flush=True)


if __name__ == "__main__":
    main()
