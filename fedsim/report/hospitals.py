"""The sections on hospitals: by size, one by one, and those held out."""

from collections.abc import Iterator

import pandas as pd

from fedsim.report.blocks import Block, Figure, Table
from fedsim.report.charts import forest
from fedsim.report.finished_run import FinishedRun
from fedsim.report.scores import ROWS_UNFOLDED, cell, dot
from fedsim.results.choices import Question
from fedsim.results.estimates import MIN_EVENTS
from fedsim.results.verdicts import AT_A_HOSPITAL
from fedsim.results.wording import HEADINGS, counted, number

_HOSPITALS_DRAWN = 60
_AT_A_NEW_HOSPITAL = ("auroc", "auprc", "calibration_intercept", "sensitivity", "alert_rate")


def by_size(run: FinishedRun) -> Iterator[Block]:
    """Without counts of stays, from which a band's larger hospitals could be subtracted."""
    cells = []
    for headline in {(each.arm, each.reference): each for each in run.findings.headlines}.values():
        sizes = run.showable(run.findings.size_rows(headline))
        rows = sizes.to_dict("records")
        if sizes["low"].notna().any():
            title = f"{headline.arm} minus {headline.reference}"
            yield Figure(
                f"sizes-{headline.arm}-{headline.reference}",
                "The difference in within-site AUROC by a hospital's number of test stays. The 95% intervals "
                "allow for looking at several sizes.",
                forest(
                    [f"{row['size']} ({counted(row['hospitals'], 'hospital')})" for row in rows],
                    {title: [dot(row, "difference") for row in rows]},
                    list(sizes["verdict"]),
                    {title: 0},
                ),
            )
        cells += [
            [
                f"{row['arm']}\nagainst {row['reference']}",
                row["size"],
                row["verdict"],
                f"{row['hospitals']:,}",
                number(row["arm_value"]),
                number(row["reference_value"]),
                cell(row, "difference", sign="+"),
            ]
            for row in rows
        ]
    if cells:
        headings = [
            "Arm",
            "Test stays a hospital",
            "Verdict",
            "Hospitals",
            "Its AUROC",
            "Reference's",
            "Difference",
        ]
        yield Table("sizes", "Within-site AUROC by hospital size.", headings, cells, 3, folded=True)


def gain_per_hospital(run: FinishedRun) -> Iterator[Block]:
    for headline in run.findings.asking(Question.ALONE):
        arm, reference, every = headline.arm, headline.reference, run.findings.hospital_rows(headline)
        # A deployed hospital that gives a score and no counts has enough patients.
        uncounted = every[every["n"].isna() & every["difference"].notna()]
        shown = pd.concat([run.showable(every), uncounted]).sort_values("difference", ascending=False)
        shown = shown.assign(wording=shown["verdict"].replace(AT_A_HOSPITAL))
        judged = shown[shown["low"].notna()]
        drawn = judged.sort_values("n", ascending=False, kind="stable")[:_HOSPITALS_DRAWN]
        drawn = drawn.sort_values("difference", ascending=False)
        if len(drawn):
            title = "Gain in AUROC from joining"
            yield Figure(
                f"gain-{arm}",
                f"{arm} minus {reference} on each hospital's own test patients. The paired 95% intervals "
                "allow for looking at several hospitals."
                + f" The {len(drawn)} largest of {len(judged)} hospitals."
                * (len(drawn) < len(judged)),
                forest(
                    list(drawn["site"]),
                    {title: [dot(row, "difference") for row in drawn.to_dict("records")]},
                    list(drawn["wording"]),
                    {title: 0},
                ),
            )
        if len(judged) < len(every):
            yield (
                f"A verdict of its own needs both models, {MIN_EVENTS} test patients with the outcome and as "
                f"many without, which {len(every) - len(judged)} of {counted(len(every), 'hospital')} lack. "
                "A verdict "
                '"by size" is that on all hospitals of the same size together, and one of them may differ. '
                f"Hospitals with fewer than {run.smallest_group} of either outcome are only in "
                "comparisons.csv."
            )
        cells = [
            [
                row["site"],
                row["wording"],
                *(
                    [f"{count:,.0f}" for count in run.counted_hospitals.get(row["site"], ())]
                    or ["withheld"] * 2
                ),
                number(row["reference_value"]),
                number(row["arm_value"]),
                cell(row, "difference", sign="+"),
                cell(dict(row) | {"shrunken_sd": float("nan")}, "shrunken", "shrunken_", "+"),
            ]
            for row in shown.to_dict("records")
        ]
        if cells:
            headings = [
                "Hospital",
                "Verdict",
                "Test stays",
                "With the outcome",
                "AUROC alone",
                "AUROC together",
            ]
            caption = (
                f"Each hospital with {arm} and with {reference}. The shrunken gain leans on the hospitals of "
                "the same size, the more so the fewer its own events, and is the better guess."
            )
            if any("withheld" in row[2] for row in cells):
                caption += " Counts are withheld where subtracting would give a smaller hospital's away."
            folded = len(cells) > ROWS_UNFOLDED
            yield Table(f"hospitals-{arm}", caption, [*headings, "Gain", "Shrunken gain"], cells, 2, folded)


def held_out(run: FinishedRun) -> Iterator[Block]:
    every = run.findings.held_out_rows()
    cells = []
    for (site, arm), rows in run.showable(every).groupby(["group", "arm"], sort=False):
        scores = rows.set_index("metric").to_dict("index")
        counts = [f"{scores['auroc'][count]:,.0f}" for count in ("n", "events")]
        cells.append([str(site), str(arm), *counts, *(cell(scores[score]) for score in _AT_A_NEW_HOSPITAL)])
    if cells:
        headings = [
            "Hospital",
            "Arm",
            "Stays",
            "With the outcome",
            *map(HEADINGS.__getitem__, _AT_A_NEW_HOSPITAL),
        ]
        caption = (
            "Hospitals that took no part in training or calibration, with 95% intervals. "
            "An intercept above 0 means that the risks are too low there."
        )
        yield Table("held-out", caption, headings, cells, 2, len(cells) > ROWS_UNFOLDED)
