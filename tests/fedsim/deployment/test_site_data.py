import pandas as pd
import pytest

from fedsim.core.errors import FedsimError
from fedsim.core.schema import Feature, Schema
from fedsim.data.cohort import Provenance, open_cohort
from fedsim.deployment.coordinator.agreement import agree, objection
from fedsim.deployment.hospital.participation import Participation
from fedsim.deployment.hospital.site_data import cohort_folder
from fedsim.deployment.kits.policy import Policy
from fedsim.protocol.flower import Message, act_as_server, to_content
from fedsim.protocol.handshake import Closing, Introduction, Offer
from fedsim.protocol.messages import Packet
from fedsim.study.scenario import load_scenario


def offer_for(consortium, site="north", files=(), **changes):
    data = load_scenario(consortium.scenario).data.portable() | changes
    return Offer(study="0" * 16, scenario="study", site=site, min_cell=5, data=data, files=files)


def test_a_shard_holds_its_own_stays_and_no_others(consortium):
    shards = consortium.split()
    for site in consortium.sites:
        shard = open_cohort(shards / site)
        own = pd.read_csv(consortium.files(site) / "visits.csv")
        assert sorted(shard.stays["patient"]) == sorted(own["id"])
        assert len(shard.samples) == len(own)
        assert shard.description.funnel == (("at this site", len(own)),)


@pytest.mark.parametrize("files", ["north", "everyone"])
def test_own_files_give_the_same_samples_as_the_shard(consortium, files):
    read = open_cohort(cohort_folder(Policy(data=consortium.files(files)), offer_for(consortium)))
    assert read.description.fingerprint == open_cohort(consortium.split() / "north").description.fingerprint


def test_a_shard_must_fit_the_kit_and_the_scenario(consortium):
    shards = consortium.split("--set", "data.split.seed=1")
    with pytest.raises(FedsimError, match="shard of south, and the kit is north's"):
        cohort_folder(Policy(data=shards / "south"), offer_for(consortium))
    with pytest.raises(FedsimError, match=r"split with another data\.split"):
        cohort_folder(Policy(data=shards / "north"), offer_for(consortium))
    with pytest.raises(FedsimError, match="shards of several sites"):
        cohort_folder(Policy(data=shards), offer_for(consortium))
    series = shards / "north" / "series.npy"
    series.write_bytes(series.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(FedsimError, match="is damaged"):
        cohort_folder(Policy(data=shards / "north"), offer_for(consortium))


def test_the_coordinator_cannot_name_another_path(consortium):
    policy, other = Policy(data=consortium.files("north")), consortium.files("south")
    for file in ("../south/visits.csv", str(other / "visits.csv")):
        with pytest.raises(FedsimError, match="reads only its own data"):
            cohort_folder(policy, offer_for(consortium, file=file))
    read = open_cohort(cohort_folder(policy, offer_for(consortium, path=str(other))))
    assert set(read.stays["patient"]) == set(pd.read_csv(policy.data / "visits.csv")["id"])
    mimic = offer_for(consortium).model_copy(update={"data": {"source": "mimic3", "years_file": str(other)}})
    with pytest.raises(FedsimError, match="reads only its own data"):
        cohort_folder(policy, mimic)
    with pytest.raises(FedsimError, match="Name your own under 'files'"):
        cohort_folder(policy, mimic.model_copy(update={"files": ("years_file",)}))


def test_a_setting_for_this_site_is_not_silently_dropped(consortium):
    offer = offer_for(consortium, sites={"held_out": ["north"]})
    with pytest.raises(FedsimError, match="has settings for north"):
        cohort_folder(Policy(data=consortium.files("north")), offer)


def test_data_and_min_cell_stay_fixed_once_a_site_has_answered(consortium, tmp_path):
    policy, offer = Policy(data=consortium.files("north"), out=tmp_path / "site"), offer_for(consortium)
    act_as_server(1, 1)
    request = Message(to_content(Packet({"failed_arms": []})), 2, Closing.DISMISS.value)
    assert Participation(policy, "cpu", offer, print).answer(request).has_content()
    with pytest.raises(FedsimError, match="began the study with min_cell 5"):
        Participation(policy.model_copy(update={"min_cell": 9}), "cpu", offer, print)
    table = policy.data / "visits.csv"
    table.write_text(table.read_text().replace(",yes", ",no", 1))
    with pytest.raises(FedsimError, match="began the study with other data"):
        Participation(policy, "cpu", offer, print)


def introduction(periods, unit="bpm", data="real"):
    return Introduction(
        study="0" * 16,
        features=Schema(series=(Feature(name="pulse", unit=unit),), max_length=1),
        periods=periods,
        provenance=Provenance(data=data, sites="real", periods="real", notes={"data": data}),
        min_cell=5,
        device="cpu",
        torch="2",
    )


@pytest.mark.parametrize(
    ("north", "south", "stated", "merged"),
    [
        (("wave 10",), ("wave 2", "wave 11"), (), ("wave 2", "wave 10", "wave 11")),
        (("spring", "autumn"), ("autumn", "advent"), (), ("spring", "autumn", "advent")),
        (("late",), ("soon",), ("soon", "middle", "late"), ("soon", "late")),
    ],
)
def test_the_sites_periods_are_put_in_one_order(north, south, stated, merged):
    assert agree(["n", "s"], {"n": introduction(north), "s": introduction(south)}, stated).periods == merged


def test_the_handshake_compares_the_sites():
    north = introduction(("1", "2"))
    with pytest.raises(FedsimError, match="features at n and s differ in pulse"):
        agree(["n", "s"], {"n": north, "s": introduction(("1",), unit="Hz")}, ())
    with pytest.raises(FedsimError, match="different orders"):
        agree(["n", "s"], {"n": north, "s": introduction(("2", "1"))}, ())
    study = agree(["n", "s"], {"n": north, "s": introduction(("1",), data="simulated")}, ())
    assert (study.provenance.data, study.provenance.sites) == ("simulated", "real")
    assert objection(study, north) is None
    assert "pulse" in objection(study, introduction(("1",), unit="Hz"))
    assert "period 3" in objection(study, introduction(("3",)))
