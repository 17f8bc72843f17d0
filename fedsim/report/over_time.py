"""The sections on periods: scores over time, forgetting, and drift."""

import math
from collections.abc import Iterator
from itertools import pairwise, product

import pandas as pd

from fedsim.data.cohort import ALL
from fedsim.report.blocks import Block, Figure
from fedsim.report.canvas import BLUE, FULL_WIDTH, HALF_WIDTH, PALE, RED, tint
from fedsim.report.charts import Plot, Tile, heatmap, lines
from fedsim.report.finished_run import FinishedRun
from fedsim.results.run_folder import read_log

_LARGEST_CHANGE, _DEEPEST_TINT = 0.1, 0.65
_PERIODS_IN_A_MATRIX, _SITES_IN_A_GRID = 60, 30
_DECISIONS = {True: ("updated", tint(RED, _DEEPEST_TINT)), False: ("kept", tint(BLUE, 0.3))}


def _pooled_aurocs(run: FinishedRun) -> pd.DataFrame:
    metrics = run.results.metrics
    return metrics[(metrics["site"] == ALL) & (metrics["metric"] == "auroc")]


def _shown_aurocs(run: FinishedRun) -> pd.DataFrame:
    """Next-period AUROC and forgetting are means over periods, so they too are totals to subtract from."""
    aurocs, periods = _pooled_aurocs(run), run.periods
    first_seed = aurocs[(aurocs["seed"] == run.seeds[0]) & aurocs["value"].notna()]
    withheld = set()
    for model_for in (
        {new: old for old, new in pairwise(periods)},
        {period: period for period in periods[:-1]},
    ):
        for arm, parts in first_seed[
            first_seed["period"].map(model_for) == first_seed["trained_through"]
        ].groupby("arm"):
            shown = run.countable(parts, parts["n"].sum(), parts["events"].sum())
            withheld |= {(arm, period) for period in run.showable(parts).drop(shown.index)["period"]}
    return run.showable(
        aurocs.loc[[place not in withheld for place in zip(aurocs["arm"], aurocs["period"], strict=True)]]
    )


def _matrices(run: FinishedRun) -> dict[str, dict[tuple[str, str], float]]:
    """For each incremental arm, AUROC by the period trained through and the period scored."""
    means = _shown_aurocs(run).groupby(["arm", "trained_through", "period"])["value"].mean(skipna=False)
    matrices: dict[str, dict[tuple[str, str], float]] = {arm: {} for arm in run.incremental}
    for arm, through, period, value in means.dropna().reset_index().itertuples(index=False):
        if arm in matrices:
            matrices[arm][through, period] = value
    return {arm: matrix for arm, matrix in matrices.items() if matrix}


def score_over_time(run: FinishedRun) -> Iterator[Block]:
    periods, matrices = run.periods, _matrices(run)
    if not matrices:
        return

    def plot(title: str, x_title: str, cells: list[tuple[str, str]]) -> Plot:
        series = {
            arm: [(at, matrix.get(cell, math.nan)) for at, cell in enumerate(cells)]
            for arm, matrix in matrices.items()
        }
        return Plot(title, x_title, "AUROC", series, periods)

    plots = [
        plot("All test patients", "Trained through", [(period, ALL) for period in periods]),
        plot("Each period, before it is learned", "Period scored", list(pairwise([ALL, *periods]))),
    ]
    yield Figure(
        "over-time",
        "Left: the same patients throughout, at the hospitals that have a model, so a rise is learning. "
        "Right: what a model would have done in use; periods differ in difficulty, so arms swing together. "
        "A gap has no model or too few events, or would give such a period away by subtraction.",
        lines(plots, run.by_interest),
    )


def forgetting(run: FinishedRun) -> Iterator[Block]:
    periods = run.periods[-_PERIODS_IN_A_MATRIX:]
    matrices = {
        arm: cells for arm, cells in _matrices(run).items() if any(period != ALL for _, period in cells)
    }
    if run.incremental and not matrices:
        yield "No single period has enough test stays with and without the outcome for a forgetting matrix."
    if matrices:
        yield (
            "Each row is the model after one period, and each column is one period's test patients. "
            "Colour shows how a column's AUROC moved after that period was learned, on the diagonal."
        )
    key = {
        f"lost {_LARGEST_CHANGE} or more": tint(RED, _DEEPEST_TINT),
        f"gained {_LARGEST_CHANGE} or more": tint(BLUE, _DEEPEST_TINT),
        "not yet learned": PALE,
    }
    for arm, matrix in matrices.items():
        tiles = {}
        for (row, through), (column, period) in product(enumerate(periods), repeat=2):
            if (value := matrix.get((through, period))) is not None:
                change = value - matrix.get((period, period), value)
                colour = tint(
                    BLUE if change > 0 else RED, _DEEPEST_TINT * min(abs(change) / _LARGEST_CHANGE, 1)
                )
                tooltip = f"After {through}, on {period}: {value:.3f}"
                tiles[row, column] = Tile(PALE if column > row else colour, f"{value:.2f}", tooltip)
        yield Figure(
            f"forgetting-{arm}",
            f"{arm}: AUROC by period trained through (rows) and period scored (columns).",
            heatmap(arm, periods, periods, tiles, key, HALF_WIDTH),
        )


def drift(run: FinishedRun) -> Iterator[Block]:
    periods, aurocs = run.periods, _pooled_aurocs(run)
    whole = aurocs[aurocs["period"].isin(periods) & aurocs["arm"].isin(run.on_all_patients[:1])]
    final = whole[whole["trained_through"] == periods[-1]].drop_duplicates("period")
    counts = run.countable(final, *run.total).set_index("period").reindex(periods)
    if len(periods) < 2 or counts["n"].isna().all():
        return
    gates = {arm: decisions for arm in run.incremental if len(decisions := _gate_decisions(run, arm))}
    rates = {"observed rate": list(enumerate(counts["events"] / counts["n"]))}
    caption = "The outcome's rate in each period."
    if counts["n"].isna().any():
        caption += " A gap has too few events, or would give such a period away by subtraction."
    if arm := next((arm for arm in run.on_all_patients if arm in run.incremental), None):
        risks = run.pooled(arm).first_risks().where(counts["n"].notna())
        rates["expected by the first model"] = list(enumerate(risks))
        caption += (
            f" Beside it, the mean risk from {arm} as it was after {periods[0]}: "
            "this moves only when the patients or their measurements change."
        )
    plots = [Plot("Outcome rate", "Period", "Share of test stays", rates, periods)]
    if gates:
        by_period = {
            arm: gate.groupby("period").mean(numeric_only=True).reindex(periods)
            for arm, gate in gates.items()
        }
        shares = {arm: list(enumerate(means["updated"])) for arm, means in by_period.items()}
        plots.append(Plot("Gates that opened", "Period", "Share of sites", shares, periods))
        caption += (
            " A site's gate opens, and its generator updates, when a generator of the new period alone fits "
            f"that period's features better than the old one: a sign of drift.{run.first_seed_note}"
        )
    yield Figure("drift", caption, lines(plots, [*run.by_interest, *rates]))
    key = {f"generator {word}": colour for word, colour in _DECISIONS.values()} | {"no decision": PALE}
    for arm, gate in gates.items():
        sites = sorted(set(gate["site"]))
        if 1 < len(sites) <= _SITES_IN_A_GRID:
            tiles = dict.fromkeys(product(range(len(sites)), range(len(periods))), Tile(PALE))
            for site, period, updated in gate.itertuples(index=False):
                word, colour = _DECISIONS[updated]
                tiles[sites.index(site), periods.index(period)] = Tile(
                    colour, word, f"{site}, {period}: {word}"
                )
            yield Figure(
                f"gate-{arm}",
                f"The gate's decisions in {arm}. There is none in a first period, or while sitting out.",
                heatmap(arm, sites, periods, tiles, key, FULL_WIDTH),
            )


def _gate_decisions(run: FinishedRun, arm: str) -> pd.DataFrame:
    has_gate = (memory := run.record.scenario.arms[arm].memory) and memory.option("gate")
    stages = read_log(run.results.folder, arm, run.seeds[0])["stages"] if has_gate else []
    rows = [
        (site, stage["period"], decision["generator_updated"])
        for stage in stages
        for site, decision in stage.get("gate", {}).items()
        if "generator_updated" in decision
    ]
    return pd.DataFrame(rows, columns=["site", "period", "updated"])
