"""An output folder, as the report's sections read it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from fedsim.core.errors import FedsimError
from fedsim.results.pooled import Pooled, open_pooled
from fedsim.results.tables import Results, read_tables
from fedsim.results.verdicts import federated_against
from fedsim.study.job_folder import JobFolder
from fedsim.study.record import RECORD_FILE, RunRecord

_SMALLEST_GROUP_SHOWN = 5  # even where min_cell is lower: a report gets sent around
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
        return cls(record, read_tables(folder))

    @property
    def periods(self) -> list[str]:
        return list(self.record.cohort.periods)

    @property
    def seeds(self) -> list[int]:
        return list(self.record.scenario.seeds)

    @property
    def smallest_group(self) -> int:
        return max(self.record.scenario.min_cell, _SMALLEST_GROUP_SHOWN)

    def showable(self, table: pd.DataFrame, of_each_outcome: int | None = None) -> pd.DataFrame:
        """The rows whose group is large enough. A score on one death would be about that patient."""
        rarer = table["events"].clip(upper=table["n"] - table["events"])
        return table[
            (table["n"] >= self.smallest_group) & (rarer >= (of_each_outcome or self.smallest_group))
        ]

    @cached_property
    def chosen(self) -> pd.DataFrame:
        """The summary's rows of the arms that stand in verdicts."""
        summary = self.results.summary
        return summary[summary["chosen"].astype(bool)]

    @cached_property
    def drawn(self) -> list[str]:
        return list(self.chosen["arm"])[:_ARMS_DRAWN]

    @cached_property
    def incremental(self) -> list[str]:
        arrivals = self.chosen.set_index("arm")["arrival"]
        return [arm for arm in self.drawn if arrivals[arm] == "incremental" and len(self.periods) > 1]

    @cached_property
    def by_interest(self) -> list[str]:
        """First the arm of the hospitals' verdict, then the other federated ones."""
        federated = self.chosen["arm"][self.chosen["scope"] == "federated"]
        return list(
            dict.fromkeys([*federated_against(self.results, "local")["arm"], *federated, *self.drawn])
        )

    def first_job(self, arm: str) -> JobFolder:
        return JobFolder.of(self.results.folder, arm, self.seeds[0])

    def pooled(self, arm: str) -> Pooled:
        """Of the first seed."""
        return open_pooled(self.results.folder, self.record, arm, self.seeds[0])

    @property
    def first_seed_note(self) -> str:
        return f" Seed {self.seeds[0]} only." if len(self.seeds) > 1 else ""
