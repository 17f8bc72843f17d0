"""Arms that start alike train their first period once, and end as they would alone."""

import json
from collections import Counter

import pytest
import yaml

import fedsim
from fedsim.clients.site import Site
from fedsim.protocol.messages import Action
from fedsim.study.registry import MEMORIES

ARMS = {memory: {"arrival": "incremental", "memory": memory} for memory in MEMORIES.entries}
OTHERS = {
    "fedavg": ARMS["finetune"] | {"strategy": "fedavg"},
    "local": ARMS["finetune"] | {"scope": "local"},
    "local-buffer": ARMS["buffer"] | {"scope": "local"},
}


@pytest.fixture
def study(tmp_path):
    content = {
        "data": {"source": "mimic3", "synthetic": {"patients": 200}, "periods": {"by": "era"}},
        "training": {"first_period_rounds": 2, "period_rounds": 1},
        "seeds": [0],
        "arms": ARMS | OTHERS,
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(content))
    return tmp_path / "study.yaml"


@pytest.fixture
def first_rounds(monkeypatch):
    """How often each arm and seed trained a site in the first period."""
    counts, answer = Counter(), Site.answer

    def spy(site, action, task, weights):
        if action == Action.TRAIN and task.stage == 0:
            counts[task.arm, task.seed] += 1
        return answer(site, action, task, weights)

    monkeypatch.setattr(Site, "answer", spy)
    return counts


def test_every_memory_ends_as_it_would_alone(study, tmp_path, first_rounds):
    together = fedsim.run(study, out=tmp_path / "together", jobs=1, quiet=True).folder
    assert {arm for arm, _ in first_rounds} == {"replay", "fedavg", "local"}
    assert not (together / "work").exists()
    for arm in [*ARMS, "local-buffer"]:
        alone = fedsim.run(study, out=tmp_path / arm, arms=[arm], jobs=1, quiet=True).folder
        files = [path.relative_to(alone) for path in alone.glob("arms/**/*.*") if path.name != "job.json"]
        assert files and all((together / name).read_bytes() == (alone / name).read_bytes() for name in files)
        logs = [json.loads((out / f"arms/{arm}/seed-0/job.json").read_text()) for out in (together, alone)]
        for part in "bytes_to_sites", "bytes_from_sites":
            assert logs[0]["stages"][0][part] == pytest.approx(logs[1]["stages"][0][part], rel=0.01)


def test_other_seeds_and_other_data_share_nothing(study, tmp_path, first_rounds):
    overrides = {"seeds": [0, 1], "sweep": {"data.sites.count": [2, 3]}, "data.sites.by": "random"}
    fedsim.run(study, out=tmp_path / "out", arms=["finetune"], overrides=overrides, jobs=1, quiet=True)
    assert sorted(first_rounds.values()) == [4, 4, 6, 6]
