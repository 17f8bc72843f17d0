import pytest
import yaml

import fedsim

STUDY = {
    "data": {"source": "mimic3", "synthetic": {"patients": 500}, "periods": {"by": "era"}},
    "training": {"rounds": 4, "first_period_rounds": 12, "period_rounds": 12},
    "seeds": [0],
    "arms": {
        "replay": {"arrival": "incremental", "memory": "replay"},
        "local": {"scope": "local", "model": "logistic"},
        "trees": {"scope": "centralized", "model": {"name": "lightgbm", "trees": 20}},
    },
}


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "study.yaml"
    path.write_text(yaml.safe_dump(STUDY))
    return path


@pytest.fixture(scope="session")
def reference(study):
    """The study, run in this process."""
    return fedsim.run(study, out=study.parent / "out", jobs=1, quiet=True)


@pytest.fixture
def differing_files(reference):
    """The weights, predictions and tables in which an output folder differs from the reference."""

    def compare(folder, pattern="*"):
        patterns = [f"arms/{pattern}/**/*.safetensors", f"arms/{pattern}/**/*.parquet"] + ["*.csv"] * (
            pattern == "*"
        )
        names = [
            path.relative_to(reference.folder) for each in patterns for path in reference.folder.glob(each)
        ]
        assert names
        return [
            name for name in names if (folder / name).read_bytes() != (reference.folder / name).read_bytes()
        ]

    return compare
