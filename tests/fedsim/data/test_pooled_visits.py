"""What a centralized arm sees of a patient who visits several hospitals."""

import numpy as np
import pandas as pd
import pytest
import yaml

import fedsim
from fedsim.data.cache import prepared
from fedsim.data.cohort import open_cohort, pooled_folder
from fedsim.deployment.kits.shards import split_data


def weights_seen(cohort):
    rows = zip(cohort.stays["stay"], cohort.samples.series[:, :, 0], cohort.samples.lengths, strict=True)
    return {stay: series[:length].tolist() for stay, series, length in rows}


@pytest.mark.parametrize("joins", [{}, {"South": "2019"}])
def test_a_pooled_sample_holds_the_earlier_visits_to_any_site_that_took_part(clinic, joins):
    folder = prepared(clinic.source(max_visits=3, sites={"by": "hospital", "joins": joins}))
    apart, pooled = open_cohort(folder), open_cohort(pooled_folder(folder))
    assert pooled.stays.equals(apart.stays)

    def takes_part(row):
        return row["seen"].year >= int(joins.get(row["hospital"], 0))

    expected = {}
    for visit in filter(takes_part, clinic.rows):
        own = [row for row in clinic.rows if row["id"] == visit["id"] and row["seen"] <= visit["seen"]]
        known = [row for row in own if takes_part(row) or row["hospital"] == visit["hospital"]]
        weights = [row["weight"] for row in sorted(known, key=lambda row: row["seen"])]
        expected[f"{visit['id']}/{visit['seen']}"] = np.float32(weights[-3:]).tolist()
    assert weights_seen(pooled) == expected != weights_seen(apart)


def test_a_shard_does_not_depend_on_another_sites_visits(clinic, tmp_path):
    def shard(name):
        folder, _ = split_data(clinic.source(), tmp_path / name)["East"]
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    before = shard("before")
    clinic.write(
        "visits.csv", [row | {"weight": 1} if row["hospital"] != "East" else row for row in clinic.rows]
    )
    assert shard("after") == before


def test_only_a_pooled_arm_learns_from_a_visit_elsewhere_and_its_saved_model_does_too(tmp_path):
    random = np.random.default_rng(0)
    marker = random.normal(size=400)
    first = pd.DataFrame({"id": range(400), "day": 0, "site": "North", "marker": marker})
    second = first.assign(day=1, site="South", marker=None, ill=(marker > 0).astype(int))
    pd.concat([first.assign(ill=random.integers(2, size=400)), second]).to_csv(tmp_path / "visits.csv")
    data = {"source": "tables", "path": "visits.csv", "patient": "id", "time": "day", "label": "ill"}
    arms = {scope: {"scope": scope, "model": "logistic"} for scope in ("centralized", "federated")}
    scenario = {"data": data | {"sites": {"by": "site"}, "features": ["marker"]}, "arms": arms, "seeds": [0]}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(scenario))
    fedsim.run(tmp_path / "study.yaml", out=tmp_path / "run", jobs=1, quiet=True)
    for arm, informed in (("centralized", True), ("federated", False)):
        job = tmp_path / "run" / "arms" / arm / "seed-0"
        tested = pd.read_parquet(job / "predictions.parquet").query("site == 'South'")
        risks = tested.groupby("label")["risk"].mean()
        assert (risks[1] - risks[0] > 0.2) == informed
        again = fedsim.load_model(job / "model").predict(tmp_path / "visits.csv", tell=print)
        np.testing.assert_allclose(again.set_index("stay")["risk"][tested["stay"]], tested["risk"], atol=1e-6)
