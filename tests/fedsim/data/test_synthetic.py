import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fedsim.cli import main
from fedsim.data.cache import prepared
from fedsim.data.cohort import open_cohort
from fedsim.data.cohort.prepare import prepare
from fedsim.data.cohort.unlabelled import prepare_unlabelled
from fedsim.data.inspection.overview import profile


@pytest.fixture(scope="module")
def cohort(bundled):
    return open_cohort(prepared(bundled("mimic3_yearly", None)))


def fitted(cohort):
    """Logistic regression on each feature's mean and last value: its test AUROC."""
    values = profile(cohort)
    inputs = np.hstack([((t - t.mean()) / t.std()).fillna(0) for t in (values.typical, values.last)])
    test, labels = (cohort.stays["split"] == "test").to_numpy(), cohort.stays["label"]
    model = LogisticRegression(C=0.1).fit(inputs[~test], labels[~test])
    return roc_auc_score(labels[test], model.decision_function(inputs[test]))


def test_the_built_in_cohort_is_marked_and_can_be_learned(cohort):
    description = cohort.description
    assert 5_500 < len(cohort.stays) < 6_500
    assert cohort.stays["patient"].duplicated().mean() > 0.1
    assert (len(description.sites), description.periods) == (4, tuple(map(str, range(2001, 2013))))
    assert {description.provenance.data, description.provenance.sites, description.provenance.periods} == {
        "simulated"
    }
    assert 0.80 < fitted(cohort) < 0.90


def test_hospitals_and_years_differ_and_missingness_is_informative(cohort):
    stays, typical = cohort.stays, profile(cohort).typical
    counts = (~np.isnan(cohort.samples.series)).sum(axis=1)
    assert roc_auc_score(stays["label"], counts.sum(axis=1)) > 0.6
    assert np.ptp(typical["age"].groupby(stays["site"]).mean()) > 10
    early, late = stays["period"] < "2004", stays["period"] > "2009"
    glucose = list(typical).index("glucose")
    assert counts[late, glucose].mean() > 1.5 * counts[early, glucose].mean()
    coma = [roc_auc_score(stays["label"][era], -typical["GCS motor"][era].fillna(6)) for era in (early, late)]
    assert coma[1] > coma[0] + 0.03


def test_it_has_what_the_hypertension_task_needs(bundled):
    cohort = open_cohort(prepared(bundled("mimic3_yearly", None, task="hypertension")))
    assert profile(cohort).typical.notna().mean().min() > 0.2
    assert cohort.stays.groupby("patient").size().min() == 2
    assert 0.3 < cohort.stays["label"].mean() < 0.6
    assert 0.65 < fitted(cohort) < 0.9


def test_synth_repeats_its_tables_and_overwrites_nothing(tmp_path, bundled):
    def synth(name, *options):
        result = CliRunner().invoke(
            main, ["data", "synth", str(tmp_path / name), "--patients", "30", *options]
        )
        return result, {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}

    first = synth("first")[1]
    assert first == synth("second")[1] != synth("third", "--seed", "1")[1]
    again, kept = synth("first", "--seed", "1")
    assert (again.exit_code, kept) == (1, first)
    assert "is not an empty folder" in again.output
    assert prepare(bundled("mimic3_yearly", tmp_path / "first")).description.provenance.data == "simulated"


@pytest.mark.parametrize("task", ["mortality", "hypertension"])
def test_new_patients_need_no_outcome(tmp_path, bundled, task):
    CliRunner().invoke(main, ["data", "synth", str(tmp_path / "new"), "--patients", "40"])
    source = bundled("mimic3_yearly", tmp_path / "new", task=task)
    cohort = prepare(source)
    for name, columns in (("PATIENTS", 3), ("ADMISSIONS", 3)):
        path = tmp_path / f"new/{name}.csv"
        path.write_text(
            "\n".join(",".join(line.split(",")[:columns]) for line in path.read_text().splitlines())
        )
    for name in ("DIAGNOSES_ICD", "YEARS"):
        (tmp_path / f"new/{name}.csv").unlink()
    new = prepare_unlabelled(source, cohort.description.features)
    known = new.stays["stay"].isin(cohort.stays["stay"]).to_numpy()
    np.testing.assert_equal(new.samples.take(known).arrays(), cohort.samples.arrays())
