"""The comparisons as questions with answers in plain sentences."""

from dataclasses import dataclass

import pandas as pd

from fedsim.data.cohort import ALL
from fedsim.results.comparisons import BETTER, NO_MODEL, OTHER_PATIENTS, TOO_FEW, UNCLEAR, WORSE
from fedsim.results.tables import Results
from fedsim.results.wording import Row, counted, number, some, span

AT_A_HOSPITAL = {
    BETTER: "gains",
    WORSE: "loses",
    UNCLEAR: UNCLEAR,
    TOO_FEW: TOO_FEW,
    NO_MODEL: NO_MODEL,
    OTHER_PATIENTS: OTHER_PATIENTS,
}
_ANSWERS_SHOWN, _NAMED = 4, 8


@dataclass(frozen=True)
class Answer:
    verdict: str
    lead: str
    detail: str


def federated_against(results: Results, scope: str) -> pd.DataFrame:
    """The AUROC comparisons of federated arms with their `local` or `centralized` twins."""
    table, scopes = results.comparisons, results.summary.set_index("arm")["scope"]
    twins = (table["arm"].map(scopes) == "federated") & (table["reference"].map(scopes) == scope)
    return table[twins & (table["metric"] == "auroc")]


def findings(results: Results) -> dict[str, list[Answer]]:
    """Answers by question. A question that the study's arms cannot answer is left out."""
    alone, pooled = federated_against(results, "local"), federated_against(results, "centralized")
    overall = results.comparisons[results.comparisons["site"] == ALL]
    by_hospital = alone[alone["site"] != ALL].groupby("arm", sort=False)
    memories = overall[overall["choice"] == "memory"]
    replay_first = memories["arm"].map(results.summary.set_index("arm")["memory"]).ne("replay")
    memories = memories.loc[replay_first.sort_values(kind="stable").index]
    questions = {
        "Does training together beat training alone?": _answers(alone, "Yes.", "No, it does worse."),
        "Which hospitals gain by joining?": [
            _hospitals(rows, f"With {arm}: " if len(by_hospital) > 1 else "") for arm, rows in by_hospital
        ],
        "How close does it come to pooling all records?": _answers(
            pooled, "It does better than pooling.", "Pooling does better."
        ),
        "Does the choice of memory matter?": _answers(memories, "{arm} does better.", "{arm} does worse."),
    }
    if not any(questions.values()):
        questions["How do the arms compare?"] = _answers(overall, "{arm} does better.", "{arm} does worse.")
    return {question: _first_few(answers) for question, answers in questions.items() if answers}


def _first_few(answers: list[Answer]) -> list[Answer]:
    if len(answers) <= _ANSWERS_SHOWN + 1:
        return answers
    rest = Answer(
        "", "", f"{len(answers) - _ANSWERS_SHOWN} more are in comparisons.csv and the report's tables."
    )
    return [*answers[:_ANSWERS_SHOWN], rest]


def _answers(comparisons: pd.DataFrame, better: str, worse: str) -> list[Answer]:
    answers = []
    for _, pair in comparisons[comparisons["site"] == ALL].groupby(["arm", "reference"], sort=False):
        rows = {row["metric"]: row for row in pair.to_dict("records")}
        auroc = rows["auroc"]
        verdict, detail = auroc["verdict"], _difference("AUROC", auroc)
        if "forgetting" in rows and pd.notna((forgetting := rows["forgetting"])["low"]):
            wording = {BETTER: "less", WORSE: "more"}.get(forgetting["verdict"], forgetting["verdict"])
            detail += f" Forgetting: {wording}, {_with_interval(forgetting)}."
        lead = {BETTER: better, WORSE: worse}.get(verdict, f"{verdict.capitalize()}.")
        answers.append(Answer(verdict, lead.format(arm=auroc["arm"]), detail))
    return answers


def _difference(score: str, row: Row) -> str:
    first, second = (number(row[f"{side}_value"]) or "undefined" for side in ("arm", "reference"))
    values = f"{score} is {first} for {row['arm']} and {second} for {row['reference']}"
    return f"{values}, a difference of {_with_interval(row)}." if pd.notna(row["low"]) else f"{values}."


def _with_interval(row: Row) -> str:
    seeds = number(row["sd"]) and f"; SD over seeds {row['sd']:.3f}"
    return f"{row['difference']:+.3f} (95% interval {span(row['low'], row['high'], '+.3f')}{seeds})"


def _hospitals(rows: pd.DataFrame, prefix: str) -> Answer:
    sites = {verdict: list(rows["site"][rows["verdict"] == verdict]) for verdict in AT_A_HOSPITAL}
    gain, lose = len(sites[BETTER]), len(sites[WORSE])
    hospitals = counted(len(rows), "hospital")
    lead = f"A clear gain at {gain or 'none'} of {hospitals}, a clear loss at {lose or 'none'}."
    if not gain + lose + len(sites[UNCLEAR]):
        lead = "It cannot be told at any hospital."
    titles = {verdict: verdict.capitalize() for verdict in sites} | {BETTER: "Gain", WORSE: "Loss"}
    detail = " ".join(
        f"{titles[verdict]}: "
        + (
            some(names)
            if verdict in (BETTER, WORSE) or len(names) <= _NAMED
            else counted(len(names), "hospital")
        )
        + "."
        for verdict, names in sites.items()
        if names
    )
    return Answer(WORSE if lose > gain else BETTER if gain > lose else UNCLEAR, prefix + lead, detail)
