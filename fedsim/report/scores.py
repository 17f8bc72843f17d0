"""The sections that set scores side by side: arms, hospitals, subgroups and sweeps."""

from collections.abc import Iterator, Sequence

import pandas as pd

from fedsim.data.cohort import ALL
from fedsim.report.blocks import Block, Figure, Table
from fedsim.report.canvas import BLUE, MUTED, RED
from fedsim.report.charts import Dot, forest
from fedsim.report.finished_run import FinishedRun
from fedsim.results.comparisons import BETTER, WORSE
from fedsim.results.estimates import MIN_EVENTS, OVER_TIME
from fedsim.results.measures import RANKING
from fedsim.results.verdicts import AT_A_HOSPITAL, CHOICE_RULE, federated_against, sweep_table
from fedsim.results.wording import HEADINGS, Row, counted, number, span
from fedsim.study.job_folder import WITHHELD
from fedsim.subgroups import KINDS, UNKNOWN

_CALIBRATION = ("brier", "calibration_slope", "calibration_intercept")
_ALERTS = ("sensitivity", "specificity", "precision", "alert_rate", "accuracy", "f1")
_BY_SUBGROUP = ("auroc", "sensitivity", "alert_rate", "calibration_intercept")
_ROWS_UNFOLDED, _HOSPITALS_DRAWN = 15, 60


def _dot(row: Row, value: str = "value", prefix: str = "") -> Dot:
    colour = {BETTER: BLUE, WORSE: RED}.get(row["verdict"], MUTED) if "verdict" in row else BLUE
    return Dot(row[value], row[f"{prefix}low"], row[f"{prefix}high"], colour)


def _cell(row: Row, value: str = "value", prefix: str = "", sign: str = "") -> str:
    interval, spread = (
        span(row[f"{prefix}low"], row[f"{prefix}high"], f"{sign}.3f"),
        number(row[f"{prefix}sd"]),
    )
    parts = number(row[value], f"{sign}z.3f"), interval and f"({interval})", spread and f"SD {spread}"
    return "\n".join(filter(None, parts))


def _score_table(name: str, caption: str, rows: Sequence[Row], scores: Sequence[str]) -> Table:
    cells = [[row["arm"], *(_cell(row, score, f"{score}_") for score in scores)] for row in rows]
    return Table(name, caption, ["Arm", *(HEADINGS[score] for score in scores)], cells)


def _score_panels(rows: Sequence[Row], scores: Sequence[str]) -> dict[str, list[Dot]]:
    return {HEADINGS[score]: [_dot(row, score, f"{score}_") for row in rows] for score in scores}


def arms_compared(run: FinishedRun) -> Iterator[Block]:
    chosen, rows = run.chosen, run.chosen.to_dict("records")
    if not rows:
        return
    scores = [*RANKING, *(score for score in OVER_TIME if chosen[score].notna().any())]
    seeds = f" Means of {len(run.seeds)} seeds, with the SD over seeds." if len(run.seeds) > 1 else ""
    patients = f"{counted(chosen['n'].max(), 'test stay')}, {chosen['events'].max():,} with the outcome"
    if chosen["auroc_low"].notna().any():
        yield Figure(
            "arms",
            "Each arm's final model, with 95% intervals. Overlap does not mean that two arms are alike: "
            "both score the same patients, so read their paired difference below.",
            forest(list(chosen["arm"]), _score_panels(rows, RANKING)),
        )
    yield _score_table(
        "results", f"Scores on {patients}, with 95% intervals over patients.{seeds}", rows, scores
    )
    if len(scores) > len(RANKING):
        yield (
            "Next-period AUROC scores each period with the model from before it arrived. Forgetting is the "
            "AUROC that a period lost between being learned and the end, so lower is better."
        )
    yield from _differences(run.results.comparisons)


def clinical_measures(run: FinishedRun) -> Iterator[Block]:
    if not (rows := run.chosen.to_dict("records")):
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
        score for score in (*RANKING, *OVER_TIME) if overall["difference"][overall["metric"] == score].count()
    ]
    rows = []
    for _, pair in overall.groupby(["arm", "reference"], sort=False):
        by_score, (arm, reference, choice) = pair.set_index("metric").to_dict("index"), pair.iloc[0, :3]
        cells = [
            f"{_cell(row, 'difference', sign='+')}\n{row['verdict']}" if (row := by_score.get(score)) else ""
            for score in scores
        ]
        rows.append([f"{arm}\nagainst {reference}", choice, *cells])
    if rows and scores:
        caption = "Paired differences between arms that differ in one choice, with 95% intervals."
        headings = ["Arm", "Choice", *(HEADINGS[score] for score in scores)]
        yield Table("differences", caption, headings, rows, 2, len(rows) > _ROWS_UNFOLDED)


def gain_per_hospital(run: FinishedRun) -> Iterator[Block]:
    alone = federated_against(run.results, "local")
    if alone.empty and len(run.chosen):
        yield "This needs a federated and a local arm that are otherwise alike, and the study has none."
    for (arm, reference), pair in alone[alone["site"] != ALL].groupby(["arm", "reference"], sort=False):
        shown = run.showable(pair).sort_values("difference", ascending=False)
        rows, judged = shown.to_dict("records"), shown[shown["low"].notna()]
        drawn = judged.nlargest(_HOSPITALS_DRAWN, "n").sort_values("difference", ascending=False)
        if len(drawn):
            title = "Gain in AUROC from joining"
            yield Figure(
                f"gain-{arm}",
                f"{arm} minus {reference} on each hospital's own test patients, with paired 95% intervals. "
                "Where joining truly changes nothing, one hospital in twenty still shows a gain or a loss."
                + (
                    f" The {len(drawn)} largest of {len(judged)} hospitals."
                    if len(drawn) < len(judged)
                    else ""
                ),
                forest(
                    list(drawn["site"]),
                    {title: [_dot(row, "difference") for row in drawn.to_dict("records")]},
                    [AT_A_HOSPITAL[verdict] for verdict in drawn["verdict"]],
                    {title: 0},
                ),
            )
        if len(judged) < len(pair):
            yield (
                f"No verdict at {len(pair) - len(judged)} of {counted(len(pair), 'hospital')}: it needs both "
                f"models, {MIN_EVENTS} test patients with the outcome and as many without. "
                f"Those with fewer than {run.smallest_group} of either are only in comparisons.csv."
            )
        cells = [
            [
                row["site"],
                AT_A_HOSPITAL[row["verdict"]],
                f"{row['n']:,}",
                f"{row['events']:,}",
                number(row["reference_value"]),
                number(row["arm_value"]),
                _cell(row, "difference", sign="+"),
            ]
            for row in rows
        ]
        if cells:
            headings = [
                "Hospital",
                "Verdict",
                "Test stays",
                "With the outcome",
                "AUROC alone",
                "AUROC together",
                "Gain",
            ]
            caption = f"Each hospital with {arm} and with {reference}."
            yield Table(f"hospitals-{arm}", caption, headings, cells, 2, len(cells) > _ROWS_UNFOLDED)


def subgroups(run: FinishedRun) -> Iterator[Block]:
    table = run.results.groups
    table = table[table["by"].isin(KINDS) & table["arm"].isin(run.drawn)]
    withheld = table[table["group"] == WITHHELD].groupby("by")["n"].max()
    known = table.groupby("by")["group"].transform(lambda groups: (~groups.isin([UNKNOWN, WITHHELD])).any())
    named = table[known.astype(bool) & (table["group"] != WITHHELD)]
    table = run.showable(named)
    cells = {
        (row["arm"], f"{row['by']}: {row['group']}", row["metric"]): row for row in table.to_dict("records")
    }
    if cells:
        first = next(arm for arm in run.by_interest if arm in set(table["arm"]))
        # Youngest first, which is not the order of the alphabet.
        names = list(dict.fromkeys(name for arm, name, _ in cells if arm == first))
        names.sort(key=lambda name: (name.startswith("age"), "under" not in name))
        panels = {
            HEADINGS[score]: [_dot(cells[first, name, score]) for name in names] for score in _BY_SUBGROUP
        }
        yield Figure(
            "subgroups",
            f"{first} by sex and age, with 95% intervals. A hollow dot has too few events for one. "
            "An intercept above 0 means that the group's risks are too low.",
            forest(names, panels, reference={HEADINGS["calibration_intercept"]: 0}),
        )
        rows = [
            [arm, name, f"{cells[arm, name, 'auroc']['n']:,}", f"{cells[arm, name, 'auroc']['events']:,}"]
            + [_cell(cells[arm, name, score]) for score in _BY_SUBGROUP]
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
        yield Table("subgroups", "Every arm by sex and age.", headings, rows, 2, folded=True)
    if len(table) < len(named):
        yield f"Groups with under {run.smallest_group} test stays of either outcome are only in groups.csv."
    for kind, stays in withheld.items():
        yield f"The sites withheld the {kind} of {counted(stays, 'test stay')} in small groups."


def sweeps(run: FinishedRun) -> Iterator[Block]:
    summary = run.results.summary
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
        yield Table(f"sweep-{arm}", caption, headings, cells, keys, len(cells) > _ROWS_UNFOLDED)
