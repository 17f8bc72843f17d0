"""A study's last phase: pooled scores from masked sums, then each hospital's own finished figures."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress, permutations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from fedsim.core.arrays import Array, Arrays
from fedsim.core.storage import write_file
from fedsim.data.cohort import ALL
from fedsim.deployment.coordinator.score_plan import make_plan
from fedsim.protocol.messages import Action, Form, Query
from fedsim.protocol.scoring import (
    BAND,
    EVERYONE,
    PERIOD,
    QUESTION,
    VALIDATING,
    Cell,
    OwnFigures,
    Plan,
    Question,
    Standing,
    Step,
)
from fedsim.results.estimates import NO_MODEL, OTHER_PATIENTS, SIZE_BANDS, TOO_FEW, WITHIN
from fedsim.results.summed import steps
from fedsim.results.summed.figures import SCORES_FILE, Scored, StoredScores, covariance_axes
from fedsim.server.evaluation import make_up_scores
from fedsim.server.job import Job
from fedsim.server.sites import Reply, Sites
from fedsim.study.record import RunRecord
from fedsim.subgroups import column_of, group_names, kinds

_CURVE_POINTS = 50


def is_scored(out: Path, jobs: Sequence[Job]) -> bool:
    return (out / SCORES_FILE).exists() and set(StoredScores.read(out).arms) == {job.name for job in jobs}


class Scoring:
    """`jobs` have finished, so each hospital holds its own rows for them."""

    def __init__(self, sites: Sites, jobs: Sequence[Job], record: RunRecord) -> None:
        self._sites, self._jobs, self._task, self._periods = sites, jobs, jobs[0].task(0), jobs[0].periods
        self._stages = [Cell(job.name, job.seed, stage) for job in jobs for stage in job.stages]
        self._final = [cell for cell in self._stages if cell.stage == self._periods[-1]]
        self._everyone, plan_file = sorted(jobs[0].nodes), jobs[0].out / "sums" / "scoring-plan.json"
        self._held_out = [site for site in self._everyone if record.scenario.holds_out(jobs[0].name, site)]
        schema = jobs[0].features
        splits = {PERIOD: self._periods} | {
            column_of(kind): group_names(schema, kind) for kind in kinds(schema)
        }
        self._splits = {by: names for by, names in splits.items() if len(names) > 1}
        self._most_groups = sum(map(len, splits.values())) + len(SIZE_BANDS) + 2  # held out, and validating
        # A sum over the same patients but for one hospital's would expose it. So the plan's are awaited.
        plan = Plan.model_validate_json(plan_file.read_bytes()) if plan_file.exists() else None
        self._standings = self._roll_call(
            {*plan.bands, *plan.releasing} if plan else self._everyone, bool(plan)
        )
        if sum(make_up_scores(job, sites, self._standings) for job in jobs):
            self._standings = self._roll_call(self._standings, awaited=True)
        self._plan = plan or self._make_plan()
        write_file(plan_file, self._plan.model_dump_json().encode())

    def scores(self) -> StoredScores:
        cells, counts = self._counted(self._cells())
        known: dict[Cell, Arrays] = {cell: steps.of_cell(counts, index) for index, cell in enumerate(cells)}

        def learn(chosen: list[Cell], arrays: Arrays) -> None:
            for index, cell in enumerate(chosen):
                known[cell] |= steps.of_cell(arrays, index)

        if ranked := [cell for cell in cells if cell.by != BAND]:
            own = {name: array[[cell.by != BAND for cell in cells]] for name, array in counts.items()}
            min_cell = self._plan.min_cell
            learn(ranked, steps.score_cells(lambda *asked: self._total(ranked, *asked), own, min_cell))
        if paired := [cell for cell in cells if cell.by in (BAND, VALIDATING)]:
            learn(paired, self._total(paired, "pairs", {}))
        return StoredScores(
            arms=tuple(dict.fromkeys(job.name for job in self._jobs)),
            plan=self._plan,
            cells=tuple(self._scored(cell, known[cell]) for cell in cells),
            covariances=self._covariances(known).tolist(),
            hospitals=self._own_figures(),
            notes=self._notes({cell[3:] for cell in cells}),
        )

    def _roll_call(self, names: Iterable[str], awaited: bool) -> dict[str, Standing]:
        replies = self._sites.each(
            names, self._query(Action.ROLL_CALL, Question(cells=self._stages)), awaited
        )
        return {reply.site: reply.fields(Standing) for reply in replies}

    def _query(self, action: Action, question: Question, known: Arrays | None = None) -> Query:
        asked = np.frombuffer(question.model_dump_json().encode(), np.uint8)
        return Query(action, self._task, {QUESTION: asked, **(known or {})})

    def _sum(self, question: Question, known: Arrays, row: Arrays, used: int) -> Arrays:
        """The first `used` rows of arrays whose rows are like `row`."""
        assert question.plan is not None
        forms = {name: Form(array.dtype, (question.rows, *array.shape)) for name, array in row.items()}
        query = replace(self._query(Action.POOL, question, known), reply=forms)
        return {
            name: total[:used] for name, total in self._sites.sum(question.plan.bands, query, True).items()
        }

    def _total(self, cells: Sequence[Cell], step: Step, known: Arrays) -> Arrays:
        row = steps.STEPS[step](steps.NO_STAYS, steps.of_cell(known, 0))
        row |= {"patients": np.array(0)} if step == "count" else {}
        rows = len(self._stages) * (1 + len(self._periods)) + len(self._final) * self._most_groups
        return self._sum(Question(cells=cells, rows=rows, plan=self._plan, step=step), known, row, len(cells))

    def _make_plan(self) -> Plan:
        def worth_of(draft: Plan) -> Array:
            question = Question(cells=self._final, rows=self._most_groups, plan=draft, step="worth")
            return self._sum(question, {}, {"worth": np.array(0)}, len(draft.groups))["worth"]

        return make_plan(self._standings, self._held_out, self._periods[-1], self._splits, worth_of)

    def _cells(self) -> list[Cell]:
        """Those for which each of their hospitals has a model."""
        plan, cells, without_model = self._plan, [], defaultdict(set)
        for site, standing in self._standings.items():
            for stage in standing.lacking:
                without_model[stage].add(site)
        for stage in self._stages:
            final, lacking = stage in self._final, without_model[stage]
            groups = []
            if plan.pooled and lacking.isdisjoint(plan.pooled):
                groups = [stage[3:], *(group for group in plan.groups if final or group[0] == PERIOD)]
                groups += [(VALIDATING, stage.group)] if final else []
            if final:
                bands = set(plan.bands.values()) - {plan.bands.get(site) for site in lacking}
                groups += [(BAND, str(band)) for band in sorted(bands)]
            cells += [stage._replace(by=by, group=group) for by, group in groups]
        return cells

    def _counted(self, cells: list[Cell]) -> tuple[list[Cell], Arrays]:
        """Without the cells that turn out to hold few of an outcome. A sum over one event is a lookup."""
        if not cells:
            return [], {}
        counts = self._total(cells, "count", {})
        large = (
            np.minimum(counts["events"], counts["moments"][:, 0] - counts["events"]) >= self._plan.min_cell
        )
        small = {cell.by for cell, enough in zip(cells, large, strict=True) if not enough}
        # The other periods, taken from the total, would give a small one back.
        if PERIOD in small and not self._plan.set_aside[PERIOD]:
            large &= [cell.by != PERIOD for cell in cells]
        return list(compress(cells, large)), {name: array[large] for name, array in counts.items()}

    def _covariances(self, known: dict[Cell, Arrays]) -> Array:
        keys, arms = covariance_axes(known, self._periods)
        if not keys:
            return np.zeros(0)
        blanks = {name: np.zeros_like(array) for each in known.values() for name, array in each.items()}
        arrays = {
            name: np.stack([each.get(name, blank) for each in known.values()])
            for name, blank in blanks.items()
        }
        rows = len(steps.SUMMED_SCORES) * self._most_groups
        question = Question(cells=list(known), rows=rows, plan=self._plan, step="covariance")
        return self._sum(question, arrays, {"covariances": np.zeros((len(arms),) * 2)}, len(keys))[
            "covariances"
        ]

    def _scored(self, cell: Cell, known: Arrays) -> Scored:
        scores = {name: float(known[name]) for name in (*steps.SUMMED_SCORES, "risk") if name in known}
        if "pairs" in known:
            concordant, scores["pairs"] = known["pairs"].tolist()
            scores[WITHIN] = concordant / scores["pairs"] if scores["pairs"] else np.nan
        return Scored(
            cell=cell,
            n=int(known["moments"][0]),
            events=int(known["events"]),
            patients=max(int(known["patients"]), 1),
            scores={name: score for name, score in scores.items() if np.isfinite(score)},
            alerts=known.get("alerts", np.zeros(2)).tolist(),
            curve=_curve_points(steps.Curve(known)) if cell in self._final else (),
        )

    def _own_figures(self) -> dict[str, Any]:
        plan = self._plan
        tables: dict[str, list[dict[str, Any]]] = defaultdict(list)
        query = self._query(Action.OWN_FIGURES, Question(cells=self._final, plan=plan))
        for reply in self._sites.each(plan.releasing, query, awaited=True):
            for name, table in _own_tables(reply):
                tables[name] += json.loads(table.to_json(orient="records", double_precision=15))
        # A hospital with too few events still gets the verdict on those of its size.
        scopes = {job.name: job.arm.scope for job in self._jobs}
        without_model = {
            site: {cell.arm for cell in standing.lacking if cell in self._final}
            for site, standing in self._standings.items()
        }
        tables["comparisons"] += [
            dict.fromkeys(
                ("arm_value", "reference_value", "difference", "low", "high", "sd", "se", "n", "events")
            )
            | {"arm": arm, "reference": reference, "site": site, "metric": "auroc"}
            | {"obstacle": NO_MODEL if {arm, reference} & without_model[site] else TOO_FEW}
            for arm, reference in permutations(scopes, 2)
            if scopes[arm] != "local" == scopes[reference]
            for site, standing in self._standings.items()
            if standing.band and standing.own_scores and not standing.releases
        ]
        for row in tables["comparisons"]:
            row["band"] = self._standings[row["site"]].band
        return {name: tables[name] for name in OwnFigures.model_fields}

    def _notes(self, opened: Collection[tuple[str, str]]) -> list[tuple[str, list[str]]]:
        plan, standings, scored = self._plan, self._standings, (EVERYONE, ALL) in opened
        empty = [site for site, standing in standings.items() if not standing.band]
        counted = (*plan.pooled, *self._held_out, *empty) if scored else empty
        left_out = [site for site in self._everyone if site not in counted]
        why = "were absent, or lack an arm's model" if scored else "together have too few to hide in"
        withholding = [site for site in standings if site not in (*plan.releasing, *empty)]
        return [
            (f"No arm's pooled scores count the test patients of hospitals that {why}", left_out),
            (
                "Scores after some earlier periods are missing, for want of a model at",
                [site for site in plan.pooled if standings[site].lacking],
            ),
            (
                "Own scores stay at home (under min_cell test patients of an outcome, or by policy)",
                withholding,
            ),
            (
                "Gave rounded scores and no counts, or those could be had by subtracting",
                [plan.covering] if plan.covering else [],
            ),
            (
                "Periods with too few test patients to be scored apart, or to count in the scores over time",
                [period for period in self._splits.get(PERIOD, ()) if (PERIOD, period) not in opened],
            ),
            ("Too small to count in the within-site AUROC without being exposed", list(plan.unpaired)),
        ]


def _curve_points(curve: steps.Curve) -> list[tuple[float, float]]:
    ends = np.linspace(0, 1, _CURVE_POINTS + 1)
    risks, rates = (
        np.diff(np.interp(ends, np.r_[0, curve.shares.cumsum()], np.r_[0, (curve.shares * part).cumsum()]))
        for part in (expit(curve.log_odds), curve.rates)
    )
    return list(zip(risks * _CURVE_POINTS, rates * _CURVE_POINTS, strict=True))


def _own_tables(reply: Reply) -> Iterator[tuple[str, pd.DataFrame]]:
    for name, layout in reply.fields(OwnFigures):
        if not layout.numbers:
            continue
        try:
            table = pd.DataFrame(reply.packet.arrays[name], columns=layout.numbers).assign(**layout.labels)
            honest = set(table.get("site", table.get("group", ()))) == {reply.site}
            honest &= set(table.get("obstacle", ())) <= {"", TOO_FEW, NO_MODEL, OTHER_PATIENTS}
        except (KeyError, ValueError):
            honest = False
        if not honest:
            raise reply.refuse("impossible figures")
        yield name, table.astype(dict.fromkeys({"seed", "n", "events"} & set(table), "Int64"))
