import os
import subprocess
import sys

import numpy as np
import pytest

from fedsim.core.errors import FedsimError
from fedsim.data.cache import prepared
from fedsim.data.cohort import open_cohort


def test_a_second_run_opens_the_same_cohort_without_preparing_it(clinic, monkeypatch):
    expected, folder = clinic.prepare(), prepared(clinic.source())
    monkeypatch.setattr("fedsim.data.cohort.prepare.prepare", lambda source: pytest.fail("prepared again"))
    assert prepared(clinic.source()) == folder
    stored = open_cohort(folder)
    assert stored.description == expected.description
    assert stored.stays.equals(expected.stays)
    np.testing.assert_equal(stored.samples.arrays(), expected.samples.arrays())
    assert [path.name for path in clinic.folder.iterdir()] == ["visits.csv"]


def test_other_settings_or_an_edited_file_are_prepared_anew(clinic):
    first, path = prepared(clinic.source()), clinic.folder / "visits.csv"
    assert prepared(clinic.source(split={"seed": 1})) != first
    before = path.stat()
    clinic.edit("visits.csv", lambda text: text.replace(",0\n", ",1\n", 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    events = [open_cohort(folder).stays["label"].sum() for folder in (first, prepared(clinic.source()))]
    assert events[1] == events[0] + 1


@pytest.mark.parametrize("name", ["cohort.json", "stays.parquet", "pooled/series.npy", "contents.json"])
def test_a_truncated_or_missing_file_of_the_cache_is_made_again(clinic, name):
    path = prepared(clinic.source()) / name
    whole = path.read_bytes()
    for damage in (lambda: path.write_bytes(whole[:-9]), path.unlink):
        damage()
        assert len((prepared(clinic.source()) / name).read_bytes()) == len(whole)


def test_truncated_made_up_tables_are_made_again(files):
    source = files(source="mimic3").source(path=None, synthetic={"patients": 5})
    table = source.located().path / "CHARTEVENTS.csv"
    whole = table.read_bytes()
    table.write_bytes(whole[: whole.index(b"\n") + 1])
    assert (source.located().path / table.name).read_bytes() == whole


def test_the_cache_may_not_lie_in_the_data_folder(clinic, monkeypatch):
    monkeypatch.setenv("FEDSIM_CACHE", str(clinic.folder / "cache"))
    with pytest.raises(FedsimError, match="lies in the data folder"):
        prepared(clinic.source())


def test_a_cohort_past_the_limit_is_refused(clinic, monkeypatch):
    monkeypatch.setattr("fedsim.data.cohort.extraction.MAX_VALUES", 1_000)
    assert "over the limit of 1,000 values" in clinic.refusal()


def test_checking_a_sources_settings_loads_no_heavy_library():
    program = """
import sys
from fedsim.study.registry import SOURCES
for name in SOURCES.entries:
    SOURCES.load(name)
print(*sorted({"duckdb", "pandas", "pyarrow", "torch"} & set(sys.modules)))"""
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.strip() == b""
    )
