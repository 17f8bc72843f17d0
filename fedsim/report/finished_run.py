"""An output folder, as the report's sections read it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from fedsim.core.errors import FedsimError
from fedsim.results.pooled import Pooled, open_pooled
from fedsim.results.tables import Results, read_tables
from fedsim.results.verdicts import Findings, showable, smallest_group
from fedsim.study.job_folder import JobFolder
from fedsim.study.record import RECORD_FILE, RunRecord

_ARMS_DRAWN = 24  # as many as lines have looks


@dataclass(frozen=True)
class FinishedRun:
    record: RunRecord
    results: Results

    @classmethod
    def open(cls, folder: Path) -> "FinishedRun":
        if not (folder / RECORD_FILE).is_file():
            raise FedsimError(f"{folder} has no {RECORD_FILE}. Give the output folder of a run.")
        record = RunRecord.read(folder)
        if record.status == "running":
            raise FedsimError(
                f"The run in {folder} has not ended. Wait for it, or repeat its command to resume."
            )
        return cls(record, read_tables(folder, record))

    @property
    def periods(self) -> list[str]:
        return list(self.record.cohort.periods)

    @property
    def seeds(self) -> list[int]:
        return list(self.record.scenario.seeds)

    @cached_property
    def findings(self) -> Findings:
        return Findings(self.results, self.record)

    @property
    def smallest_group(self) -> int:
        return smallest_group(self.record)

    def showable(self, table: pd.DataFrame) -> pd.DataFrame:
        return showable(table, self.record)

    def countable(self, parts: pd.DataFrame, n: int, events: int) -> pd.DataFrame:
        """The parts of a whole whose counts may stand beside the whole's.

        What is left after subtracting them must be nothing, or large enough to show. Otherwise the smallest
        part is withheld too.
        """
        shown = self.showable(parts)
        rest = pd.DataFrame({"n": [n - shown["n"].sum()], "events": [events - shown["events"].sum()]})
        safe = not rest["n"].item() or len(self.showable(rest))
        return shown if safe else shown.drop(shown.sort_values("n", kind="stable").index[:1])

    @cached_property
    def scored(self) -> pd.DataFrame:
        """The summary's rows of the chosen arms whose scores may be shown."""
        return self.showable(self.results.chosen)

    @cached_property
    def total(self) -> tuple[int, int]:
        """Test stays, and those with the outcome. An arm on fewer shows no counts, which would subtract."""
        fullest = self.scored.sort_values("n").tail(1)
        return int(fullest["n"].sum()), int(fullest["events"].sum())

    @cached_property
    def on_all_patients(self) -> list[str]:
        whole = set(self.scored["arm"][self.scored["n"] == self.total[0]])
        return [arm for arm in self.by_interest if arm in whole]

    @cached_property
    def counted_hospitals(self) -> dict[str, tuple[int, int]]:
        """Stays and events, of the hospitals that take part and whose counts may be shown."""
        groups, arm = self.results.groups, next(iter(self.on_all_patients), "")
        sites = groups[(groups["arm"] == arm) & (groups["by"] == "site") & (groups["metric"] == "auroc")]
        inside = sites.loc[[not self.record.scenario.holds_out(arm, site) for site in sites["group"]]]
        shown = self.countable(inside, *self.total)
        return {
            site: (n, events) for site, n, events in shown[["group", "n", "events"]].itertuples(index=False)
        }

    @cached_property
    def drawn(self) -> list[str]:
        return [arm for arm in self.scored["arm"] if arm in self.by_interest]

    @cached_property
    def incremental(self) -> list[str]:
        arrivals = self.results.chosen.set_index("arm")["arrival"]
        return [arm for arm in self.drawn if arrivals[arm] == "incremental" and len(self.periods) > 1]

    @cached_property
    def by_interest(self) -> list[str]:
        return self.findings.by_interest()[:_ARMS_DRAWN]

    def first_job(self, arm: str) -> JobFolder:
        return JobFolder.of(self.results.folder, arm, self.seeds[0])

    def pooled(self, arm: str) -> Pooled:
        """Of the first seed."""
        return open_pooled(self.results.folder, self.record, arm, self.seeds[0])

    @property
    def first_seed_note(self) -> str:
        return f" Seed {self.seeds[0]} only." if len(self.seeds) > 1 else ""
