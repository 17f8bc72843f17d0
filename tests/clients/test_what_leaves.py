"""What leaves a site."""

import ast
from importlib import resources
from pathlib import Path

import pytest

from fedsim.clients.release import Release
from fedsim.protocol.flower import packed_content
from fedsim.protocol.messages import Packet
from fedsim.simulation.grid import LocalGrid
from fedsim.simulation.worker import simulate
from support import assignment_for, draw_cohort, run_arm


@pytest.fixture
def replies(monkeypatch):
    seen, pull = [], LocalGrid.pull_messages

    def spy(grid, message_ids):
        messages = pull(grid, message_ids)
        seen.extend(messages)
        return messages

    monkeypatch.setattr(LocalGrid, "pull_messages", spy)
    return seen


def test_replies_hold_no_id_and_no_generator(tmp_path, replies):
    run_arm(tmp_path, draw_cohort(), {"arrival": "incremental", "memory": "replay"})
    contents = [packed_content(reply.content) for reply in replies]
    assert not any(b"patient-" in content or b"stay-" in content for content in contents)
    sent = {name for content in contents for name in Packet.from_bytes(content).arrays}
    assert sent == {"summand", "pairs", "histogram", "rows"}


def test_every_reply_of_a_job_was_built_by_release(tmp_path, replies, monkeypatch):
    built, build = [], Release._reply
    monkeypatch.setattr(Release, "_reply", lambda *given: built.append(build(*given)) or built[-1])
    run_arm(tmp_path, draw_cohort(), {"arrival": "incremental", "memory": "replay"})
    assert replies and set(map(id, replies)) == set(map(id, built))


def test_no_other_code_at_a_hospital_can_build_a_reply():
    folders = [Path(str(resources.files(f"fedsim.{name}"))) for name in ("clients", "deployment.hospital")]
    building = {
        path.name
        for folder in folders
        for path in folder.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func).split(".")[-1] in ("Message", "to_content", "Error")
    }
    assert building == {"release.py"}


def test_an_exceptions_text_stays_at_the_site(tmp_path, replies, monkeypatch):
    def fail(*_):
        raise ValueError("patient-17 has a rare disease")

    monkeypatch.setattr("fedsim.clients.learners.gradient.Trainer.epoch", fail)
    assignment = assignment_for(tmp_path, draw_cohort(), {})
    failure = simulate(assignment)
    assert "site A" in failure and "patient-17" not in failure
    assert replies[-1].has_error() and not replies[-1].error.reason
