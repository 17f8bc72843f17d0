"""The comparisons as questions with answers in plain sentences, for the terminal and the report alike."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pandas as pd

from fedsim.data.cohort import ALL
from fedsim.results.choices import Headline, Question, headlines, standings
from fedsim.results.comparisons import BETTER, BY_SIZE, NO_WORSE, TOO_FEW_SEEDS, UNCLEAR, WORSE
from fedsim.results.estimates import HELD_OUT, MIN_EVENTS, NO_MODEL, OTHER_PATIENTS, TOO_FEW, WITHIN
from fedsim.results.tables import Results
from fedsim.results.wording import Row, counted, number, some, span
from fedsim.study.record import RunRecord

CHOICE_RULE = "The lowest log loss on validation patients is chosen, for each setting of the data."
AT_A_HOSPITAL = {
    BETTER: "gains",
    WORSE: "loses",
    BY_SIZE[BETTER]: "gains, by size",
    BY_SIZE[WORSE]: "loses, by size",
}
_HOSPITALS = "Which hospitals gain by joining?"
_LEADS = {
    Question.ALONE: ("Yes.", "No, it does worse."),
    Question.POOLED: ("It does better than pooling.", "Pooling does better."),
    Question.BY_PERIOD: ("It does better than all data at once.", "All data at once does better."),
}
_BY_NAME = ("{arm} does better.", "{arm} does worse.")
_ANSWERS_SHOWN, _NAMED = 4, 8
_SMALLEST_GROUP_SHOWN = 5  # even where min_cell is lower: a report gets sent around


@dataclass(frozen=True)
class Answer:
    verdict: str
    lead: str
    detail: str
    points: tuple[str, ...] = ()


def smallest_group(record: RunRecord) -> int:
    return max(record.scenario.min_cell, _SMALLEST_GROUP_SHOWN)


def showable(table: pd.DataFrame, record: RunRecord) -> pd.DataFrame:
    """The rows with enough stays of each outcome. A score on one death would be about that patient."""
    return table[table["events"].clip(upper=table["n"] - table["events"]) >= smallest_group(record)]


def rows_of(table: pd.DataFrame, headline: Headline) -> pd.DataFrame:
    return table[(table["arm"] == headline.arm) & (table["reference"] == headline.reference)]


class Findings:
    def __init__(self, results: Results, record: RunRecord) -> None:
        self._results, self._record = results, record
        self.headlines = headlines(record.scenario, standings(results.chosen))
        self._overall = results.comparisons[results.comparisons["site"] == ALL]

    def answers(self) -> dict[str, list[Answer]]:
        """By question. Where a federated arm has nothing to be compared with, the answer says so."""
        alone = self.asking(Question.ALONE)
        questions = {
            Question.ALONE.value: self._best(Question.ALONE) or self._lacking("local"),
            _HOSPITALS: [self._hospitals(each, f"With {each.arm}: " * (len(alone) > 1)) for each in alone],
            Question.POOLED.value: self._best(Question.POOLED) or self._lacking("centralized"),
            Question.BY_PERIOD.value: self._best(Question.BY_PERIOD),
            "Does the choice of memory matter?": self._by_name(self._memories()),
        }
        if not self.headlines and self._memories().empty:
            questions["How do the arms compare?"] = self._by_name(self._overall)
        questions["How does it do at a hospital that took no part?"] = list(self._held_out())
        return {question: _first_few(answers) for question, answers in questions.items() if answers}

    def asking(self, question: Question) -> list[Headline]:
        return [headline for headline in self.headlines if headline.question == question]

    def by_interest(self) -> list[str]:
        """The chosen arms: those of the headlines, the other federated ones, then the rest."""
        chosen, standing = self._results.chosen, standings(self._results.chosen)
        best_first = sorted(standing, key=standing.__getitem__, reverse=True)
        federated = set(chosen["arm"][chosen["scope"] == "federated"])
        leading = [headline.arm for headline in self.headlines]
        return list(dict.fromkeys([*leading, *sorted(best_first, key=lambda arm: arm not in federated)]))

    def hospital_rows(self, headline: Headline) -> pd.DataFrame:
        rows = rows_of(self._results.comparisons, headline)
        rows = rows[(rows["site"] != ALL) & (rows["metric"] == "auroc")]
        return rows[rows["site"].isin(self._taking_part(headline.arm, rows["site"]))]

    def _taking_part(self, arm: str, sites: Iterable[str]) -> list[str]:
        return [site for site in sites if not self._record.scenario.holds_out(arm, site)]

    def size_rows(self, headline: Headline) -> pd.DataFrame:
        """Nothing, where they would only repeat the overall verdict or those of a few hospitals."""
        rows, hospitals = rows_of(self._results.sizes, headline), self.hospital_rows(headline)
        many = rows["hospitals"].sum() > _NAMED or hospitals["verdict"].isin(BY_SIZE.values()).any()
        return rows if many and len(rows) > 1 else rows.iloc[:0]

    def _best(self, question: Question) -> list[Answer]:
        answers = []
        for headline in self.asking(question):
            answer = self._answer(rows_of(self._overall, headline), *_LEADS[question])
            contests = [
                f"{arm} is the best of {count}"
                for arm, count in zip((headline.arm, headline.reference), headline.candidates, strict=True)
                if count > 1
            ]
            detail = answer.detail + (
                f" On validation patients, {' and '.join(contests)}." if contests else ""
            )
            lacking = self._results.summary.set_index("arm")["without_model"][headline.reference]
            if lacking and question == Question.ALONE:
                detail += f" Both leave out {counted(lacking, 'hospital')} that could not train alone."
            sizes = tuple(
                f"{row['size']} test stays ({counted(row['hospitals'], 'hospital')}): {row['verdict']}"
                + (f", {_with_interval(row)}." if self._has_figures(row) else ".")
                for row in self.size_rows(headline).to_dict("records")
            )
            answers.append(Answer(answer.verdict, answer.lead, detail.strip(), sizes))
        return answers

    def _lacking(self, scope: str) -> list[Answer]:
        if not (self._results.chosen["scope"] == "federated").any():
            return []
        reason = (
            f"It has no finished {scope} arm on the same data, such as {{scope: {scope}, model: logistic}}."
        )
        if self._record.deployment and scope == "centralized":
            reason = "A deployment cannot pool records."
        return [Answer("", "This study cannot tell.", reason)]

    def _memories(self) -> pd.DataFrame:
        memories = self._overall[self._overall["choice"] == "memory"]
        replay_first = memories["arm"].map(self._results.summary.set_index("arm")["memory"]).ne("replay")
        return memories.loc[replay_first.sort_values(kind="stable").index]

    def _by_name(self, comparisons: pd.DataFrame) -> list[Answer]:
        pairs = comparisons.groupby(["arm", "reference"], sort=False)
        return [self._answer(pair, *_BY_NAME, with_forgetting=True) for _, pair in pairs]

    def _has_figures(self, row: Row) -> bool:
        return bool(pd.notna(row["low"]) and len(showable(pd.DataFrame([row]), self._record)))

    def _answer(self, pair: pd.DataFrame, better: str, worse: str, with_forgetting: bool = False) -> Answer:
        rows = {row["metric"]: row for row in pair.to_dict("records")}
        row, margin = rows[WITHIN], self._record.scenario.margin
        leads = {BETTER: better, WORSE: worse, NO_WORSE: f"No worse: a loss of {margin:g} is ruled out."}
        lead = leads.get(row["verdict"], f"{row['verdict'].capitalize()}.").format(arm=row["arm"])
        if row["verdict"] == NO_WORSE and row["low"] > 0:
            lead = "No worse, and more seeds may show that it is better."
        detail = f"This is {row['arm']} against {row['reference']}."
        if self._has_figures(row):
            detail = (
                f"Within-site AUROC is {row['arm_value']:.3f} for {row['arm']} and "
                f"{row['reference_value']:.3f} for {row['reference']}, a difference of {_with_interval(row)}."
            )
        if with_forgetting and "forgetting" in rows and self._has_figures(forgetting := rows["forgetting"]):
            wording = {BETTER: "less", WORSE: "more"}.get(forgetting["verdict"], forgetting["verdict"])
            detail += f" Forgetting: {wording}, {_with_interval(forgetting)}."
        return Answer(row["verdict"], lead, detail)

    def _hospitals(self, headline: Headline, prefix: str) -> Answer:
        rows = self.hospital_rows(headline)
        nameable = set(showable(rows, self._record)["site"])

        def listed(titles: dict[str, str]) -> str:
            parts = []
            for verdict, title in titles.items():
                if names := list(rows["site"][rows["verdict"] == verdict]):
                    named = nameable.issuperset(names) and (
                        verdict in (BETTER, WORSE) or len(names) <= _NAMED
                    )
                    parts.append(f"{title}: {some(names) if named else counted(len(names), 'hospital')}.")
            return " ".join(parts)

        titles = {BETTER: "Gain", WORSE: "Loss"}
        titles |= {verdict: verdict.capitalize() for verdict in (NO_WORSE, UNCLEAR, TOO_FEW_SEEDS)}
        by_size = listed({marked: titles[verdict] for verdict, marked in BY_SIZE.items()})
        rest = {TOO_FEW: TOO_FEW.capitalize(), NO_MODEL: "No model of their own to compare"}
        points = [
            by_size and f"With too few events of their own, judged by the hospitals of their size. {by_size}",
            listed(rest | {OTHER_PATIENTS: OTHER_PATIENTS.capitalize()}),
        ]
        silent = len(self._taking_part(headline.arm, self._record.cohort.sites)) - len(rows)
        if silent > 0 and headline.arm not in self._record.scenario.arm_data:
            why = "Gave no figures" if self._record.deployment else "No test patients"
            points.append(f"{why}: {counted(silent, 'hospital')}.")
        gain, lose = (int((rows["verdict"] == verdict).sum()) for verdict in (BETTER, WORSE))
        lead = f"No hospital has the {MIN_EVENTS} events and both models that a verdict of its own needs."
        if judged := int(rows["low"].count()):
            which = " with enough events" * (judged < len(rows))
            lead = (
                f"A clear gain at {gain or 'none'} of {counted(judged, 'hospital')}{which}, a clear loss at "
                f"{lose or 'none'}."
            )
        verdict = WORSE if lose > gain else BETTER if gain > lose else UNCLEAR
        return Answer(verdict, prefix + lead, listed(titles), tuple(filter(None, points)))

    def held_out_rows(self) -> pd.DataFrame:
        """Of groups.csv, for the chosen arms that have a model there."""
        groups, chosen = self._results.groups, self._results.chosen
        shared = chosen["arm"][chosen["scope"] != "local"]
        sites = groups[(groups["by"] == "site") & groups["arm"].isin(shared)]
        places = sites[["arm", "group"]].drop_duplicates().itertuples(index=False, name=None)
        outside = {place for place in places if self._record.scenario.holds_out(*place)}
        return sites.loc[[place in outside for place in zip(sites["arm"], sites["group"], strict=True)]]

    def _held_out(self) -> Iterator[Answer]:
        rows = self.held_out_rows()
        arm = next((arm for arm in self.by_interest() if arm in set(rows["arm"])), None)
        if arm is None:
            return
        rows, summary = rows[rows["arm"] == arm], self._results.summary.set_index("arm").to_dict("index")[arm]
        points = []
        for site, scores in showable(rows, self._record).groupby("group"):
            auroc, intercept = (
                scores.set_index("metric").to_dict("index")[score]
                for score in ("auroc", "calibration_intercept")
            )
            interval = span(auroc["low"], auroc["high"]) or "too few events for an interval"
            points.append(
                f"{site}: AUROC {number(auroc['value'])} ({interval}), "
                f"calibration intercept {number(intercept['value'], '+z.2f')}."
            )
        hospitals = counted(rows["group"].nunique(), "held-out hospital")
        if pd.isna(summary[HELD_OUT]) or not self.held_out_showable():
            yield Answer(TOO_FEW, f"{TOO_FEW.capitalize()}.", f"See groups.csv for the {hospitals}.")
            return
        inside = (
            number(summary[WITHIN]) and f"It has {summary[WITHIN]:.3f} within the hospitals that trained it. "
        )
        lead = f"{arm} has an AUROC of {summary[HELD_OUT]:.3f} at {hospitals}."
        yield Answer("", lead, f"{inside}No other score counts their patients.", tuple(points[:_NAMED]))

    def held_out_showable(self) -> bool:
        """Whether the held-out hospitals are large enough together."""
        hospitals = self.held_out_rows().drop_duplicates("group")
        return bool(len(showable(hospitals[["n", "events"]].sum().to_frame().T, self._record)))


def _first_few(answers: list[Answer]) -> list[Answer]:
    if len(answers) <= _ANSWERS_SHOWN + 1:
        return answers
    rest = f"{len(answers) - _ANSWERS_SHOWN} more are in comparisons.csv and the report's tables."
    return [*answers[:_ANSWERS_SHOWN], Answer("", "", rest)]


def _with_interval(row: Row) -> str:
    return f"{row['difference']:+z.3f} (95% interval {span(row['low'], row['high'], '+z.3f')})"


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
