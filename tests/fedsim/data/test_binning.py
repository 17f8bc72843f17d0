"""Hourly steps against a plain computation, with blocks that cut through stays."""

import numpy as np
import pandas as pd


def test_random_events_give_the_plain_means_sums_and_last_categories(files, monkeypatch):
    monkeypatch.setattr("fedsim.data.cohort.binning._LARGEST_BLOCK", 50)
    random, count = np.random.default_rng(0), 2_000
    rows = pd.DataFrame(
        {
            "id": random.integers(30, size=count),
            "name": random.choice(["mean", "sum", "last"], count),
            "hour": random.permutation(count) / 400 - 0.5,
            "value": random.integers(3, size=count),
            "y": 1,
        }
    )
    features = {"mean": {"possible": [0, 1]}, "sum": {"combine": "sum"}, "last": {"categories": [0, 1, 2]}}
    columns = {"name": "name", "value": "value", "hour": "hour"}
    table = files(source="tables", patient="id", label="y", hours=4, features=features, measurements=columns)
    rows.to_csv(table.folder / "events.csv", index=False)
    cohort = table.prepare()

    within = rows[rows["hour"].between(0, 4)].sort_values("hour")
    kept = within.query("name != 'mean' or value < 2")
    expected = np.full((30, 4, 3), np.nan, np.float32)
    for (stay, step, name), values in kept.groupby(["id", kept["hour"].astype(int).clip(0, 3), "name"])[
        "value"
    ]:
        expected[stay, step, list(features).index(name)] = (
            values.iloc[-1] if name == "last" else values.agg(name)
        )
    np.testing.assert_array_equal(cohort.samples.series, expected)
    dropped = {"outside the first 4 hours": count - len(within), "impossible mean": len(within) - len(kept)}
    assert cohort.description.dropped == dropped
