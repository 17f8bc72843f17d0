"""Which samples each memory trains on."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from fedsim.clients.records import Records
from fedsim.clients.site import Site
from fedsim.study.registry import MEMORIES
from support import draw_cohort, run_arm


def rows_read(folder, cohort, memory, monkeypatch):
    """By period, the training rows whose values or labels the one site reads for any purpose."""
    read, answer, encoded, now = defaultdict(set), Site.answer, Records.encoded, {}

    def note_period(site, action, task, weights):
        now["period"] = task.period
        return answer(site, action, task, weights)

    def note_rows(records, slot, settings, weights, rows):
        read[now["period"]].update(row for row in rows if cohort.stays["split"][row] == "train")
        return encoded(records, slot, settings, weights, rows)

    monkeypatch.setattr(Site, "answer", note_period)
    monkeypatch.setattr(Records, "encoded", note_rows)
    run_arm(
        folder,
        cohort,
        {"scope": "centralized", "model": "logistic", "arrival": "incremental", "memory": memory},
    )
    return [read[period] for period in cohort.description.periods]


def training_rows(cohort):
    training = cohort.stays[cohort.stays["split"] == "train"]
    return [set(training.index[training["period"] == period]) for period in cohort.description.periods]


@pytest.mark.parametrize("memory", sorted(set(MEMORIES.entries) - {"buffer"}))
def test_each_memory_trains_on_its_own_rows_and_replay_on_no_past_one(memory, tmp_path, monkeypatch):
    cohort = draw_cohort()
    first, second, third = training_rows(cohort)
    expected = {
        "frozen": [first, set(), set()],
        "cumulative": [first, first | second, first | second | third],
    }
    assert rows_read(tmp_path, cohort, memory, monkeypatch) == expected.get(memory, [first, second, third])


def test_a_buffer_holds_its_size_and_a_dropped_record_never_returns(tmp_path, monkeypatch):
    cohort = draw_cohort()
    arrived, read = (
        training_rows(cohort),
        rows_read(tmp_path, cohort, {"name": "buffer", "size": 20}, monkeypatch),
    )
    stored = [rows - new for rows, new in zip(read, arrived, strict=True)]
    assert [len(rows) for rows in stored] == [0, 20, 20]
    assert stored[2] <= read[1] and stored[2] & arrived[0] and stored[2] & arrived[1]


def test_too_few_patients_sit_a_period_out_and_count_as_new_in_the_next(tmp_path, monkeypatch):
    cohort = draw_cohort()
    second = sorted(training_rows(cohort)[1])
    cohort.stays.loc[second, "patient"] = np.resize(list("abcd"), len(second))  # many stays, four patients
    first, second, third = training_rows(cohort)
    assert rows_read(tmp_path, cohort, "replay", monkeypatch) == [first, set(), second | third]


def test_replay_keeps_what_fine_tuning_forgets(tmp_path):
    """The pulse shows the outcome in the first period. In the second it is noise."""

    cohort = draw_cohort(1600, periods=("1", "2"))
    later = (cohort.stays["period"] == "2").to_numpy()
    cohort.stays.loc[later, "label"] = np.random.default_rng(0).permutation(cohort.stays["label"][later])
    scores = {}
    for memory in ("finetune", "replay"):
        arm = {
            "arrival": "incremental",
            "memory": memory,
            "training": {"first_period_rounds": 8, "period_rounds": 12},
        }
        early = pd.read_parquet(run_arm(tmp_path / memory, cohort, arm).predictions).query("period == '1'")
        scores[memory] = roc_auc_score(early["label"], early["risk"])
    assert scores["replay"] > scores["finetune"] + 0.1
