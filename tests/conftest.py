import os
from pathlib import Path

import pytest

from fedsim.core.offline import silence_flower, silence_ray

os.environ["OMP_NUM_THREADS"] = "1"  # test files run side by side
silence_flower()
silence_ray(loopback_only=True)


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDSIM_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FLWR_HOME", str(tmp_path_factory.mktemp("flower")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of open data sets."""
    folder = os.environ.get("FEDSIM_TEST_DATA")
    if not folder:
        pytest.skip("set FEDSIM_TEST_DATA to run the tests on real data")
    return Path(folder)
