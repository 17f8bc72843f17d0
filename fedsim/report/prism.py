"""PRISM explained, from sums over the test stays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fedsim.core.arrays import Array
from fedsim.core.storage import read_json
from fedsim.report.blocks import Block, Figure, Table
from fedsim.report.canvas import BLUE, GRID, HALF_WIDTH, MUTED, PALE, RED, Canvas, Scale, tint
from fedsim.report.charts import Tile, bars, colour_key, heatmap
from fedsim.report.finished_run import FinishedRun
from fedsim.results.wording import counted
from fedsim.study.job_folder import JOB_FORMAT_VERSION

_PROTOTYPES_SHOWN, _HOSPITALS_SHOWN, _FEATURES_IN_A_MAP = 20, 16, 48


def prism_explained(run: FinishedRun) -> Iterator[Block]:
    arm = next((arm for arm in run.by_interest if run.first_job(arm).explanation.exists()), None)
    if arm is None:
        return
    explanation = read_json(run.first_job(arm).explanation, JOB_FORMAT_VERSION)
    if explanation["stays"] < run.smallest_group:
        return
    schema = run.record.cohort.features
    features = [feature.name for feature in schema.features]
    yield (
        f"The final model of {arm}, at the last step of the test stays. "
        f"These figures describe the model, not what causes the outcome.{run.first_seed_note}"
    )
    if len(features) == len(explanation["presence"]):  # a variant on other data may have other features
        yield from _attention(explanation, features)
        yield _by_feature(explanation, features, len(schema.series))
    yield from _prototypes(explanation, run)


def _attention(explanation: dict[str, Any], features: list[str]) -> Iterator[Block]:
    kinds = {
        "attention": "Attention without calibration",
        "calibrated_attention": "Attention with calibration",
    }
    # Calibrated weights do not sum to 1, so both are shown as shares of each query's total.
    shares = {
        kind: np.divide(explanation[kind], np.sum(explanation[kind], axis=0))
        for kind in kinds
        if kind in explanation
    }
    shown = np.sort(np.argsort(-shares["attention"].mean(axis=1), kind="stable")[:_FEATURES_IN_A_MAP])
    names, even = [features[index] for index in shown], 1 / len(features)
    least, most = (end([end(share.flat) for share in shares.values()]) for end in (min, max))

    def colour(share: float) -> str:
        return tint(BLUE if share > even else RED, abs(share - even) / max(most - even, even - least, 1e-3))

    key = {
        f"{least:.1%}": colour(least),
        f"{even:.1%}, an even share": colour(even),
        f"{most:.1%}": colour(most),
    }
    captions = {
        "attention": "The share of each column's attention that goes to each row's feature.",
        "calibrated_attention": "The same, once blended with the confidence in each row's feature.",
    }
    for kind, share in shares.items():
        tiles = {
            (row, column): Tile(colour(value), "", f"{value:.1%}")
            for (row, column), value in np.ndenumerate(share[np.ix_(shown, shown)])
        }
        yield Figure(
            kind.replace("_", "-"), captions[kind], heatmap(kinds[kind], names, names, tiles, key, HALF_WIDTH)
        )


def _by_feature(explanation: dict[str, Any], features: list[str], series: int) -> Figure:
    titles = {"presence": "Share of steps measured", "confidence": "Mean confidence", "decay": "Decay rate"}
    panels = {title: np.array(explanation[part]) for part, title in titles.items() if part in explanation}
    caption = "How often each feature is measured in the training data, and how far the model trusts it."
    if "confidence" in explanation:
        caption += (
            " A patient's unmeasured feature is trusted by how common it is, which can exceed the rest."
        )
    if "decay" in explanation:
        panels[titles["decay"]][series:] = np.nan
        caption += (
            " A higher decay rate lowers the confidence in a value as it ages; static features do not age. "
            "All rates start from the same value, so only their differences were learned."
        )
    order = np.argsort(-panels[titles["presence"]], kind="stable")
    ordered = {title: values[order].tolist() for title, values in panels.items()}
    return Figure("features", caption, bars([features[index] for index in order], ordered, ".3f"))


def _prototypes(explanation: dict[str, Any], run: FinishedRun) -> Iterator[Block]:
    smallest_group = run.smallest_group
    members = pd.DataFrame(explanation["members"], columns=["site", "prototype", "stays", "events"]).dropna()
    members = members[members["stays"] >= smallest_group].astype({"prototype": int})
    members = members[~members["site"].isin(run.findings.held_out_rows()["group"])]
    totals = members.groupby("prototype")[["stays", "events"]].sum()
    totals = totals.loc[run.countable(totals.rename(columns={"stays": "n"}), *run.total).index]
    if len(totals) < 2:
        if explanation["centres"]:
            yield f"Prototypes are shown once two of them have {smallest_group} test stays of each outcome."
        return
    totals["rate"] = totals["events"] / totals["stays"]
    largest = totals.nlargest(_PROTOTYPES_SHOWN, "stays").sort_values("rate", ascending=False)
    yield (
        f"The model has {counted(len(explanation['centres']), 'prototype')}, and each stay belongs to its "
        f"nearest. A hospital withholds groups of fewer than {smallest_group} patients, and a prototype "
        f"needs as many of each outcome. That leaves {totals['stays'].sum():,} stays, in {len(totals)} of "
        "them."
    )
    yield Figure(
        "prototype-map",
        "Prototypes on their first two principal components. Area is stays, and colour is outcome rate.",
        _map(np.array(explanation["centres"]), totals, largest.index),
    )
    # Among the counted hospitals only, since another's share would be what is left of 100%.
    yield from _by_hospital(members[members["site"].isin(run.counted_hospitals)], largest.index)
    rows = [
        [str(prototype), f"{stays:,}", f"{events:,}", f"{rate:.1%}"]
        for prototype, stays, events, rate in totals.sort_values("rate", ascending=False).itertuples()
    ]
    headings = ["Prototype", "Test stays", "With the outcome", "Outcome rate"]
    yield Table("prototypes", "Each prototype's size and outcome rate.", headings, rows, folded=True)


def _by_hospital(members: pd.DataFrame, prototypes: "pd.Index[int]") -> Iterator[Block]:
    if members["site"].nunique() < 2:
        return
    by_site = members.pivot_table("stays", "prototype", "site", "sum").reindex(prototypes)
    sites = sorted(by_site.sum().nlargest(_HOSPITALS_SHOWN).index)
    shares = by_site[sites].div(by_site.sum(axis=1), axis=0).to_numpy()
    tiles = {
        (row, column): Tile(PALE) if np.isnan(share) else Tile(tint(BLUE, 0.7 * share), *[f"{share:.0%}"] * 2)
        for (row, column), share in np.ndenumerate(shares)
    }
    names = [f"prototype {prototype}" for prototype in prototypes]
    yield Figure(
        "prototype-hospitals",
        "Each hospital's share of the largest prototypes' stays, among those whose counts are shown."
        + (f" The {len(sites)} hospitals with the most." if len(sites) < by_site.shape[1] else ""),
        heatmap("Share by hospital", names, sites, tiles, {"none, or withheld": PALE}, HALF_WIDTH),
    )


def _map(centres: Array, totals: pd.DataFrame, named: "pd.Index[int]") -> Canvas:
    centred = centres - centres.mean(axis=0)
    places = np.pad(centred @ np.linalg.svd(centred, full_matrices=False).Vh[:2].T, [(0, 0), (0, 1)])
    canvas, bottom = Canvas(HALF_WIDTH, 420), 394
    canvas.text(HALF_WIDTH / 2, 10, "Map of the prototypes", "middle", font_weight="bold")
    canvas.add("rect", x=1, y=26, width=HALF_WIDTH - 2, height=bottom - 26, fill="none", stroke=GRID)
    x, y = (
        Scale.around(places[totals.index, 0], 20, HALF_WIDTH - 20),
        Scale.around(places[totals.index, 1], bottom - 18, 44),
    )
    highest, radii = totals["rate"].max() or 1, 26 * (totals["stays"] / totals["stays"].max()) ** 0.5
    for prototype, stays, _, rate in totals.sort_values("stays", ascending=False).itertuples():
        tooltip = f"Prototype {prototype}: {stays:,} stays, {rate:.1%} with the outcome"
        look = {"fill": tint(RED, 0.8 * rate / highest), "stroke": MUTED}
        canvas.add(
            "circle",
            tooltip,
            cx=x(places[prototype, 0]),
            cy=y(places[prototype, 1]),
            r=radii[prototype],
            **look,
        )
    for prototype in named:
        above = radii[prototype] + 7 if radii[prototype] < 9 else 0  # no room inside a small circle
        place = x(places[prototype, 0]), y(places[prototype, 1]) - above
        canvas.text(*place, str(prototype), "middle", pointer_events="none")
    colour_key(canvas, {f"{part * highest:.0%}": tint(RED, 0.8 * part) for part in (0, 0.5, 1)}, bottom + 16)
    return canvas
