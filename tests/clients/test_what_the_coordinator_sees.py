"""A deployed study, and the lookups and subtractions of a coordinator that keeps all it is sent."""

from collections import defaultdict

import lookups
import numpy as np
import pytest
import yaml
from deployed_study import DeployedStudy
from scipy.special import logit

from fedsim.protocol.flower import from_content, packed_content
from fedsim.saved_model import open_model
from fedsim.server.sites import Sites
from fedsim.study.scenario import load_scenario
from support import QUICK, draw_cohort


def deploy(folder, cohort):
    """The study with every exchange, and what its coordinator has seen."""
    (folder / "cohort").mkdir(parents=True)
    cohort.save(folder / "cohort")
    content = {"data": {"source": "mimic3"}, "seeds": [0], "training": QUICK, "arms": lookups.ARMS}
    (folder / "study.yaml").write_text(yaml.safe_dump(content))
    study = DeployedStudy(load_scenario(folder / "study.yaml"), folder / "cohort", folder)
    readings, total_of = [], Sites.sum

    def recording(sites, names, query, *rest, **options):
        total = total_of(sites, names, query, *rest, **options)
        if query.task.scope != "local" or query.action == "evaluate.pooled":  # not a hospital's own, at home
            readings.append((query.task.arm, query.action, total))
        return total

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sites, "sum", recording)
        training = study.train().exchanges
        study.score()
    study.exchanges = training + study.exchanges
    for _, request, reply in study.exchanges:
        arm = from_content(request.content).fields["arm"]
        readings.append((arm, request.metadata.message_type, from_content(reply.content).arrays))
    return study, lookups.Seen(readings, study.out)


def cohort_of(count):
    return lookups.with_exposed_patients(draw_cohort(count, sites=("A", "B", "C")))


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    return deploy(tmp_path_factory.mktemp("deployed"), cohort_of(1_500))


def test_no_test_patients_risk_can_be_looked_up(deployed):
    study, seen = deployed
    _, model = open_model(study.out / "arms/federated/seed-0/model")
    test = np.flatnonzero(study.cohort.stays["split"] == "test")
    log_odds = logit(model.risks(study.cohort.samples.take(test)))
    assert lookups.risks_looked_up(seen, log_odds) < 0.02
    at_home = lookups.Seen([], study.home("A") / "arms/federated")
    assert lookups.risks_looked_up(at_home, log_odds) > 0.25  # so the lookup works where the rows are


def test_a_waiting_patient_is_no_difference_between_arms(deployed):
    study, seen = deployed
    asked = [request for _, request, _ in study.exchanges if request.metadata.message_type == "query.scale"]
    assert {from_content(request.content).fields["arm"] for request in asked} == {"federated"}  # and reused
    assert not lookups.waiting_patient_subtracted(seen)
    first, second = (
        open_model(seen.out / f"arms/{arm}/seed-0/model")[1].inputs.static.observed
        for arm in ("federated", "yearly")
    )
    assert first.tolist() == second.tolist()


def test_a_hospitals_trees_stay_at_home(deployed):
    study, seen = deployed
    assert lookups.column_ranges_of_trees(seen) == 0
    assert lookups.column_ranges_of_trees(lookups.Seen([], study.home("A"))) > 0


def test_no_small_count_is_shown_or_left_by_subtracting(deployed):
    _, seen = deployed
    assert list(seen.out.rglob("explanation.json"))
    assert lookups.small_prototype_counts(seen, 5) == []
    assert lookups.deaths_at_a_small_site(seen, "C") >= 5 + 2  # mixed with another hospital's


def test_tripling_the_patients_grows_no_reply(tmp_path):
    def largest_replies(count):
        sizes = defaultdict(int)
        for _, request, reply in deploy(tmp_path / str(count), cohort_of(count))[0].exchanges:
            kind = request.metadata.message_type
            sizes[kind] = max(sizes[kind], len(packed_content(reply.content)))
        return sizes

    few, many = largest_replies(3_000), largest_replies(9_000)
    # Counts and figures that travel as text gain a digit here and there.
    assert len(few) > 12 and [kind for kind in few if many[kind] > 1.03 * few[kind] + 16] == []
