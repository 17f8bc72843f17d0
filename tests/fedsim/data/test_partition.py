import numpy as np
import pandas as pd
import pytest
from pytest import approx

from fedsim.core.errors import FedsimError
from fedsim.data.cohort.partition import splits
from fedsim.data.cohort.periods import named_periods
from fedsim.data.source import Grouping, Periods, Split


def newest(cohort):
    return cohort.samples.series[np.arange(len(cohort.samples)), cohort.samples.lengths - 1]


def test_splits_have_their_shares_and_do_not_depend_on_other_patients():
    stays = pd.DataFrame({"patient": [str(number // 2) for number in range(40_000)]})
    nobody = np.zeros(len(stays), bool)
    drawn = splits(stays, Split(), False, nobody)
    assert [np.mean(drawn == name) for name in ("train", "validation", "test")] == approx(
        [0.7, 0.1, 0.2], abs=0.01
    )
    assert (drawn[::2] == drawn[1::2]).all()
    assert (splits(stays[::-7], Split(), False, nobody[::-7]) == drawn[::-7]).all()
    assert np.mean(splits(stays, Split(seed=1), False, nobody) == drawn) == approx(0.54, abs=0.02)


def test_skew_makes_random_sites_differ_in_size_and_outcome(files):
    folder = files(source="tables", patient="id", label="y", features=["x"])
    folder.write("table.csv", [{"id": n, "x": 1, "y": int(n % 4 == 0)} for n in range(4_000)])
    even, skewed = (
        folder.prepare(sites={"by": "random", "count": 5, "skew": skew}).stays.groupby("site")["label"]
        for skew in (0, 0.5)
    )
    assert even.size().tolist() == approx([800] * 5, rel=0.1)
    assert even.mean().tolist() == approx([0.25] * 5, abs=0.05)
    assert skewed.size().std() > 5 * even.size().std()
    assert skewed.mean().std() > 5 * even.mean().std()


def test_a_held_out_site_and_all_its_patients_are_only_tested_on(clinic):
    before, after = (
        clinic.prepare().stays,
        clinic.prepare(sites={"by": "hospital", "held_out": ["south"]}).stays,
    )
    visitors = before["patient"].isin(before["patient"][before["site"] == "South"])
    assert (visitors & (before["site"] != "South") & (before["split"] == "train")).any()
    assert set(after["split"][visitors]) == {"test"}
    assert after[~visitors].equals(before[~visitors])


def test_sites_join_late_and_leave(clinic):
    everyone = clinic.prepare().stays
    cohort = clinic.prepare(sites={"by": "hospital", "joins": {"East": 2019}, "leaves": {"North": 2018}})
    years = cohort.stays.groupby("site")["period"].agg(["min", "max"]).values.tolist()
    assert years == [["2019", "2020"], ["2017", "2018"], ["2017", "2020"]]
    gone = everyone.query("site == 'East' and period < '2019' or site == 'North' and period > '2018'")
    assert cohort.description.funnel[-1][1] == len(cohort.stays) == len(everyone) - len(gone)
    assert "East joins in 2019" in cohort.description.provenance.notes["sites"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sites": {"by": "hospital", "held_out": ["Sooth"]}}, "unknown site 'Sooth'. Did you mean 'South'?"),
        ({"sites": {"by": "hospital", "held_out": ["East", "North", "South"]}}, "lists every site"),
        ({"sites": {"by": "hospital", "joins": {"East": 2091}}}, "data.sites.joins: unknown period '2091'"),
        ({"periods": {"by": "year", "order": [2017, 2018, 2091, 2020]}}, "data.periods.order lacks 2019"),
        ({"drift": [{"feature": "wieght", "add": 1}]}, "Did you mean 'weight'?"),
    ],
)
def test_a_mistyped_name_is_an_error(clinic, settings, message):
    assert message in clinic.refusal(**settings)


@pytest.mark.parametrize("order", [[], [2017, 2018, 2019, 2020]])
def test_a_hospital_alone_prepares_its_own_part_of_the_study(clinic, order):
    rows = [row for row in clinic.rows if row["hospital"] != "East" or row["seen"].year != 2018]
    settings = {
        "sites": {"by": "hospital", "joins": {"East": 2018}, "leaves": {"North": 2019}},
        "periods": {"by": "year", "order": order},
        "drift": [{"feature": "weight", "add": 5, "since": 2020, "sites": ["East", "North"]}],
        "extra_missingness": 0.2,
        "training_share": 0.7,
    }
    clinic.write("visits.csv", rows)
    study = clinic.prepare(**settings)
    clinic.write("visits.csv", [row for row in rows if row["hospital"] == "East"])
    own, there = clinic.prepare(**settings), (study.stays["site"] == "East").to_numpy()
    assert own.description.features == study.description.features
    assert own.description.periods == ("2019", "2020")
    assert own.stays.equals(study.stays[there].reset_index(drop=True))
    np.testing.assert_equal(own.samples.arrays(), study.samples.take(there).arrays())


@pytest.mark.parametrize(
    ("values", "settings", "expected"),
    [
        (["10", "9", "-1"], {}, ["-1", "9", "10"]),
        (["wave 10", "wave 2"], {}, ["wave 2", "wave 10"]),
        (["2020-Q1", "2019-Q4"], {}, ["2019-Q4", "2020-Q1"]),
        (["2010", "2008", "2011"], {"width": 3, "start": 2008}, ["2008-2010", "2011-2013"]),
        (["LATE", "early"], {"order": ["early", "middle", "late"]}, ["early", "middle", "late"]),
    ],
)
def test_the_order_of_periods(values, settings, expected):
    periods, order = named_periods(pd.Series(values), Periods(**settings), Grouping("", as_periods="real"))
    assert order == expected
    assert set(periods) <= set(order)


@pytest.mark.parametrize("values", [["Jan", "Feb"], ["Q1 2020", "Q2 2019"], ["01-2020", "02-2019"]])
def test_an_order_that_the_names_do_not_show_is_not_guessed(values):
    with pytest.raises(FedsimError, match="do not show their order"):
        named_periods(pd.Series(values), Periods(), Grouping("", as_periods="real"))


def test_a_training_share_keeps_whole_patients_and_every_other_split(clinic):
    whole, half, quarter = (clinic.prepare(training_share=share).stays for share in (1, 0.5, 0.25))
    training = [set(stays["patient"][stays["split"] == "train"]) for stays in (whole, half, quarter)]
    assert training[2] < training[1]
    assert len(training[1]) / len(training[0]) == approx(0.5, abs=0.1)
    kept = (whole["split"] != "train") | whole["patient"].isin(training[1])
    assert half.equals(whole[kept].reset_index(drop=True))


def test_extra_missingness_only_removes_measurements(clinic):
    whole, some, more = (
        clinic.prepare(extra_missingness=share, earlier_diagnoses=True) for share in (0, 0.3, 0.6)
    )
    measured = [~np.isnan(newest(cohort)[:, :-1]) for cohort in (whole, some, more)]
    assert [mask.sum() / measured[0].sum() for mask in measured] == approx([1, 0.7, 0.4], abs=0.04)
    assert not (measured[2] & ~measured[1]).any()
    left = ~np.isnan(some.samples.series)
    assert (some.samples.series[left] == whole.samples.series[left]).all()
    np.testing.assert_array_equal(some.samples.series[..., -1], whole.samples.series[..., -1])
    assert [cohort.description.provenance.data for cohort in (whole, some)] == ["real", "simulated"]


def test_drift_changes_one_feature_where_and_when_it_is_told(clinic):
    drift = {"feature": "Weight", "multiply": 2, "add": 1, "since": 2019, "sites": ["East"]}
    before, after = clinic.prepare(), clinic.prepare(drift=[drift])
    expected = newest(before)
    drifted = before.stays.eval("site == 'East' and period >= '2019'").to_numpy()
    expected[drifted, 0] = expected[drifted, 0] * 2 + 1
    np.testing.assert_array_equal(newest(after), expected)
    provenance = after.description.provenance
    assert (provenance.data, provenance.notes["data"]) == (
        "simulated",
        "visits.csv; simulated drift in weight",
    )
