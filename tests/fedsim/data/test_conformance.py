"""What every registered source must do. A new one needs an entry in the `folder` fixture."""

import shutil

import numpy as np
import pytest

from fedsim.data.cohort import STAY_COLUMNS
from fedsim.data.cohort.unlabelled import prepare_unlabelled
from fedsim.study.registry import SOURCES
from tests.fedsim.data.source_files import unit_stay


@pytest.fixture(params=SOURCES.entries)
def folder(request):
    names = {"challenge2012": "icus", "challenge2019": "sepsis", "tables": "clinic"}
    files = request.getfixturevalue(names.get(request.param, request.param))
    if request.param == "eicu":
        return files([unit_stay(stay, uniquepid=stay % 9) for stay in range(1, 20)])
    if request.param in ("mimic3", "mimic4"):
        for stay in range(1, 20):
            files.stay(stay, patient=1 + stay % 9, start=1_000 * stay, pulse=60 + stay)
        return files.save()
    return files


def test_the_cohort_is_well_formed(folder):
    cohort = folder.prepare()
    stays, samples, description = cohort.stays, cohort.samples, cohort.description
    schema, left = description.features, [left for _, left in description.funnel]
    assert list(stays) == STAY_COLUMNS
    assert stays["stay"].is_unique
    assert set(stays["label"]) <= {0, 1}
    assert stays.groupby("patient")["split"].nunique().max() == 1
    assert (set(stays["site"]), set(stays["period"])) == (set(description.sites), set(description.periods))
    assert left == sorted(left, reverse=True)
    assert samples.series.shape == (left[-1], schema.max_length, len(schema.series))
    assert samples.static.shape == (len(stays), len(schema.static))
    assert [array.dtype for array in samples.arrays().values()] == [np.float32] * 3 + [np.int64]
    assert (np.diff(samples.times) >= 0).all()
    assert np.isnan(samples.series[np.arange(schema.max_length) >= samples.lengths[:, None]]).all()
    for feature, values in zip(schema.features, [*samples.series.T, *samples.static.T], strict=True):
        if feature.categories:
            assert set(values[~np.isnan(values)]) <= set(range(len(feature.categories)))


def test_saved_settings_and_the_listed_files_alone_give_the_same_cohort(folder, tmp_path):
    source, present = folder.source(), set(folder.folder.rglob("*"))
    for path in source.files():
        copy = tmp_path / "copy" / path.relative_to(folder.folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    saved = source.model_dump(mode="json") | {"path": tmp_path / "copy"}
    assert folder.prepare(**saved).description == folder.prepare().description
    assert set(folder.folder.rglob("*")) == present


def test_new_patients_are_prepared_as_training_patients_were(folder):
    cohort = folder.prepare()
    new = prepare_unlabelled(folder.source(), cohort.description.features)
    known = new.stays["stay"].isin(cohort.stays["stay"]).to_numpy()
    np.testing.assert_equal(new.samples.take(known).arrays(), cohort.samples.arrays())
