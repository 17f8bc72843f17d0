"""The coordinator can read the total of a sum, and nothing of any site's part."""

import shutil

import numpy as np
import pytest
from scipy.stats import chisquare

from fedsim.clients.app import close_sites
from fedsim.clients.site import Site
from fedsim.protocol import sums
from fedsim.protocol.flower import from_content
from fedsim.protocol.messages import Action, Answer, Form, Query, forms_of
from fedsim.server.sites import BadReply, Sites
from hospitals import Hospitals
from support import assignment_for, draw_cohort, run_arm

SITES, WORDS = ("A", "B", "C", "D"), 4_000
FORMS = {"part": Form(np.int64, (WORDS,))}
PARTS = {site: np.full(WORDS, 10**index) for index, site in enumerate(SITES)}


def is_noise(words):
    return chisquare(np.bincount(words.view(np.uint8), minlength=256)).pvalue > 1e-9


def summands(hospitals, site):
    sent = [reply for name, _, reply in hospitals.exchanges if name == site and reply.has_content()]
    return [
        arrays[sums.SUMMAND]
        for reply in sent
        if sums.SUMMAND in (arrays := from_content(reply.content).arrays)
    ]


@pytest.fixture
def federation(tmp_path, monkeypatch):
    """Hospitals whose parts are known, and as far from noise as can be."""
    monkeypatch.setattr(Site, "answer", lambda site, *_: Answer(arrays={"part": PARTS[site.name]}))
    assignment = assignment_for(tmp_path, draw_cohort(40, sites=SITES), {})

    def found(quorum=None):
        hospitals = Hospitals(assignment, tmp_path / "hospitals", quorum)

        def total(number=0):
            sites = Sites(hospitals.grid, hospitals.job.nodes, hospitals.job.quorum_sums)
            return sites.sum(SITES, Query(Action.TRAIN, hospitals.job.task(0).at(round=number), reply=FORMS))

        return hospitals, total

    yield found
    close_sites()


@pytest.mark.parametrize("seed", range(10))
def test_encoded_parts_add_up_to_the_true_total(seed):
    random = np.random.default_rng(seed)
    parts = [
        {
            "counts": random.integers(-(10**9), 10**9, (2, 3)),
            "weights": random.normal(size=7).astype(np.float32),
            "scalar": np.array(random.normal(), np.float32),
            "statistics": random.random(5) * 10.0 ** np.array([-12, -3, 0, 12, 30]),
        }
        for _ in range(random.integers(1, 300))
    ]
    total = sums.decode(sum(sums.encode(part, len(parts)) for part in parts), forms_of(parts[0]))
    true = {name: np.sum([part[name] for part in parts], axis=0, dtype=np.float64) for name in total}
    np.testing.assert_array_equal(total["counts"], true["counts"])
    np.testing.assert_allclose(total["statistics"], true["statistics"], rtol=1e-11)
    for name in ("weights", "scalar"):
        np.testing.assert_allclose(total[name], true[name], atol=1e-8, rtol=0)


@pytest.mark.parametrize("value", [np.nan, np.inf, 2.0**26])
def test_a_part_that_could_overflow_the_total_is_refused(value):
    with pytest.raises(FloatingPointError):
        sums.encode({"weights": np.array([0, value], np.float32)}, sites=4)


@pytest.mark.parametrize("quorum", [None, 3])
def test_replies_and_their_partial_sums_are_noise_and_no_two_rounds_share_a_mask(federation, quorum):
    hospitals, total = federation(quorum)
    assert (total(0)["part"] == 1111).all() and (total(1)["part"] == 1111).all()
    a, b, c, _ = (summands(hospitals, site) for site in SITES)
    assert not is_noise(sums.encode({"part": PARTS["A"]}, 4))
    assert all(map(is_noise, [a[0], a[0] + b[0], a[0] + b[0] + c[0], a[0] - b[0], a[0] - a[1]]))


def test_a_request_sent_again_after_a_restart_gets_the_same_bytes_even_if_the_answer_changed(
    federation, monkeypatch
):
    hospitals, total = federation()
    total()
    close_sites()
    monkeypatch.setitem(PARTS, "A", np.zeros(WORDS, np.int64))
    assert (total()["part"] == 1111).all()
    np.testing.assert_array_equal(*summands(hospitals, "A"))


def test_a_site_that_no_longer_has_its_reply_repeats_it_or_refuses(federation, monkeypatch, tmp_path):
    hospitals, total = federation()
    total()
    shutil.rmtree(tmp_path / "hospitals/A/sent/latest")
    total()
    np.testing.assert_array_equal(*summands(hospitals, "A"))
    shutil.rmtree(tmp_path / "hospitals/A/sent/latest")
    monkeypatch.setitem(PARTS, "A", np.zeros(WORDS, np.int64))
    with pytest.raises(BadReply, match=r"site A .* twice, differently"):
        total()


def test_a_reply_that_comes_after_the_quorum_went_on_stays_noise(federation):
    hospitals, total = federation(quorum=3)
    hospitals.is_late = lambda site, _: site == "D"
    assert (total()["part"] == 111).all()
    (late,) = summands(hospitals, "D")
    given = {
        site: from_content(reply.content).arrays["keys"]
        for site, request, reply in hospitals.exchanges
        if request.metadata.message_type == Action.UNMASK
    }
    assert set(given) == {"A", "B", "C"}
    # All that the coordinator holds: every mask that D shares with another site.
    shared = sums.pair_masks("D", {site: bytes(keys[1]) for site, keys in given.items()}, WORDS)
    assert is_noise(late - shared)
    everyone = sum(summands(hospitals, site)[0] for site in SITES)
    assert is_noise(everyone - sum(sums.stream(bytes(keys[0]), WORDS) for keys in given.values()))


def test_a_restarted_coordinator_gets_no_second_total_over_other_sites(federation):
    hospitals, total = federation(quorum=3)
    hospitals.is_late = lambda site, _: site == "D"
    total()
    hospitals.is_late = lambda *_: False
    assert (total()["part"] == 111).all()
    shutil.rmtree(hospitals.job.quorum_sums)
    with pytest.raises(BadReply, match="twice, differently"):
        total()


def test_a_site_sends_zeros_in_place_of_a_sum_over_too_few_patients(federation, monkeypatch):
    patients = {"A": 4, "B": 5, "C": 0, "D": 90}
    monkeypatch.setattr(
        Site,
        "answer",
        lambda site, *_: Answer(arrays={"part": PARTS[site.name]}, patients=patients[site.name]),
    )
    assert (federation()[1]()["part"] == 1010).all()


@pytest.mark.parametrize(
    ("arm", "quorum"),
    [
        ({}, None),
        ({"arrival": "incremental", "memory": "replay", "strategy": {"participation": 0.7}}, 2),
    ],
    ids=str,
)
def test_masks_change_no_weight(arm, quorum, tmp_path):
    cohort = draw_cohort(sites=SITES[:3])
    simulated = run_arm(tmp_path / "simulated", cohort, arm)
    deployed = Hospitals(assignment_for(tmp_path / "deployed", cohort, arm), tmp_path / "sites", quorum).run()
    ours, theirs = ((folder.model() / "model.safetensors").read_bytes() for folder in (deployed, simulated))
    assert ours == theirs


def test_a_hospitals_head_stays_at_home_and_its_update_needs_consent(tmp_path):
    cohort = draw_cohort(sites=SITES[:3])
    heads = Hospitals(
        assignment_for(tmp_path / "a", cohort, {"strategy": {"site_heads": True}}), tmp_path / "1"
    )
    assert b"heads/" not in (heads.run().model() / "model.safetensors").read_bytes()
    assert len(list((tmp_path / "1").rglob("head.safetensors"))) == 3
    median = assignment_for(tmp_path / "b", cohort, {"model": "logistic", "strategy": "median"})
    with pytest.raises(BadReply, match="site A"):
        Hospitals(median, tmp_path / "2").run()
    assert Hospitals(median, tmp_path / "3", clear_updates=True).run().model().exists()
