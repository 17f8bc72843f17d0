"""A study that meets Ctrl-C, a power cut or a full disk."""

import errno
import shutil
from pathlib import Path

import pytest

import fedsim
from fedsim.study.record import RunRecord


def interrupt(*_):
    raise KeyboardInterrupt


def test_stopping_the_repeat_of_a_finished_run_leaves_it_finished(study, reference, tmp_path, monkeypatch):
    out = shutil.copytree(reference.folder, tmp_path / "out")
    monkeypatch.setattr("fedsim.simulation.runner.show_cohort", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fedsim.run(study, out=out, jobs=1, quiet=True)
    assert RunRecord.read(out).status == "finished"


@pytest.mark.parametrize("damaged", ["StageResult-0.safetensors", "after-period-0.safetensors"])
def test_a_truncated_checkpoint_is_trained_again(study, tmp_path, monkeypatch, damaged):
    def run(out):
        few = {"training.first_period_rounds": 1, "training.period_rounds": 1, "seeds": [0]}
        few["arms.replay.model"] = "logistic"
        few["arms.replay.memory"] = {"name": "replay", "generator_steps": 2}
        fedsim.run(study, out=out, arms=["replay"], overrides=few, jobs=1, quiet=True)
        return (out / "arms/replay/seed-0/model/model.safetensors").read_bytes()

    replace = Path.replace

    def stop_in_the_second_period(partial, path):
        return interrupt() if path.name == "StageResult-1.safetensors" else replace(partial, path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stop_in_the_second_period)
        run(tmp_path / "stopped")
    path = next(tmp_path.rglob(damaged))
    path.write_bytes(path.read_bytes()[:-1])
    assert run(tmp_path / "stopped") == run(tmp_path / "whole")


def test_a_full_disk_is_named_once_with_its_file(study, tmp_path, monkeypatch, capfd):
    opened = Path.open

    def full_below_arms(path, mode="r", *more, **options):
        if "arms" in path.parts and mode[0] in "wa":
            raise OSError(errno.ENOSPC, "No space left on device")
        return opened(path, mode, *more, **options)

    monkeypatch.setattr(Path, "open", full_below_arms)
    with pytest.raises(fedsim.FedsimError, match=r"arms/trees/\S+: No space left on device\. Check"):
        fedsim.run(study, out=tmp_path, arms=["trees"], overrides={"seeds": [0]}, jobs=1, quiet=True)
    assert capfd.readouterr().err == ""
    assert not list(tmp_path.rglob("*.partial"))
