import html
import re
from pathlib import Path

import pandas as pd
import pytest

import fedsim

# Another processor rounds differently.
TOLERANCE = 1e-5
KINDS = {
    *("adacare", "concare", "grasp", "gru-d", "hrp-og", "hrp-og-prism", "knn-lightgbm", "knn-svm"),
    *("last-diagnosis", "lightgbm", "logistic", "lstm", "mice-lstm", "prism", "retain"),
    *("heads", "local", "mine", "paper", "straight"),
}


def stored_risks():
    return pd.read_csv("risks.csv", dtype={"stay": str, "patient": str}, keep_default_na=False)


def assert_same_risks(found, expected):
    found, expected = (
        table.astype({"stay": str}).set_index("stay").sort_index() for table in (found, expected)
    )
    assert list(found.index) == list(expected.index)
    assert list(found["risk"]) == pytest.approx(list(expected["risk"]), abs=TOLERANCE)
    clear = (expected["risk"] - expected["threshold"]).abs() > TOLERANCE
    assert list(found["alert"][clear]) == list(expected["alert"][clear])


def test_every_saved_model_gives_the_risks_that_it_gave(subtests):
    risks = stored_risks()
    assert {folder.split("/")[2] for folder in risks["model"] if folder.startswith("models/visits")} == KINDS
    for (folder, site, data), expected in risks.groupby(["model", "site", "data"]):
        with subtests.test(f"{folder} {site}"):
            model = fedsim.load_model(folder, site=site or None)
            assert model.threshold == pytest.approx(expected["threshold"].iloc[0])
            assert_same_risks(model.predict(data, tell=print), expected)


def test_predict_takes_a_hospitals_head_and_replaces_its_earlier_risks(shell):
    risks = stored_risks().query("model == 'models/visits/heads'")
    risks[["stay", "patient", "risk", "alert"]].to_csv("out.csv", index=False)
    for site, option in ("", ""), ("South", "--site South"):
        shell(f"fedsim predict models/visits/heads --data new/visits --out out.csv {option}")
        assert_same_risks(pd.read_csv("out.csv", dtype={"stay": str}), risks[risks["site"] == site])


def page_text(run):
    page = re.sub(r"<(style|script).*?</\1>", "", (run / "report.html").read_text(), flags=re.DOTALL)
    return html.unescape(re.sub(r"<[^>]*>", " ", page))


def figures(summary):
    chosen = summary[summary["chosen"]]
    scores = chosen[["auroc", "auroc_low", "auroc_high", "auprc", "brier"]].stack().dropna()
    return {*chosen["arm"], *(f"{score:.3f}" for score in scores)}


@pytest.mark.parametrize("name", ["simulated", "deployed", "deployed-with-quorum"])
def test_the_report_is_rebuilt_with_the_same_numbers_and_nothing_is_lost(name, shell):
    run = Path("runs", name)
    tables = {path: pd.read_csv(path) for path in run.glob("*.csv")}
    expected = figures(tables[run / "summary.csv"])
    assert len(tables) == 4 and {figure for figure in expected if figure not in page_text(run)} == set()
    (run / "report.html").unlink()
    files = set(run.rglob("*"))

    shell(f"fedsim report {run}")
    text = page_text(run)
    assert {figure for figure in expected if figure not in text} == set()
    assert files <= set(run.rglob("*"))
    for path, table in tables.items():
        pd.testing.assert_frame_equal(pd.read_csv(path)[table.columns], table)


def test_a_run_folder_is_not_overwritten_by_another_study(shell):
    before = {path: path.read_bytes() for path in Path("runs").rglob("*.*") if path.is_file()}
    assert "--out" in shell("fedsim run study.yaml --data new/visits --jobs 1 --out runs/simulated", status=1)
    assert all(path.read_bytes() == content for path, content in before.items())
