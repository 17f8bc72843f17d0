import json
from collections import Counter

import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from pytest import approx

from fedsim.cli import main
from fedsim.data.inspection.overview import inspect


def run_inspect(clinic, *options):
    scenario = clinic.folder.parent / "study.yaml"
    scenario.write_text(yaml.safe_dump({"data": clinic.settings, "arms": {"federated": {}}}))
    result = CliRunner().invoke(
        main, ["data", "inspect", str(scenario), "--data", str(clinic.folder), *options]
    )
    assert result.exit_code == 0, result.output
    return result.output


def inspect_with(clinic, change, **features):
    clinic.write("visits.csv", [row | change(row) for row in clinic.rows])
    return inspect(clinic.prepare(features=clinic.settings["features"] | features))


def test_the_counts_and_the_coverage_are_those_of_the_rows(clinic):
    found = json.loads(run_inspect(clinic, "--json"))
    assert (found["stays"], found["events"]) == (len(clinic.rows), sum(row["ill"] for row in clinic.rows))
    for site, counts in found["sites"].items():
        rows = [row for row in clinic.rows if row["hospital"] == site]
        assert (counts["stays"], counts["events"]) == (len(rows), sum(row["ill"] for row in rows))
        by_year = {year: cell["stays"] for year, cell in counts["periods"].items()}
        assert by_year == Counter(str(row["seen"].year) for row in rows)
        assert found["coverage"]["pulse"][site] == approx(
            np.mean([row["pulse"] != "" for row in rows]), abs=1e-4
        )
    assert len(found["sites"]) == 3
    assert found["odd_units"] == found["giveaways"] == []


def test_the_printed_form_shows_names_as_they_are_and_points_at_trouble(clinic):
    def change(row):
        odd = {"hospital": "[red]East[/b]", "pulse": "", "weight": row["weight"] * 2.2}
        return {"age": 40 + row["ill"]} | (odd if row["hospital"] == "East" else {})

    clinic.write("visits.csv", [row | change(row) for row in clinic.rows])
    printed = run_inspect(clinic)
    assert "weight may be in another unit at [red]East[/b]" in printed
    assert "age may give the label away" in printed
    assert next(line for line in printed.splitlines() if line.startswith(" pulse")).split()[-1] == "never"


@pytest.mark.parametrize(
    "convert", [lambda kg, n: kg * 2.2, lambda kg, n: kg + 60, lambda kg, n: kg / (6.35 if n % 5 == 0 else 1)]
)
def test_only_the_site_with_another_unit_is_pointed_at(clinic, convert):
    found = inspect_with(
        clinic,
        lambda row: {"weight": convert(row["weight"], int(row["id"]))} if row["hospital"] == "East" else {},
    )
    assert [(pointer["feature"], pointer["site"]) for pointer in found["odd_units"]] == [("weight", "East")]


@pytest.mark.parametrize(
    ("cell", "feature", "by"),
    [
        (lambda row: row["weight"] - 50 * row["ill"], {}, "its value"),
        (lambda row: 1 if row["ill"] else "", {}, "whether it was measured"),
        (
            lambda row: "b" if row["ill"] and row["age"] % 2 else "ac"[row["age"] > 50],
            {"categories": [*"abc"]},
            "its value",
        ),
    ],
)
def test_a_feature_that_gives_the_label_away_is_pointed_at(clinic, cell, feature, by):
    found = inspect_with(clinic, lambda row: {"leak": cell(row)}, leak=feature)
    assert [(pointer["feature"], pointer["by"]) for pointer in found["giveaways"]] == [("leak", by)]


def test_drift_is_measured_in_standard_deviations(clinic):
    found = inspect(clinic.prepare(drift=[{"feature": "weight", "add": 20, "since": 2019}]))
    shifts = {(step["from"], step["to"]): step["values"].get("weight", 0) for step in found["drift"]}
    expected = {("2017", "2018"): 0, ("2018", "2019"): 2, ("2019", "2020"): 0, ("2017", "2020"): 2}
    assert shifts == approx(expected, abs=0.3)
