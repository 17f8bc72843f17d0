"""A hospital's part in a study's last phase. Its score rows stay at home, and sums and figures leave."""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fedsim.clients.disclosure import Secret, worth
from fedsim.clients.shard import Shard
from fedsim.core.arrays import Array, Arrays
from fedsim.data.cohort import ALL
from fedsim.metrics import BINS_PER_LOG_ODDS, UNITS, UNSCORED
from fedsim.protocol.messages import Action, Answer, Task
from fedsim.protocol.scoring import (
    BAND,
    EVERYONE,
    LEAST_BAND,
    QUESTION,
    VALIDATING,
    WITHHOLDING,
    Cell,
    OwnFigures,
    OwnTable,
    Plan,
    Question,
    Standing,
    Step,
)
from fedsim.results.estimates import WITHIN, size_band
from fedsim.results.hospitals import hospital_figures
from fedsim.results.measures import RANKING
from fedsim.results.summed import steps
from fedsim.results.summed.figures import covariance_axes, figures_of
from fedsim.results.summed.steps import NO_STAYS, Stays
from fedsim.study.job_folder import JobFolder

ACTIONS = (Action.ROLL_CALL, Action.POOL, Action.OWN_FIGURES)
_FEW_SITES, _BLUR_EVENTS, _MOST_BLUR = 3, 3, 0.2
_FIGURES = ("value", "low", "high", "sd")


class HomeScores:
    def __init__(
        self, site: str, shard: Shard, home: Path, own_scores: bool, scopes: Mapping[str, str]
    ) -> None:
        self._site, self._home, self._own_scores, self._scopes = site, home, own_scores, scopes
        self._secret, test = Secret(home), shard.split("test")
        self._stays, self._patients = len(test), shard.count_patients(test)
        self._outcomes = [shard.count_patients(test[shard.labels[test] == outcome]) for outcome in (0, 1)]
        self._band = max(size_band(len(test)), LEAST_BAND) if len(test) else None
        self._rows = functools.lru_cache(maxsize=1)(self._read)
        self._selected: dict[tuple[Cell, float], Stays] = {}

    def answer(self, action: Action, task: Task, arrays: Arrays) -> Answer:
        question = Question.model_validate_json(arrays[QUESTION].tobytes())
        cells, plan, known = question.cells, question.plan, {n: a for n, a in arrays.items() if n != QUESTION}
        releases = self._own_scores and min(self._outcomes) >= task.min_cell
        if action is Action.ROLL_CALL:
            self._rows.cache_clear()  # further jobs may have ended
            self._selected.clear()
            lacking = tuple(cell for cell in cells if self._lacks(cell))
            standing = Standing(
                band=self._band,
                releases=releases,
                own_scores=self._own_scores,
                min_cell=task.min_cell,
                lacking=lacking,
            )
            return Answer(standing.model_dump(mode="json"))
        assert plan is not None
        if action is Action.OWN_FIGURES:
            return (
                self._own_figures(cells, task.periods, plan.covering == self._site) if releases else Answer()
            )
        assert question.step is not None
        if question.step == "worth":
            sums = {"worth": self._worth(cells, plan)}
        elif question.step == "covariance":
            sums = {"covariances": self._covariances(cells, plan, known, task.periods)}
        else:
            parts = [
                self._part(question.step, cell, plan, steps.of_cell(known, index), len(task.among))
                for index, cell in enumerate(cells)
            ]
            sums = {name: np.stack([part[name] for part in parts]) for name in parts[0]}
        return Answer(arrays={name: _filled(array, question.rows) for name, array in sums.items()})

    def _read(self, arm: str, seed: int) -> dict[str, pd.DataFrame]:
        """By the period trained through."""
        path = JobFolder.of(self._home, arm, seed).scores
        return (
            {str(stage): rows for stage, rows in pd.read_parquet(path).groupby("trained_through")}
            if path.exists()
            else {}
        )

    def _lacks(self, cell: Cell) -> bool:
        rows = self._rows(cell.arm, cell.seed).get(cell.stage)
        return self._stays > 0 and (rows is None or bool((rows["bin"] == UNSCORED).any()))

    def _stays_in(self, cell: Cell, plan: Plan) -> Stays:
        counts = {
            BAND: str(plan.bands.get(self._site)) == cell.group,
            WITHHOLDING: self._site not in plan.releasing and str(plan.bands.get(self._site)) == cell.group,
        }
        if not counts.get(cell.by, self._site in plan.pooled):
            return NO_STAYS
        key = cell, plan.set_aside.get(cell.by, 0)
        if key not in self._selected:
            self._selected[key] = self._validation(cell) if cell.by == VALIDATING else self._test(*key)
        return self._selected[key]

    def _test(self, cell: Cell, set_aside: float) -> Stays:
        rows = self._rows(cell.arm, cell.seed).get(cell.stage)
        if rows is None or self._lacks(cell):
            return NO_STAYS
        bins, *others = (rows[name].to_numpy(np.int64) for name in ("bin", "positives", "alert", "unit"))
        inside = np.ones(len(rows), bool)
        if cell.by not in (EVERYONE, BAND, WITHHOLDING):
            draws = self._secret.random("set aside", cell.by).random(UNITS)
            inside = (rows[cell.by] == cell.group).to_numpy() & (draws[others[-1]] >= set_aside)
        return Stays(bins[inside] / BINS_PER_LOG_ODDS, *(column[inside] for column in others))

    def _validation(self, cell: Cell) -> Stays:
        path = JobFolder.of(self._home, cell.arm, cell.seed).validation
        if not path.exists():
            return NO_STAYS
        bins, *counts = pd.read_parquet(path).to_numpy().T
        log_odds = np.concatenate([bins.repeat(count) for count in counts]) / BINS_PER_LOG_ODDS
        labels = np.repeat([0, 1], [count.sum() for count in counts])
        return Stays(log_odds, labels, np.zeros_like(labels), np.zeros_like(labels))

    def _worth(self, cells: Sequence[Cell], plan: Plan) -> Array:
        """Of each of the plan's groups, by the models that this hospital has."""
        scored, worths = [cell for cell in cells if not self._lacks(cell)], np.zeros(len(plan.groups))
        for cell in scored:
            for index, (by, group) in enumerate(plan.groups):
                stays = self._stays_in(cell._replace(by=by, group=group), plan)
                worths[index] += worth(stays.log_odds, stays.units) / len(scored)
        return self._secret.rounded(worths, "groups")

    def _part(self, step: Step, cell: Cell, plan: Plan, known: Arrays, sites: int) -> Arrays:
        stays = self._stays_in(cell, plan)
        part = steps.STEPS[step](stays, known)
        if step == "count":
            part["patients"] = np.array(round(len(stays.labels) * self._patients / max(self._stays, 1)))
        if step == "scores":  # the same noise for the same model, or seeds would average it away
            noise = self._secret.random("alerts", *cell[3:], known["scale"].tobytes().hex()).normal(size=2)
            part["alerts"] = part["alerts"] + noise * steps.ALERT_NOISE / np.sqrt(sites)
        if step == "pairs":
            weight = self._pair_weight(cell, stays, plan)
            if weight not in (0, 1):  # or the ratio, as a fraction, would tell the number of pairs
                part["pairs"][0] += self._secret.random("ratio", str(part["pairs"])).uniform(-0.25, 0.25)
            part["pairs"] *= weight
        return part

    def _pair_weight(self, cell: Cell, stays: Stays, plan: Plan) -> float:
        """A hospital's pairs are its events times its other stays, so their exact sum could be factored."""
        rarer = np.bincount(stays.labels, minlength=2).min()
        if cell.by == VALIDATING:
            hidden = len(plan.pooled) <= _FEW_SITES and rarer > 0
        elif self._site in plan.unpaired:
            return 0
        else:
            hidden = (
                self._site not in plan.releasing or self._site == plan.covering
            ) and rarer >= plan.min_cell
        blur = self._secret.random("pairs", cell.by).normal() * min(_BLUR_EVENTS / max(rarer, 1), _MOST_BLUR)
        return math.exp(blur) if hidden else 1

    def _covariances(self, cells: Sequence[Cell], plan: Plan, known: Arrays, periods: Sequence[str]) -> Array:
        """Summed products of the arms' influences, with a patient's stays taken together."""
        (keys, arms), jobs = covariance_axes(cells, periods), figures_of(cells, periods)
        uses = defaultdict(list)
        for (arm, _), figures in jobs.items():
            for key, parts in figures.items():
                seeds = sum(key in others for job, others in jobs.items() if job[0] == arm)
                for weight, cell, score in parts:
                    uses[cell].append((keys.index(key), arms.index(arm), score, weight / seeds))
        by_unit = np.zeros((len(keys), len(arms), UNITS))
        by_pair: dict[int, Array] = {}  # rows lie in the same order in every job
        for index, cell in enumerate(cells):
            stays, own = self._stays_in(cell, plan), steps.of_cell(known, index)
            if cell not in uses or not len(stays.labels):
                continue
            if cell.by == BAND:
                blur = self._pair_weight(cell, stays, plan)
                of_stays, of_pairs = (part * blur for part in steps.pair_influences(stays, own))
                influences, ((figure, arm_index, _, weight),) = {WITHIN: of_stays}, uses[cell]
                by_pair.setdefault(figure, np.zeros((len(arms), len(of_pairs))))[arm_index] += (
                    weight * of_pairs
                )
            else:
                influences = steps.influences(stays, own)
            for figure, arm_index, score, weight in uses[cell]:
                by_unit[figure, arm_index] += np.bincount(stays.units, weight * influences[score], UNITS)
        covariances: Array = by_unit @ by_unit.transpose(0, 2, 1)
        for figure, parts_of_pairs in by_pair.items():
            covariances[figure] += parts_of_pairs @ parts_of_pairs.T
        return covariances

    def _own_figures(self, cells: Sequence[Cell], periods: Sequence[str], covering: bool) -> Answer:
        """On all its test patients. Periods and alerts would cut them into groups that may be small."""
        missed = {cell.arm for cell in cells if cell.stage not in self._rows(cell.arm, cell.seed)}
        arms = list(dict.fromkeys(cell.arm for cell in cells if cell.arm not in missed))
        local = [arm for arm in arms if self._scopes[arm] == "local"]
        figures = hospital_figures(
            lambda arm, seed: pd.concat(self._rows(arm, seed).values()),
            arms,
            list(dict.fromkeys(cell.seed for cell in cells)),
            periods,
            [(arm, reference) for arm in arms if arm not in local for reference in local],
        )
        tables = {}
        for name, table in vars(figures).items():
            if not len(table) or (covering and name == "metrics"):
                continue
            table = table[table["period"] == ALL] if name == "metrics" else table
            if covering:
                table = self._without_counts(table[table["metric"].isin(RANKING)])
            on_alerts = ~table["metric"].isin(steps.SUMMED_SCORES)
            tables[name] = table.assign(
                **{column: table[column].mask(on_alerts) for column in _FIGURES if column in table}
            )
        # Numbers go in arrays, so that the reply's size does not depend on them.
        numbers = {name: table.select_dtypes("number") for name, table in tables.items()}
        labels = {
            name: OwnTable(
                labels=table.drop(columns=list(numbers[name])).to_dict("list"), numbers=tuple(numbers[name])
            )
            for name, table in tables.items()
        }
        arrays = {name: table.to_numpy(np.float64) for name, table in numbers.items()}
        return Answer(OwnFigures(**labels).model_dump(mode="json"), arrays)

    def _without_counts(self, table: pd.DataFrame) -> pd.DataFrame:
        """An exact AUROC is a multiple of one over the number of pairs, and would tell that number."""
        decimals = int(np.clip(np.log10(np.prod(self._outcomes)), 1, 3))
        exact = ("value", "arm_value", "reference_value", "difference", "sd")
        table = table.round(dict.fromkeys(exact, decimals)).assign(n=np.nan, events=np.nan)
        return table.assign(freedom=2 ** np.log2(table["freedom"]).round()) if "freedom" in table else table


def _filled(array: Array, rows: int) -> Array:
    return np.concatenate([array, np.zeros((rows - len(array), *array.shape[1:]), array.dtype)])
