"""A study's tables against scikit-learn on its saved predictions."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import fedsim
from fedsim.results.csv_files import read_csv, write_csv
from fedsim.results.hospitals import hospital_figures
from fedsim.study.job_folder import JobFolder
from results_support import auroc, printed, within_site_auroc


@pytest.mark.parametrize("arm", ["local", "federated", "tuned+penalty=10"])
def test_the_summary_matches_scikit_learn(study, predictions, arm):
    seeds = []
    for seed in (0, 1):
        stays, job = predictions(arm, seed), JobFolder.of(study.folder, arm, seed)
        thresholds = {
            site: fedsim.load_model(job.model(site if arm == "local" else None)).threshold
            for site in set(stays["site"])
        }
        labels, risks, alerts = stays["label"], stays["risk"], stays["risk"] > stays["site"].map(thresholds)
        seeds.append(
            {
                "auroc": auroc(stays),
                "within_site_auroc": within_site_auroc(stays),
                "auprc": metrics.average_precision_score(labels, risks),
                "log_loss": metrics.log_loss(labels, risks),
                "brier": metrics.brier_score_loss(labels, risks),
                "sensitivity": metrics.recall_score(labels, alerts),
                "alert_rate": alerts.mean(),
                "accuracy": metrics.accuracy_score(labels, alerts),
                "f1": metrics.f1_score(labels, alerts),
            }
        )
    row, wanted = study.summary.set_index("arm").loc[arm], pd.DataFrame(seeds)
    for score in wanted:
        assert row[score] == pytest.approx(wanted[score].mean(), abs=1e-4), score
        assert row[f"{score}_sd"] == pytest.approx(wanted[score].std(), abs=1e-4), score
        assert row[f"{score}_low"] < row[score] < row[f"{score}_high"]
    assert (row["n"], row["events"]) == (len(stays), labels.sum())


def test_every_site_and_period_of_the_final_model_matches_scikit_learn(study, predictions):
    rows = study.metrics.query(
        "arm == 'federated' and seed == 1 and trained_through == '2003' and metric == 'auroc'"
    )
    stays = predictions("federated", 1)
    assert len(rows) == 4 * 4
    for row in rows.itertuples():
        inside = ((stays["site"] == row.site) | (row.site == "all")) & (
            (stays["period"] == row.period) | (row.period == "all")
        )
        assert (row.value, row.n) == (pytest.approx(auroc(stays[inside]), abs=2e-3), inside.sum())


def test_subgroups_match_scikit_learn(study, predictions, visits):
    table = pd.read_csv(visits).rename(columns={"visit": "stay"})
    bands = ["under 45", "45 to 64", "65 to 79", "80 and over"]
    table["age"] = pd.cut(table["age"], [0, 45, 65, 80, 200], right=False, labels=bands)
    seeds = [predictions("federated", seed).merge(table, on="stay") for seed in (0, 1)]
    rows = study.groups.query("arm == 'federated' and metric == 'auroc' and by != 'site'")
    assert set(rows["group"]) == {"female", "male", *bands}
    for row in rows.itertuples():
        wanted = np.mean([auroc(stays[stays[row.by] == row.group]) for stays in seeds])
        assert row.value == pytest.approx(wanted, abs=1e-3)


def test_forgetting_and_next_period_auroc_follow_from_the_matrix(study):
    rows = study.metrics.query("arm == 'finetune' and site == 'all' and metric == 'auroc'")
    matrix, years = rows.groupby(["trained_through", "period"])["value"].mean(), ["2001", "2002", "2003"]
    row = study.summary.set_index("arm").loc["finetune"]
    assert row["next_period_auroc"] == pytest.approx(np.mean([matrix[pair] for pair in pairwise(years)]))
    assert row["forgetting"] == pytest.approx(np.mean([matrix[y, y] - matrix["2003", y] for y in years[:2]]))


def test_each_hospitals_gain_is_the_difference_on_its_own_patients(study, predictions):
    rows = study.comparisons.query(
        "arm == 'federated' and reference == 'local' and metric == 'auroc' and site != 'all'"
    )
    assert len(rows) == 3
    for row in rows.itertuples():
        inside = predictions("local")["site"] == row.site
        gains = [
            auroc(predictions("federated", seed)[inside]) - auroc(predictions("local", seed)[inside])
            for seed in (0, 1)
        ]
        assert (row.difference, row.sd) == pytest.approx((np.mean(gains), np.std(gains, ddof=1)), abs=1e-3)


def test_a_hospital_gets_the_same_figures_at_home_from_its_own_rows(study):
    def figures(sites):
        def rows_of(arm, seed):
            return pd.read_parquet(JobFolder.of(study.folder, arm, seed).scores).query(f"site in {sites}")

        pair = ("federated", "local")
        return hospital_figures(rows_of, pair, [0, 1], ["2001", "2002", "2003"], [pair])

    at_home, together = figures(["=1+1"]), figures(list(study.metrics["site"].unique()))
    for name, column in [("groups", "group"), ("metrics", "site"), ("comparisons", "site")]:
        table = getattr(together, name)
        assert table[column].nunique() == 3
        own = table[table[column] == "=1+1"].reset_index(drop=True)
        pd.testing.assert_frame_equal(getattr(at_home, name), own, atol=1e-8)


def test_identical_arms_show_no_difference(study):
    rows = study.comparisons.query("arm == 'twin' and reference == 'finetune'")
    assert len(rows) == 6
    assert (rows[["difference", "low", "high"]] == 0).all(axis=None)
    assert set(rows["verdict"][rows["metric"] != "brier"]) == {"no worse"}


def test_validation_scores_choose_the_variant(study):
    variants = study.summary[study.summary["arm"].str.startswith("tuned")]
    assert variants["chosen"].tolist() == [False, True]
    assert variants["validation_log_loss"].is_monotonic_decreasing
    assert variants["arm"].iloc[0] not in {*study.comparisons["arm"], *study.comparisons["reference"]}


def test_names_stay_text_in_a_spreadsheet_and_come_back_unchanged(study, tmp_path):
    for name, column in [("metrics", "site"), ("groups", "group"), ("comparisons", "site")]:
        assert "'=1+1" in set(pd.read_csv(study.folder / f"{name}.csv")[column])
    table = pd.DataFrame({"site": ["=1+1", "'=1", "'a", "-5", "007", "NA"], "value": -0.1})
    write_csv(tmp_path / "table.csv", table)
    pd.testing.assert_frame_equal(read_csv(tmp_path / "table.csv"), table)


def test_a_narrow_terminal_shows_whole_names_scores_verdicts_and_sweeps(study):
    text, row = printed(study), study.summary.iloc[-1]
    score, spread, low = (row[f"within_site_auroc{part}"] for part in ("", "_sd", "_low"))
    assert f"{score:.3f} ± {spread:.3f}  {low:.3f} to " in text
    for words in (row["arm"], r"\bf [x](y)", "Which hospitals gain by joining?", "chosen", "Simulated data"):
        assert words in text
