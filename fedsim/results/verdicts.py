"""The results in plain words: questions with answers, the choice among variants, and caveats."""

from collections import defaultdict
from dataclasses import dataclass

import pandas as pd

from fedsim.data.cohort import ALL
from fedsim.results.comparisons import BETTER, UNCLEAR, WORSE
from fedsim.results.estimates import MIN_EVENTS, NO_MODEL, OTHER_PATIENTS, OVER_TIME, TOO_FEW
from fedsim.results.run_folder import read_log
from fedsim.results.tables import Results
from fedsim.results.wording import Row, counted, number, some, span
from fedsim.study.job_folder import MERGED_PERIODS
from fedsim.study.record import RunRecord

AT_A_HOSPITAL = {
    BETTER: "gains",
    WORSE: "loses",
    UNCLEAR: UNCLEAR,
    TOO_FEW: TOO_FEW,
    NO_MODEL: NO_MODEL,
    OTHER_PATIENTS: OTHER_PATIENTS,
}
CHOICE_RULE = "The lowest log loss on validation patients is chosen, for each setting of the data."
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


def sweep_table(record: RunRecord, summary: pd.DataFrame, arm: str) -> tuple[list[str], list[list[str]]]:
    """Headings, and a row for each variant that finished."""
    variants = record.scenario.sweeps[arm]
    keys = list(next(iter(variants.values())))
    rows = [
        [str(variants[row["arm"]][key]) for key in keys]
        + [number(row["validation_log_loss"], ".4f"), number(row["validation_auroc"]), number(row["auroc"])]
        + ["chosen" if row["chosen"] else ""]
        for row in summary[summary["arm"].isin(variants)].to_dict("records")
    ]
    return [*keys, "Validation\nlog loss", "Validation\nAUROC", "Test\nAUROC", ""], rows


def caveats(results: Results, record: RunRecord) -> list[str]:
    """Who was too small to train or to be scored, and why a score is empty."""
    scenario, summary = record.scenario, results.summary
    sat_out: dict[str, set[str]] = defaultdict(set)
    trained: set[str] = set()
    left_out: dict[str, int] = {}
    absent = []
    for arm in summary["arm"]:
        logs = [read_log(results.folder, arm, seed) for seed in scenario.seeds]
        left_out |= logs[0]["test_patients_left_out"]
        absent += [f"{site} ({arm})" for site in sorted({site for log in logs for site in log["not_scored"]})]
        for stage in logs[0]["stages"]:
            trained.update(stage.get("samples", ()))
            for site in stage.get("sat_out", ()):
                sat_out[site].add(stage["period"])
    limit = f"fewer than min_cell = {scenario.min_cell}"
    never = ["all sites pooled" if site == ALL else site for site in sorted(sat_out) if site not in trained]
    waited = [f"{site} ({len(sat_out[site])})" for site in sorted(sat_out) if site in trained and site != ALL]
    undecided = [
        arm
        for arm, variants in scenario.sweeps.items()
        if not summary["chosen"][summary["arm"].isin(variants)].any()
    ]
    uncalibrated = summary["arm"][summary["validation_log_loss"].isna() & summary["brier"].notna()]
    missed = [f"{site} ({n})" for site, n in record.deployment.missed.items()] if record.deployment else []
    lists = [
        ("Not calibrated, for want of validation patients", list(uncalibrated)),
        ("No variant has a validation score, so none is chosen or compared", undecided),
        (f"Too small to train ({limit} training patients)", never),
        (f"Sat out some periods ({limit} training patients; how many periods)", waited),
        (f"{counted(sum(left_out.values()), 'test patient')} left out, at sites with {limit}", [*left_out]),
        ("A quorum began the study without", record.deployment.left_out if record.deployment else []),
        ("A quorum went on without (requests missed; see missed.json)", missed),
        ("Did not answer, so their test patients are missing from the scores", absent),
    ]
    lines = [f"{title}: {some(names)}." for title, names in lists if names]
    if len(merged := results.metrics["n"][results.metrics["period"] == MERGED_PERIODS]):
        lines.append(
            f"{counted(merged.max(), 'test stay')} count overall but in no single period, "
            f"since their sites merged periods with {limit} test patients."
        )
    over_time = (summary["arrival"] == "incremental") & (len(record.cohort.periods) > 1)
    if (summary["auroc"].isna() | (over_time & summary[list(OVER_TIME)].isna().any(axis=1))).any():
        lines.append("A score is empty where the test stays have one class, or some have no model.")
    if (summary["auroc"].notna() & summary["auroc_low"].isna()).any():
        lines.append(f"An interval needs {MIN_EVENTS} test patients with the outcome, and as many without.")
    return lines
