"""The sections that set scores side by side: arms, subgroups and sweeps."""

from collections.abc import Iterator, Sequence

import pandas as pd

from fedsim.data.cohort import ALL
from fedsim.report.blocks import Block, Figure, Table
from fedsim.report.canvas import BLUE, MUTED, RED
from fedsim.report.charts import Dot, forest
from fedsim.report.finished_run import FinishedRun
from fedsim.results.comparisons import BETTER, WORSE
from fedsim.results.estimates import HELD_OUT, OVER_TIME, WITHIN
from fedsim.results.measures import RANKING
from fedsim.results.verdicts import CHOICE_RULE, sweep_table
from fedsim.results.wording import HEADINGS, Row, counted, number, some, span
from fedsim.study.job_folder import WITHHELD
from fedsim.subgroups import UNKNOWN

_CALIBRATION = ("brier", "calibration_slope", "calibration_intercept")
_ALERTS = ("sensitivity", "specificity", "precision", "alert_rate", "accuracy", "f1")
_BY_SUBGROUP = ("auroc", "sensitivity", "alert_rate", "calibration_intercept")
ROWS_UNFOLDED = 15


def dot(row: Row, value: str = "value", prefix: str = "") -> Dot:
    colour = {BETTER: BLUE, WORSE: RED}.get(row["verdict"], MUTED) if "verdict" in row else BLUE
    return Dot(row[value], row[f"{prefix}low"], row[f"{prefix}high"], colour)


def cell(row: Row, value: str = "value", prefix: str = "", sign: str = "") -> str:
    interval, spread = (
        span(row[f"{prefix}low"], row[f"{prefix}high"], f"{sign}z.3f"),
        number(row[f"{prefix}sd"]),
    )
    parts = number(row[value], f"{sign}z.3f"), interval and f"({interval})", spread and f"SD {spread}"
    return "\n".join(filter(None, parts))


def _score_table(name: str, caption: str, rows: Sequence[Row], scores: Sequence[str]) -> Table:
    cells = [[row["arm"], *(cell(row, score, f"{score}_") for score in scores)] for row in rows]
    return Table(name, caption, ["Arm", *(HEADINGS[score] for score in scores)], cells)


def _score_panels(rows: Sequence[Row], scores: Sequence[str]) -> dict[str, list[Dot]]:
    return {HEADINGS[score]: [dot(row, score, f"{score}_") for row in rows] for score in scores}


def arms_compared(run: FinishedRun) -> Iterator[Block]:
    scored, rows = run.scored, run.scored.to_dict("records")
    if len(scored) < len(run.results.chosen):
        yield (
            f"Arms scored on under {run.smallest_group} test stays of either outcome are only in summary.csv."
        )
    if not rows:
        return
    ranking = [WITHIN] * (len(run.record.cohort.sites) > 1) + [*RANKING]
    over_time = [score for score in OVER_TIME if scored[score].notna().any()]
    held_out = [HELD_OUT] * run.findings.held_out_showable()
    seeds = f" Means of {len(run.seeds)} seeds, with the SD over seeds." if len(run.seeds) > 1 else ""
    patients = f"{counted(run.total[0], 'test stay')}, {run.total[1]:,} with the outcome"
    if scored["auroc_low"].notna().any():
        yield Figure(
            "arms",
            "Each arm's final model, with 95% intervals. Overlap does not mean that two arms are alike: "
            "both score the same patients, so read their paired difference below.",
            forest(list(scored["arm"]), _score_panels(rows, ranking)),
        )
    caption = f"Scores on {patients}, with 95% intervals over patients.{seeds}"
    if fewer := list(scored["arm"][scored["n"] < run.total[0]]):
        caption += f" On only some of those stays: {some(fewer)}."
    yield _score_table("results", caption, rows, [*ranking, *held_out, *over_time])
    if over_time:
        yield (
            "Next-period AUROC scores each period with the model from before it arrived. Forgetting is the "
            "AUROC that a period lost between being learned and the end, so lower is better."
        )
    yield from _differences(run.showable(run.results.comparisons))


def clinical_measures(run: FinishedRun) -> Iterator[Block]:
    if not (rows := run.scored.to_dict("records")):
        return
    yield _score_table(
        "calibration",
        "A lower Brier score is better; a slope of 1 and an intercept of 0 are perfect.",
        rows,
        _CALIBRATION,
    )
    yield _score_table(
        "alerts",
        "Alerts at the best F1 expected on validation patients, or at 0.5 if they lack an outcome.",
        rows,
        _ALERTS,
    )


def _differences(comparisons: pd.DataFrame) -> Iterator[Block]:
    overall = comparisons[comparisons["site"] == ALL]
    scores = [
        score
        for score in (WITHIN, *RANKING, HELD_OUT, *OVER_TIME)
        if overall["difference"][overall["metric"] == score].count()
    ]
    rows = []
    for _, pair in overall.groupby(["arm", "reference"], sort=False):
        by_score, (arm, reference, choice) = pair.set_index("metric").to_dict("index"), pair.iloc[0, :3]
        cells = [
            f"{cell(row, 'difference', sign='+')}\n{row['verdict']}" if (row := by_score.get(score)) else ""
            for score in scores
        ]
        rows.append([f"{arm}\nagainst {reference}", choice, *cells])
    if rows and scores:
        caption = (
            "Paired differences with 95% intervals, between the best arms and between those that differ in "
            "one choice. Only the within-site AUROC says what a hospital gains."
        )
        headings = ["Arm", "Choice", *(HEADINGS[score] for score in scores)]
        yield Table("differences", caption, headings, rows, 2, len(rows) > ROWS_UNFOLDED)


def subgroups(run: FinishedRun) -> Iterator[Block]:
    table = run.results.groups
    table = table[(table["by"] != "site") & table["arm"].isin(run.on_all_patients)]
    withheld = table["by"][table["group"] == WITHHELD].unique()
    known = table.groupby("by")["group"].transform(lambda groups: (~groups.isin([UNKNOWN, WITHHELD])).any())
    named = table[known.astype(bool) & (table["group"] != WITHHELD)]
    shown = [
        (kind, group)
        for kind, groups in named.drop_duplicates(["by", "group"]).groupby("by")
        for group in run.countable(groups, *run.total)["group"]
    ]
    table = run.showable(named[pd.MultiIndex.from_frame(named[["by", "group"]]).isin(shown)])
    cells = {
        (row["arm"], f"{row['by']}: {row['group']}", row["metric"]): row for row in table.to_dict("records")
    }
    if cells:
        first = next(arm for arm in run.by_interest if arm in set(table["arm"]))
        # Youngest first, which is not the order of the alphabet.
        names = list(dict.fromkeys(name for arm, name, _ in cells if arm == first))
        names.sort(key=lambda name: (name.startswith("age"), "under" not in name))
        panels = {
            HEADINGS[score]: [dot(cells[first, name, score]) for name in names] for score in _BY_SUBGROUP
        }
        yield Figure(
            "subgroups",
            f"{first} by subgroup, with 95% intervals. A hollow dot has too few events for one. "
            "An intercept above 0 means that the group's risks are too low.",
            forest(names, panels, reference={HEADINGS["calibration_intercept"]: 0}),
        )
        rows = [
            [
                arm,
                name,
                f"{cells[arm, name, 'auroc']['n']:,.0f}",
                f"{cells[arm, name, 'auroc']['events']:,.0f}",
            ]
            + [cell(cells[arm, name, score]) for score in _BY_SUBGROUP]
            for arm in run.drawn
            for name in names
            if (arm, name, "auroc") in cells
        ]
        headings = [
            "Arm",
            "Group",
            "Test stays",
            "With the outcome",
            *(HEADINGS[score] for score in _BY_SUBGROUP),
        ]
        yield Table("subgroups", "Every arm by subgroup.", headings, rows, 2, folded=True)
    if len(table) < len(named):
        yield (
            f"Groups with under {run.smallest_group} test stays of either outcome are only in groups.csv, "
            "and so is the next smallest where subtracting would give them away."
        )
    for kind in withheld:
        yield f"The sites withheld the {kind} of some test stays, to hide small groups."


def sweeps(run: FinishedRun) -> Iterator[Block]:
    summary = run.showable(run.results.summary)
    for arm, variants in run.record.scenario.sweeps.items():
        rows = summary[summary["arm"].isin(variants)].to_dict("records")
        if not rows:
            continue
        panels = {"Validation log loss": [Dot(row["validation_log_loss"]) for row in rows]}
        yield Figure(
            f"sweep-{arm}",
            f"The variants of {arm}. AUROC and AUPRC are on test patients, who play no part in the choice.",
            forest(
                [row["arm"].removeprefix(f"{arm}+") for row in rows],
                panels | _score_panels(rows, RANKING),
                ["chosen" if row["chosen"] else "" for row in rows],
            ),
        )
        headings, cells = sweep_table(run.record, summary, arm)
        caption, keys = f"Sweep of {arm}. {CHOICE_RULE}", len(variants[rows[0]["arm"]])
        yield Table(f"sweep-{arm}", caption, headings, cells, keys, len(cells) > ROWS_UNFOLDED)
