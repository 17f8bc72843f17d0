"""Times, numbers, names and damage: what every source's tables go through."""

import gzip
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

from fedsim.core.errors import FedsimError
from fedsim.data.cohort.prepare import prepare
from fedsim.data.cohort.unlabelled import prepare_unlabelled
from fedsim.data.reading import integrity
from fedsim.data.reading.frames import as_path
from fedsim.data.reading.header import read_layout

HOURLY = {
    "source": "tables",
    "file": "visits.csv",
    "patient": "id",
    "date": "came",
    "visit": "id",
    "label": "y",
    "features": ["x"],
    "measurements": {"file": "results.csv", "name": "test", "value": "result", "date": "taken"},
    "hours": 24,
}
BERLIN = ZoneInfo("Europe/Berlin")


@pytest.fixture(scope="module")
def stays():
    """Starts in the days when clocks change, and seconds from each to a measurement, some on an edge."""
    random = np.random.default_rng(0)
    starts = [
        datetime(2023, 3, 24, tzinfo=UTC) + timedelta(seconds=int(n)) for n in random.integers(0, 3e5, 60)
    ]
    delays = random.integers(-3, 27, 60) * 3_600 + random.choice([-1, 0, 1, 1_800], 60)
    expected = np.full((60, 24), np.nan)
    for stay, delay in enumerate(delays):
        if 0 <= delay <= 24 * 3_600:
            expected[stay, min(delay // 3_600, 23)] = stay
    taken = [start + timedelta(seconds=int(delay)) for start, delay in zip(starts, delays, strict=True)]
    return starts, taken, expected


def hourly(files, came, taken, suffix="parquet", **settings):
    folder = files(**HOURLY | settings)
    for stale in folder.folder.iterdir():
        stale.unlink()
    ids = list(range(len(came)))
    visits = pa.table({"id": ids, "came": came, "y": [n % 2 for n in ids]})
    results = pa.table({"id": ids, "taken": taken, "test": ["x"] * len(ids), "result": ids})
    for name, rows in (("visits", visits), ("results", results)):
        path = folder.folder / f"{name}.{suffix}"
        if suffix == "parquet":
            pq.write_table(rows, path)
        else:
            getattr(rows.to_pandas(), {"csv": "to_csv", "xlsx": "to_excel"}[suffix])(path, index=False)
    return folder


def steps(folder, **settings):
    return folder.prepare(**settings).samples.series[:, :, 0]


def test_an_instant_is_the_same_however_its_offset_is_written(files, stays):
    starts, taken, expected = stays
    random = np.random.default_rng(1)
    forms = [
        "%Y-%m-%dT%H:%M:%S%z",
        "%Y-%m-%d %H:%M:%S.%f %z",
        "%d.%m.%Y %H:%M:%S UTC%z",
        "%d %b %Y %I:%M:%S %p%z",
    ]

    def written(time):
        local = time.astimezone(timezone(timedelta(minutes=int(random.choice([-570, -300, 0, 345, 600])))))
        return random.choice([local.isoformat().replace("+00:00", "Z"), *map(local.strftime, forms)])

    folder = hourly(files, list(map(written, starts)), list(map(written, taken)), "csv")
    np.testing.assert_array_equal(steps(folder), expected)


@pytest.mark.parametrize(("unit", "zones"), [("s", (None, None)), ("ns", ("Asia/Tokyo", "America/Denver"))])
def test_a_stored_time_is_the_same_in_any_unit_and_zone(files, stays, unit, zones):
    came, taken = (
        pa.array(times, pa.timestamp(unit, zone)) for times, zone in zip(stays, zones, strict=False)
    )
    np.testing.assert_array_equal(steps(hourly(files, came, taken)), stays[2])


def test_local_times_beside_utc_need_their_zone_and_then_cross_a_change_of_clocks(files, stays):
    starts, taken, expected = stays
    folder = hourly(files, [f"{start.astimezone(BERLIN):%Y-%m-%d %H:%M:%S}" for start in starts], taken)
    assert (
        "column came has none. Name the zone of times without one in data.spelling.time_zone"
        in folder.refusal()
    )
    np.testing.assert_array_equal(steps(folder, spelling={"time_zone": "europe/berlin"}), expected)


def test_hours_are_the_same_as_numbers_and_as_durations(files, stays):
    starts, taken, expected = stays
    delays = [late - early for early, late in zip(starts, taken, strict=True)]
    long = {"file": "results.csv", "name": "test", "value": "result", "hour": "taken"}
    for stored, suffix in (("s", "parquet"), ("ns", "parquet"), ("us", "csv")):
        folder = hourly(files, starts, pa.array(delays, pa.duration(stored)), suffix, measurements=long)
        np.testing.assert_array_equal(steps(folder), expected)


def test_a_period_is_of_the_named_zone(table):
    folder = table("id,x,y,d\n1,1,0,2023-01-01T02:00+10:00", date="d", periods={"by": "year"})
    assert folder.prepare().description.periods == ("2022",)
    assert folder.prepare(spelling={"time_zone": "Australia/Brisbane"}).description.periods == ("2023",)


@pytest.mark.parametrize(
    ("taken", "suffix", "message"),
    [
        (["2023-01-10 10:00", "2023-01-11"], "csv", "line 3, column taken: '2023-01-11' has no time of day"),
        ([datetime(2023, 1, day).date() for day in (10, 11)], "parquet", "has no time of day"),
        ([datetime(2023, 1, day) for day in (10, 11)], "parquet", "every time is midnight"),
        ([datetime(2023, 1, 11)] * 2, "xlsx", "row 2, column taken: '2023-01-11' has no time of day"),
        (["2023-01-10 10:00", "2023-01-10 10:00+10"], "csv", "has a UTC offset, and other times have none"),
        (["2023-01-10 10:00", "2023-01-10 10:00 CST"], "csv", "is not a full date"),
    ],
)
def test_hours_are_not_counted_from_times_that_are_in_doubt(files, taken, suffix, message):
    assert message in hourly(files, ["2023-01-10 09:00"] * 2, taken, suffix).refusal()


def test_one_study_has_one_fingerprint_in_every_format_and_on_a_machine_in_any_zone(clinic, tmp_path):
    expected = clinic.prepare().description.fingerprint
    frame = pd.read_csv(clinic.folder / "visits.csv", dtype={"id": str}, parse_dates=["seen"])
    frame.to_excel(tmp_path / "visits.xlsx", index=False, startrow=2, startcol=1)
    frame.assign(seen=frame["seen"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")).to_parquet(
        tmp_path / "z.parquet"
    )
    mixed = frame.astype({"smoker": "category", "weight": "float32", "pulse": object}).set_index("id")
    with as_path(mixed) as path:
        assert clinic.prepare(path=path).description.fingerprint == expected
        paths = [clinic.folder, tmp_path / "visits.xlsx", tmp_path / "z.parquet", path]
        code = """import sys
from fedsim.data.cohort.prepare import prepare
from fedsim.data.sources.own_tables import OwnTables
print(*(prepare(OwnTables.model_validate_json(text)).description.fingerprint for text in sys.argv[1:]))"""
        sources = [clinic.source(path=each).model_dump_json() for each in paths]
        elsewhere = os.environ | {"TZ": "America/Los_Angeles"}
        printed = subprocess.check_output([sys.executable, "-c", code, *sources], env=elsewhere, text=True)
    assert printed.split() == [expected] * 4
    assert not path.exists()


def test_each_column_is_read_by_its_own_marks_or_refused(files):
    """Whatever styles its columns mix, a file never gives a wrong number."""
    random, read = np.random.default_rng(2), 0
    for _ in range(24):
        columns, truth = {}, []
        for name in "ab":
            digits, scale, grouped, comma = (
                random.choice(each) for each in ([0, 1, 3, 3], [9, 3e3, 3e6], [",", ""], 2)
            )
            values = np.round(random.uniform(0.1 * scale, scale, 6) * random.choice([1, 1, -1]), digits)
            cells = [f"{value:{grouped}.{digits}f}" for value in values]
            columns[name] = [cell.translate(str.maketrans(".,", ",.")) if comma else cell for cell in cells]
            truth.append(values)
        folder = files(source="tables", label="y", features=["a", "b"])
        pd.DataFrame(columns).assign(y=0).to_csv(
            folder.folder / "t.csv", sep=random.choice([*",;\t"]), index=False
        )
        try:
            found = folder.prepare().samples.series[:, 0]
        except FedsimError as error:
            assert "may hold a decimal or a thousands mark" in str(error)
        else:
            assert approx(np.array(truth), rel=1e-6) == found.T, columns
            read += 1
    assert read >= 18


@pytest.mark.parametrize(
    "text",
    [
        'id,x,w,y\n1,7.305,"61,5",0',
        'id,x,w,y\n1,"7,305",61.5,0',
        "id;x;w;y\n1;7.305;1;0\n2;7,31;1;0",
        "id;x;w;y\n1;7.305;1;0\n2;7,31;1;0\n3;7.31;1;0",
    ],
)
def test_a_ph_never_becomes_thousands(table, text):
    assert "may hold a decimal or a thousands mark" in table(text, features=["x", "w"]).refusal()


def test_a_stated_mark_settles_a_doubt_and_overrules_no_column(table):
    folder = table('id,x,w,y\n1,7.305,"61,5",0', features=["x", "w"], spelling={"decimal": "point"})
    assert folder.prepare().samples.series.ravel() == approx([7.305, 61.5])


def test_a_long_tables_glucose_does_not_make_thousands_of_its_ph(table):
    rows = "id;test;result;y\n1;x;7.305;0\n1;glucose;120,5;0"
    assert "may hold" in table(rows, measurements={"name": "test", "value": "result"}).refusal()


def test_new_patients_are_read_as_their_file_shows_and_otherwise_as_in_training(table):
    settings = {"features": ["x", "w"], "date": "d", "spelling": {"decimal": "comma", "dates": "day-first"}}
    schema = table("id;x;w;y;d\n1;1,5;2;0;01/02/2020", **settings).prepare().description.features
    for text, day in (
        ("id;x;w;d\n1;1,052;71;01/02/2020", "2020-02-01"),
        ("id,x,w,d\n1,1.052,71,01/02/2020", "2020-02-01"),
        ("id;x;w;d\n1;1.052;71.0;12/25/2020", "2020-12-25"),
    ):
        source = table(text, **settings).source()
        new = prepare_unlabelled(source.model_copy(update={"spelling": source.spelling.remembered()}), schema)
        assert (new.stays["stay"][0], *new.samples.series[0, 0]) == (f"1/{day}", approx(1.052), 71)


def test_codes_that_are_numbers_compare_as_numbers(files):
    features = {"x": {}, "c": {"categories": [1, 2.5]}}
    folder = files(source="tables", patient="id", label="y", features=features, missing=[-999], keep={"k": 3})
    cells = {"id": [1, 2, 3], "x": [-999, 61.5, -999], "c": [1, 2.5, -999], "k": [3] * 3, "y": [1, 0, 1]}
    frame, found = pd.DataFrame(cells).astype(float), []
    for form, decimal in (("%.2f", "."), ("%.4f", ","), ("%g", ".")):
        frame.to_csv(folder.folder / "t.csv", sep=";", index=False, float_format=form, decimal=decimal)
        found.append(folder.prepare())
    exact = {name: pa.array(map(Decimal, map(str, cells[name])), pa.decimal128(9, 3)) for name in cells}
    pq.write_table(pa.table(exact), folder.folder / "t.parquet")
    for cohort in (*found, folder.prepare(file="t.parquet")):
        np.testing.assert_array_equal(cohort.samples.series[:, 0], [[np.nan, 0], [61.5, 1], [np.nan, np.nan]])
        assert (list(cohort.stays["stay"]), list(cohort.stays["label"])) == (["1", "2", "3"], [1, 0, 1])


def test_an_exact_name_wins(table):
    features = {"T": {}, "t": {}, "gene": {"categories": ["Aa", "AA", "01", "1"]}}
    rows = "id,t,T,gene,y\n1,1,2,AA,0\n2,3,4,01,0\n3,3,4,1,0"
    assert table(rows, features=features).prepare().samples.series[:, 0].tolist() == [
        [2, 1, 1],
        [4, 3, 2],
        [4, 3, 3],
    ]
    assert "'aa' is not a category" in table(rows.replace("AA", "aa"), features=features).refusal()
    assert "Name one of Hb, hb exactly" in table("id,Hb,hb,y\n1,1,2,0", features=["HB"]).refusal()


@pytest.mark.parametrize(
    ("wanted", "present", "suggested"),
    [
        ("hospital", "thal", False),
        ("weight", "height", False),
        ("PaO2", "PaCO2", False),
        ("systolic", "diastolic", False),
        ("heart rate", "HeartRate", True),
        ("weight", "wieght", True),
    ],
)
def test_only_a_slip_is_suggested_for_renaming(table, wanted, present, suggested):
    assert ("Rename" in table(f"id,{present},y\n1,1,0", features=[wanted]).refusal()) == suggested


@pytest.mark.parametrize(("mark", "closed_in"), [("\t", 15), (",", 6), (";", 20)])
def test_a_stray_quote_does_not_swallow_rows(table, mark, closed_in, monkeypatch):
    monkeypatch.setattr(integrity, "_BLOCK", 21)
    notes = {5: '"dizzy', closed_in: 'about 5"'}
    rows = [("id", "note", "x", "y"), *((n, notes.get(n, "cough"), 60 + n, n % 2) for n in range(1, 21))]
    text = "".join(mark.join(map(str, row)) + "\n" for row in rows)
    folder = table(text)
    assert "table.csv, line 6: a quote opens here" in folder.refusal()
    with pytest.raises(FedsimError, match="line 6: a quote opens here"):
        list(integrity.whole_rows(read_layout(folder.folder / "table.csv", ["id"])))


def test_notes_over_several_lines_and_a_quote_in_a_title_cost_no_row(table):
    rows = '"Export of May\nid,x,y,note\n1,5,0,"tired\ncough, fever, rash, pain"\n'
    rows += '2,6,1,"said ""no""\n"\n3,7,0,5" cut\n'
    assert table(rows).prepare().samples.series.ravel().tolist() == [5, 6, 7]


def test_an_archive_that_fails_its_checksum_is_named(mimic3):
    for stay in range(1, 400):  # longer than the part that shows the header
        mimic3.stay(stay, pulse=92)
    chart = mimic3.save().folder / "CHARTEVENTS.csv"
    archive = gzip.compress(chart.read_bytes() + chart.read_bytes().partition(b"\n")[2] * 9, compresslevel=0)
    chart.with_suffix(".csv.gz").write_bytes(archive.replace(b",92,92,", b",12,12,", 1))
    chart.unlink()
    assert "CHARTEVENTS.csv.gz is cut short or damaged" in mimic3.refusal()


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_a_damaged_binary_table_is_named(clinic, suffix):
    frame, path = pd.read_csv(clinic.folder / "visits.csv"), clinic.folder / f"other.{suffix}"
    (frame.to_parquet if suffix == "parquet" else frame.to_excel)(path)
    whole = path.read_bytes()
    middle = len(whole) // 3
    for content in (whole[:middle], whole[:middle] + bytes(middle // 2) + whole[middle + middle // 2 :]):
        path.write_bytes(content)
        assert f"other.{suffix}" in clinic.refusal(path=path)


def test_text_in_another_encoding_needs_its_name(table):
    rows, features = "id,Größe,Ort,y\n1,170,Köln,0\n2,zwölf,Köln,0", {"height": {"column": "Größe"}}
    for encoding in ("cp1252", "utf-16"):
        folder = table(rows.encode(encoding), features=features, sites={"by": "Ort"})
        assert "set data.encoding" in folder.refusal()
        assert "table.csv, line 3, column Größe: 'zwölf'" in folder.refusal(encoding=encoding)
        assert folder.prepare(encoding=encoding, missing=["zwölf"]).description.sites == ("Köln",)


def test_a_workbook_with_two_fitting_sheets_needs_one_named(files):
    folder = files(source="tables", label="y", features=["x"], sites={"by": "site"})
    with pd.ExcelWriter(folder.folder / "t.xlsx") as book:
        pd.DataFrame({"note": ["read me"]}).to_excel(book, sheet_name="About")
        for sheet, cells in (("2019", [1.052, "2,5"]), ("2020", [3, 4])):
            pd.DataFrame({"site": ["A", None], "x": cells, "y": [True, False]}).to_excel(
                book, sheet_name=sheet
            )
            book.sheets[sheet].merge_cells("B2:B3")
    assert "the sheets 2019, 2020 all have these columns" in folder.refusal()
    assert folder.prepare(sheet=2019).samples.series.ravel() == approx([1.052, 2.5])


def test_a_workbook_may_hold_its_measurements_on_another_sheet(table, values_of):
    folder = table("", file="t.xlsx", measurements={"name": "test", "value": "result"})
    with pd.ExcelWriter(folder.folder / "t.xlsx") as book:
        pd.DataFrame({"id": [1, 1], "test": "x", "result": [2, 4]}).to_excel(book, sheet_name="Results")
        pd.DataFrame({"id": [1], "y": [0]}).to_excel(book, sheet_name="Visits")
    assert values_of(folder.prepare(), 1, "x") == {0: 3}


def test_a_dataframes_fault_names_its_row_and_no_scratch_file(table):
    frame = pd.DataFrame({"id": [1, 2], "x": [1.5, "high"], "y": 0})
    with pytest.raises(FedsimError, match=r"^DataFrame, row 2, column x: 'high'"), as_path(frame) as path:
        prepare(table("").source(path=path))
    with pytest.raises(FedsimError, match="data is a list"), as_path([frame]):
        pass
