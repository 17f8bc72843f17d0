"""Verdicts on made-up federations: many small hospitals, a held-out one, and features that say nothing."""

import html
import re

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import expit

import fedsim
from fedsim.report.finished_run import FinishedRun
from results_support import auroc, printed, within_site_auroc

MODEL = {"name": "logistic"}
YEARLY = {"model": MODEL, "arrival": "incremental", "memory": "finetune"}


def run(folder, table, arms, sites=None, **top_level):
    table.rename_axis("person").to_csv(folder / "patients.csv")
    data = {
        "source": "tables",
        "origin": "simulated",
        "patient": "person",
        "label": "ill",
        "sites": {"by": "hospital"} | (sites or {}),
        "periods": {"by": "year"},
        "split": {"validation": 0.15, "test": 0.4},
        "features": {"age": {"static": True}} | {name: None for name in table if name.startswith("x")},
    }
    training = {"rounds": 3, "first_period_rounds": 3, "period_rounds": 1}
    scenario = {"seeds": [0], "data": data, "training": training, "arms": arms} | top_level
    (folder / "study.yaml").write_text(yaml.safe_dump(scenario, sort_keys=False))
    return fedsim.run(
        folder / "study.yaml", data=folder / "patients.csv", out=folder / "out", jobs=1, quiet=True
    )


def draw(sizes, shifts, effect):
    random = np.random.default_rng(0)
    hospital = np.repeat(list(sizes), list(sizes.values()))
    table = pd.DataFrame(random.normal(size=(len(hospital), 20)).round(2)).add_prefix("x")
    log_odds = effect * table.sum(axis=1) + [shifts.get(name, 0) for name in hospital]
    return table.assign(
        hospital=hospital,
        year=random.choice([2001, 2002, 2003], len(table)),
        age=random.integers(46, 79, len(table)),
        ill=(random.random(len(table)) < expit(log_odds)).astype(int),
    )


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    sizes = {"large": 600, "medium": 200, "outside": 150, "speck": 4} | {f"small-{n}": 32 for n in range(18)}
    table = draw(sizes, {"outside": 1.5}, effect=0.7)
    table.loc[table.index[table["hospital"] == "large"][:12], "age"] = 90  # a subgroup too small to show
    table.loc[table.index[table["hospital"] == "large"][12:24], "year"] = 2004  # and such a period
    arms = {"alone": YEARLY | {"scope": "local"}, "together": YEARLY}
    return run(tmp_path_factory.mktemp("uneven"), table, arms, {"held_out": ["Outside"]})


def predictions(results, arm):
    return pd.read_parquet(results.folder / f"arms/{arm}/seed-0/predictions.parquet")


def page(results):
    return html.unescape((results.folder / "report.html").read_text())


def table_in_report(results, name):
    (text,) = re.findall(rf'data-file="{name}.md" data-text="(.*?)">Markdown', page(results), re.DOTALL)
    headings, _, *rows = (line.strip("| ").split(" | ") for line in text.split("\n\n")[0].splitlines())
    return pd.DataFrame([row + [""] * (len(headings) - len(row)) for row in rows], columns=headings)


def test_a_hospital_without_a_model_empties_nothing_and_is_left_out_of_both_arms(uneven):
    alone, together = predictions(uneven, "alone"), predictions(uneven, "together")
    has_model = alone["risk"].notna()
    lacking = set(alone["site"][~has_model]) - {"outside"}
    row = uneven.summary.set_index("arm").loc["alone"]
    assert "speck" in lacking
    assert (row["n"], row["without_model"]) == (has_model.sum(), len(lacking))
    assert row["auroc"] == pytest.approx(auroc(alone[has_model]), abs=1e-4)
    overall = uneven.comparisons.query("site == 'all'").set_index("metric")
    assert overall["low"].notna().all() and {"forgetting", "next_period_auroc"} < set(overall.index)
    gain = overall.loc["within_site_auroc"]
    assert (gain["arm_value"], gain["reference_value"], gain["n"]) == pytest.approx(
        (within_site_auroc(together[has_model]), within_site_auroc(alone[has_model]), has_model.sum()),
        abs=1e-4,
    )
    assert set(uneven.comparisons.query("site == 'speck'")["verdict"]) == {"no model to compare"}
    assert re.search(rf"Both leave out {len(lacking)} hospitals? that could not train alone", printed(uneven))


def test_small_hospitals_take_the_verdict_on_their_size_marked_as_such(uneven):
    alone, together = predictions(uneven, "alone"), predictions(uneven, "together")
    small = alone["site"].map(alone["site"].value_counts()).between(5, 29) & alone["risk"].notna()
    band = uneven.sizes.set_index("size").loc["5 to 29"]
    assert band["difference"] == pytest.approx(
        within_site_auroc(together[small]) - within_site_auroc(alone[small]), abs=1e-4
    )
    assert (band["hospitals"], band["verdict"]) == (alone["site"][small].nunique(), "better")
    rows = uneven.comparisons.query("metric == 'auroc' and size == '5 to 29' and low != low")
    assert len(rows) > 8
    assert set(rows["verdict"]) == {"better, by size"}
    assert list(rows["shrunken"]) == pytest.approx([band["difference"]] * len(rows))
    assert (rows["shrunken_low"] < band["difference"] - 1.96 * 0.02).all()
    assert f"5 to 29 test stays ({band['hospitals']} hospitals): better" in printed(uneven)


def test_a_held_out_hospital_is_scored_apart(uneven):
    stays, row = predictions(uneven, "together"), uneven.summary.set_index("arm").loc["together"]
    inside, outside = stays[stays["site"] != "outside"], stays[stays["site"] == "outside"]
    assert (row["auroc"], row["held_out_auroc"], row["n"]) == pytest.approx(
        (auroc(inside), auroc(outside), len(inside)), abs=1e-4
    )
    assert uneven.metrics.query("site == 'all'")["n"].max() == len(inside)
    for text in printed(uneven), page(uneven):
        assert f"outside: AUROC {auroc(outside):.3f}" in text


def test_the_study_says_what_it_cannot_tell(uneven):
    for words in (
        "no finished centralized arm",
        "One seed cannot measure",
        "The only local model is logistic",
    ):
        assert words in printed(uneven) and words in page(uneven)


def test_subtracting_what_the_report_shows_gives_no_small_group_away(uneven):
    total = re.search(r"Scores on (\d+) test stays, (\d+) with the outcome", page(uneven)).groups()
    assert uneven.groups.query("group == '80 and over'")["n"].between(1, 9).all()
    for name in "hospitals-together", "subgroups":
        counts = table_in_report(uneven, name)[["Test stays", "With the outcome"]]
        counts = counts[counts["Test stays"] != "withheld"].astype(int).to_numpy()
        assert len(counts)
        for stays, events in [*counts, np.array(total, int) - counts.sum(axis=0)]:
            assert min(events, stays - events) >= 5
    assert "80 and over" not in page(uneven)
    assert len(re.findall(r"observed rate: 0\.\d+", page(uneven))) == 2  # neither 2004 nor the next smallest
    # The next-period AUROC is a mean over 2002 to 2004, so each arm withholds one of the others.
    assert "on 2004" not in page(uneven)
    assert page(uneven).count("on 2002") + page(uneven).count("on 2003") == page(uneven).count("on 2001") > 0


@pytest.mark.parametrize(
    ("events", "rest", "shown"),
    [
        ([20, 9, 2], 0, [0]),
        ([20, 9, 2, 3], 0, [0, 1]),
        ([20, 9], 0, [0, 1]),
        ([20, 9], 1, [0]),
        ([9, 2], 0, []),
    ],
)
def test_the_next_smallest_part_is_withheld_only_where_needed(uneven, events, rest, shown):
    parts = pd.DataFrame({"n": 4 * np.array(events), "events": events})
    countable = FinishedRun.open(uneven.folder).countable(parts, 4 * sum(events) + rest, sum(events))
    assert list(countable.index) == shown


def test_no_gain_is_claimed_where_hospitals_differ_only_in_their_outcome_rate(tmp_path):
    table = draw(dict.fromkeys("abcd", 500), {"a": -3, "b": -2, "c": -0.5, "d": 1}, effect=0)
    arms = {scope: {"scope": scope, "model": MODEL} for scope in ("local", "federated", "centralized")}
    results = run(tmp_path, table, arms, seeds=[0, 1])
    summary = results.summary.set_index("arm")
    assert summary.loc["local", "auroc"] > 0.75 > 0.55 > summary["within_site_auroc"].max()
    within = results.comparisons.query(
        "metric == 'within_site_auroc' or (metric == 'auroc' and site != 'all')"
    )
    assert within["low"].notna().sum() > 10
    assert not within["verdict"].str.match("better|worse").any()
    assert "Yes." not in printed(results)
    assert "No arm clearly ranks a hospital's patients better than chance." in printed(results)
