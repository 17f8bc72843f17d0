"""What a hospital is shown, what it approves, and what it then holds the coordinator to."""

import io
import shutil

import numpy as np
import pytest

from fedsim.core.errors import FedsimError
from fedsim.deployment.coordinator.host import hosting
from fedsim.deployment.coordinator.members import Members
from fedsim.deployment.hospital.approval import read_choice, require_approval
from fedsim.deployment.hospital.client import give_key
from fedsim.deployment.hospital.participation import Participation
from fedsim.deployment.hospital.study_folder import StudyFolder
from fedsim.deployment.kits.policy import Policy
from fedsim.deployment.transport.connection import Connection, NotJoined
from fedsim.protocol.flower import Message, act_as_server, to_content
from fedsim.protocol.handshake import Closing, Offer, Proposal
from fedsim.protocol.messages import Action, Fault, Packet
from fedsim.study.arm import Deployment
from fedsim.study.scenario import bundled_scenarios, load_scenario

ARM = "scaffold"


@pytest.fixture
def north(shared_consortium, tmp_path):
    """Makes north's part in a study whose other hospitals have given their keys."""

    def make(others=("south", "west"), policy=None, **overrides):
        proposal = shared_consortium.proposal(ARM, **overrides)
        keys = {
            site: StudyFolder(tmp_path / site, proposal.study).public_key.key for site in ("north", *others)
        }
        offer = Offer(site="north", proposal=proposal.model_copy(update={"keys": keys}))
        own = {"data": shared_consortium.files("north"), "out": tmp_path / "north"}
        return Participation(Policy(**own | (policy or {})), "cpu", offer, print)

    return make


def shown(study, choice="any"):
    told = []
    require_approval(study, choice and read_choice(choice), told.append)
    return " ".join(" ".join(told).split())


def ask(study, action=Action.DESCRIBE, arrays=None, **changes):
    act_as_server(1, 1)
    task = study.proposal.arms[ARM].model_dump(mode="json")
    task |= {"arm": ARM, "seed": 0, "min_cell": 5, "periods": ["2018", "2019", "2020", "2021"]}
    return study.answer(Message(to_content(Packet(task | changes, arrays or {})), 2, action.value))


def test_the_account_names_the_columns_the_arms_and_the_others(north):
    study = north()
    text = shown(study)
    for words in (
        "the columns id, died, hospital, year, pulse, lactate",
        "scaffold: the model prism, by all together (scaffold), on all periods at once",
        "own scores, such as its AUROC",
        "south, west",
        f"Fingerprint: {study.proposal.fingerprint}",
    ):
        assert words in text
    assert "work out" not in text
    assert "WITHOUT a mask" not in text


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"others": ()}, "no mask hides this hospital's part"),
        ({"others": ("south",)}, "With two hospitals, each can work out the other's part"),
        ({"deployment.quorum": 2}, "2 of the 3 answer. Each of those two can then work out"),
        ({"deployment.quorum": 1}, "this hospital's part alone"),
        ({f"arms.{ARM}.strategy.participation": 0.5}, "only 2 hospitals train in a round. Each can work out"),
        ({"policy": {"own_scores": False}}, "no score of this hospital alone"),
    ],
)
def test_the_account_follows_the_study_and_the_policy(north, changes, warning):
    assert warning in shown(north(**changes))


@pytest.mark.parametrize("strategy", ["median", "trimmed-mean"])
def test_an_update_in_the_clear_needs_the_policys_consent(north, strategy):
    robust = {f"arms.{ARM}.strategy": strategy}
    with pytest.raises(FedsimError, match="set 'clear_updates: true'"):
        north(**robust)
    assert "for scaffold, this hospital's own weights WITHOUT a mask" in shown(
        north(policy={"clear_updates": True}, **robust)
    )


def test_an_approval_is_remembered_for_that_scenario_and_those_keys_alone(north, tmp_path):
    first = north().proposal.fingerprint
    with pytest.raises(FedsimError, match=f"needs this hospital's approval.* --approve {first}"):
        shown(north(), None)
    shown(north(), first.upper().replace("-", " "))
    assert "has approved" in shown(north(**{"deployment.wait_minutes": 1}), None)

    changes = {
        "seeds": [1],
        "min_cell": 6,
        "deployment.quorum": 2,
        "data.split.seed": 1,
        "training.rounds": 4,
    }
    changed = [north(**{key: value}) for key, value in changes.items()] + [north(others=("south",))]
    shutil.rmtree(tmp_path / "west")  # which gives it a new key
    for study in (*changed, north()):
        with pytest.raises(FedsimError, match="needs this hospital's approval"):
            shown(study, None)
        with pytest.raises(FedsimError, match="--approve names another"):
            shown(study, first)
    with pytest.raises(FedsimError, match="give the whole fingerprint"):
        read_choice(first[:9])


def test_a_terminal_asks_and_enter_alone_means_no(north, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stdin", Terminal("\nno\nyes\n"))
    for _ in range(2):
        with pytest.raises(FedsimError, match="is not approved"):
            shown(north(), None)
    assert "Fingerprint" in shown(north(), None)
    assert "has approved" in shown(north(), None)


def test_a_fingerprint_survives_the_way_to_a_hospital():
    for name in bundled_scenarios():
        proposal = Proposal.of(load_scenario(name), "0" * 16)
        assert Proposal.model_validate_json(proposal.model_dump_json()).fingerprint == proposal.fingerprint


def test_only_requests_of_the_approved_study_are_answered(north):
    study = north(policy={"clear_updates": True})
    assert ask(study).has_content()
    arm = study.proposal.arms[ARM].model_dump(mode="json")
    others = [
        ask(study, arm="other"),
        ask(study, seed=1),
        ask(study, min_cell=6),
        ask(study, stage=1),
        ask(study, scope="local"),
        ask(study, model=arm["model"] | {"batch_size": 3}),
        ask(study, strategy={"name": "median"}),
        ask(study, training=arm["training"] | {"local_epochs": 2}),
        ask(study, periods=["2019", "2020"]),
        ask(study, periods=["2021", "2020", "2019"]),
        ask(study, Action.TRAIN, round=3),
        ask(study, Action.UPDATE),
        ask(study, among=["north", "invented"]),
        ask(study, quorum=True),
        study.answer(
            Message(to_content(Packet({"arm": "other", "seed": 0, "card": {}})), 2, Closing.DELIVER.value)
        ),
    ]
    assert [reply.has_error() and reply.error.code for reply in others] == [Fault.NOT_APPROVED] * len(others)


@pytest.mark.parametrize(
    ("quorum", "present", "covered"),
    [(None, [1, 1, 0], False), (3, [1, 1, 0], False), (2, [1, 0, 0], False), (2, [1, 1, 0], True)],
)
def test_masks_come_off_only_for_the_approved_quorum(north, quorum, present, covered):
    study = north(**{"deployment.quorum": quorum})
    arrays = {"request": np.zeros(32, np.uint8), "present": np.array(present, bool)}
    reply = ask(study, Action.UNMASK, arrays, among=list(study.roster), quorum=quorum is not None)
    assert (reply.error.code != Fault.NOT_APPROVED) == covered  # no such sum was sent, so it fails either way


def test_data_min_cell_and_the_keys_stay_fixed_once_a_site_has_answered(north, shared_consortium, tmp_path):
    study = north()
    shown(study)
    ask(study)
    study.kept.count_reply()
    with pytest.raises(FedsimError, match="began the study with min_cell 5"):
        north(policy={"min_cell": 9})
    other_units = shutil.copytree(shared_consortium.files("north"), tmp_path / "data")
    (other_units / "visits.csv").write_text(
        (other_units / "visits.csv").read_text().replace(",1.0,", ",88.0,")
    )
    with pytest.raises(FedsimError, match="began the study with other data"):
        north(policy={"data": other_units})
    with pytest.raises(FedsimError, match="not those that this site has answered with"):
        north(others=("south",))
    assert north(**{"deployment.quorum": 2}).roster == study.roster
    for name in ("terms.json", "masking.key"):
        (study.folder / name).unlink()
        with pytest.raises(FedsimError, match=f"has lost its {name}"):
            north()


def test_a_handshake_from_the_first_key_to_a_site_that_returns_with_an_old_copy(consortium, tmp_path):
    kit, told = consortium.server_kit(), []

    def options(site, out):
        return "--kit", consortium.kits / site, "--data", consortium.files(site), "--out", tmp_path / out

    def join(site, out):
        connection, policy = (
            Connection(consortium.kit(site)),
            Policy(data=consortium.files(site), out=tmp_path / out),
        )
        give_key(connection, policy.out, connection.offer())
        study = Participation(policy, "cpu", connection.offer(), print)
        connection.join(study.introduction.model_dump_json().encode())
        return connection

    def members(study, **state):
        proposal = consortium.proposal(ARM).model_copy(update={"study": study})
        return Members(proposal, consortium.sites, consortium.out, **state)

    with hosting(kit, kit.address, members("1" * 16), Deployment(), told.append) as host:
        assert "has run at south" in consortium.command("doctor", *options("north", "north")).output
        refusal = consortium.refusal("client", *options("south", "south"))
        first = host.reception.members.proposal.fingerprint
        assert refusal.endswith(f"--approve {first}")
        for site in consortium.sites:  # each has sent its key, and nothing else
            assert (tmp_path / site / "audit.jsonl").read_text().count("\n") == 1
        assert members("2" * 16).proposal.fingerprint == first  # as after a restart

        north, south = join("north", "north"), join("south", "south")
        moved = join("south", "elsewhere")
        assert "south has given a new key, so the fingerprint changes." in told
        with pytest.raises(FedsimError, match="another client has joined"):
            south.heartbeat()
        with pytest.raises(NotJoined):
            north.heartbeat()
        assert "names another" in consortium.refusal("client", *options("north", "north"), "--approve", first)
        join("north", "north")
        assert set(host.gather_approvals()) == {"north", "south"}

        act_as_server(1, 1)
        moved.replies = 1
        reply = Message(to_content(Packet()), reply_to=Message(to_content(Packet()), moved.node, "query"))
        moved.reply(reply)
        assert "is an older copy" in consortium.refusal(
            "client", *options("south", "elsewhere"), "--approve", "any"
        )
        moved.heartbeat()

    resumed = members("2" * 16, begun=True)
    assert resumed.objection_to_replies("south", 0)
    assert resumed.objection_to_key("south", StudyFolder(tmp_path / "south", "1" * 16).public_key.key)
