import pandas as pd
import pytest

from fedsim.core.errors import FedsimError
from fedsim.core.schema import Feature, Schema
from fedsim.data.cohort import Provenance, open_cohort
from fedsim.deployment.coordinator.agreement import agree, objection
from fedsim.deployment.hospital.site_data import cohort_folder
from fedsim.deployment.kits.policy import Policy
from fedsim.deployment.kits.shards import split_data
from fedsim.protocol.handshake import Introduction, Offer, Proposal
from fedsim.study.scenario import load_scenario


def offer_for(consortium, files=(), data=None, **changes):
    proposal = consortium.proposal()
    changed = {"data": data or proposal.data | changes, "files": files}
    return Offer(site="north", proposal=proposal.model_copy(update=changed))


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
    mimic = {"source": "mimic3", "years_file": str(other)}
    with pytest.raises(FedsimError, match="reads only its own data"):
        cohort_folder(policy, offer_for(consortium, data=mimic))
    with pytest.raises(FedsimError, match="Name your own under 'files'"):
        cohort_folder(policy, offer_for(consortium, ("years_file",), mimic))


def test_a_study_reads_only_the_columns_that_the_policy_lists(consortium):
    columns, offer = list(pd.read_csv(consortium.files("north") / "visits.csv")), offer_for(consortium)
    for data in (consortium.files("north"), consortium.split() / "north"):
        assert cohort_folder(Policy(data=data, columns=[name.upper() for name in columns]), offer)
        for barred in columns:
            with pytest.raises(
                FedsimError, match=f"The study reads {barred}, which 'columns' in policy.yaml"
            ):
                cohort_folder(Policy(data=data, columns=[name for name in columns if name != barred]), offer)
    policy = Policy(data=consortium.files("north"), columns=columns)
    for changes in (
        {"features": {"pulse": {"column": "hiv"}}},
        {"keep": {"hiv": ["yes"]}},
        {"codes": {"dx": {"columns": "hiv", "groups": {"any": "B20"}}}},
        {"periods": {"by": "hiv"}},
    ):
        with pytest.raises(FedsimError, match="The study reads hiv,"):
            cohort_folder(policy, offer_for(consortium, **changes))
    meds = {"source": "meds", "features": {"pulse": {"codes": ["ICD//B20"]}}}
    with pytest.raises(FedsimError, match="The study reads ICD//B20"):
        cohort_folder(policy, offer_for(consortium, data=meds))


def test_a_setting_for_this_site_is_not_silently_dropped(consortium):
    offer = offer_for(consortium, sites={"held_out": ["north"]})
    with pytest.raises(FedsimError, match="has settings for north"):
        cohort_folder(Policy(data=consortium.files("north")), offer)


def introduction(periods, unit="bpm", data="real"):
    return Introduction(
        approved="",
        own_scores=True,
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


def test_a_built_in_sources_columns_are_its_features(tmp_path):
    scenario = load_scenario("mimic3_yearly", None, ["federated-replay"], {"data.synthetic.patients": 60})
    site, (shard, _) = next(iter(split_data(scenario.data, tmp_path / "shards").items()))
    offer = Offer(site=site, proposal=Proposal.of(scenario, "0" * 16))
    *others, last = (feature.name for feature in open_cohort(shard).description.features.features)
    assert cohort_folder(Policy(data=shard, columns=[*others, last]), offer) == shard
    with pytest.raises(FedsimError, match=f"The study reads {last}, which"):
        cohort_folder(Policy(data=shard, columns=others), offer)
