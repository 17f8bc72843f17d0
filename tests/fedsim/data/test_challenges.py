import math

import pytest

from fedsim.data.cohort.unlabelled import prepare_unlabelled


def test_a_2012_record(icus, values_of):
    cohort = icus.prepare()
    assert values_of(cohort, 1, "HR") == {0: 75, 47: 90}
    assert values_of(cohort, 1, "Urine") == {2: 150}
    assert values_of(cohort, 1, "Weight") == values_of(cohort, 1, "pH") == {}
    assert math.isnan(values_of(cohort, 1, "sex"))
    assert cohort.description.sites == ("surgical",)
    reasons = "impossible HR", "impossible pH", "no usable value", "unknown parameter ferritin"
    assert cohort.description.dropped == dict.fromkeys(reasons, 42)
    assert list(cohort.stays["label"]) == [int(stay) % 2 for stay in cohort.stays["stay"]]


def test_the_test_set_is_the_named_one(icus):
    stays = icus.prepare().stays
    assert list(stays["stay"][stays["split"] == "test"]) == ["101", "102"]
    assert set(stays["split"]) == {"train", "validation", "test"}
    assert (icus.prepare(test_set="A").stays["split"] == "test").sum() == 40
    alone = icus.prepare(test_set=None, sets=["a"]).stays
    assert (len(alone), set(alone["split"])) == (40, {"train", "validation", "test"})
    assert "has no set-c" in icus.refusal(test_set="c")


def test_2012_records_as_a_spreadsheet_saves_them(icus):
    expected = icus.prepare().description.fingerprint
    icus.edit(
        "set-a/1.txt", lambda text: "\ufeff" + text.replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    )
    assert icus.prepare().description.fingerprint == expected


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("set-a/2.txt", lambda text: text[:-8], "2.txt, line 15: expected Time,Parameter,Value"),
        ("set-a/2.txt", lambda text: "", "2.txt has no ICUType"),
        ("Outcomes-b.txt", lambda text: text.replace("102,0\n", ""), "lacks record 102"),
        ("Outcomes-b.txt", lambda text: text + "103,0\n", "such as 103.txt"),
        ("Outcomes-b.txt", lambda text: text.replace("102,0", "102,"), "102 has no in-hospital_death"),
        ("Outcomes-b.txt", lambda text: text.replace("102,0", "102,-1"), "It must be 0 or 1"),
        ("Outcomes-b.txt", lambda text: text.replace("102,0", "102,0.5"), "is not a whole number"),
    ],
)
def test_damaged_2012_files_are_named(icus, name, change, message):
    icus.edit(name, change)
    assert message in icus.refusal()


def test_new_2012_records_need_no_outcomes_and_no_sets(icus):
    cohort = icus.prepare()
    new = prepare_unlabelled(icus.source(path=icus.folder / "set-b"), cohort.description.features)
    assert list(new.stays["stay"]) == ["101", "102"]
    assert new.samples.series.tobytes() == cohort.samples.series[-2:].tobytes()


def test_2019_predicts_later_sepsis_from_the_first_rows(sepsis, values_of, column_of):
    cohort = sepsis.prepare()
    assert column_of(cohort, "label") == {"p1": 0, "p2": 1, "p5": 1}
    assert column_of(cohort, "site") == {"p1": "A", "p2": "A", "p5": "B"}
    assert [left for _, left in cohort.description.funnel] == [5, 4, 3]
    assert values_of(cohort, "p5", "HR") == {row: 60.5 + row for row in range(12)}
    assert [values_of(cohort, "p5", name) for name in ("age", "sex", "hospital admission")] == [90, 1, -2.5]


def test_2019_records_as_a_spreadsheet_saves_them(sepsis):
    expected = sepsis.prepare().description.fingerprint
    sepsis.edit(
        "training/training_setA/p2.psv",
        lambda text: (
            text.replace("NaN", "").replace("|", ";").replace(".", ",").upper().replace("\n", "\r\n\r\n")
        ),
    )
    assert sepsis.prepare().description.fingerprint == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], "p2.psv, line 14: 31 cells where the header has 41"),
        (lambda text: text[:-2], "p2.psv, line 14: SepsisLabel is ''"),
        (lambda text: text.replace("61.5", "fast"), "row 2 below the header, column HR: 'fast'"),
    ],
)
def test_damaged_2019_files_are_named(sepsis, change, message):
    sepsis.edit("training/training_setA/p2.psv", change)
    assert message in sepsis.refusal()


def test_new_2019_records_need_no_label_and_no_later_row(sepsis):
    cohort = sepsis.prepare()
    (sepsis.folder / "new").mkdir()
    lines = (sepsis.folder / "training/training_setB/p5.psv").read_text().splitlines()[:13]
    (sepsis.folder / "new/p9.psv").write_text("\n".join(line.rsplit("|", 1)[0] for line in lines))
    new = prepare_unlabelled(sepsis.source(path=sepsis.folder / "new"), cohort.description.features)
    assert list(new.stays["stay"]) == ["p9"]
    assert new.samples.series.tobytes() == cohort.samples.series[-1].tobytes()


def test_sepsis_rows_that_are_not_hour_by_hour_are_refused(sepsis):
    def newest_first(text):
        header, *rows = text.splitlines()
        return "\n".join([header, *reversed(rows)])

    sepsis.edit("training/training_setB/p5.psv", newest_first)
    assert "p5.psv: ICULOS goes from 43 to 42" in sepsis.refusal()
