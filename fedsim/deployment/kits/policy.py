"""What a hospital decides for itself. Nothing that the coordinator sends reaches these settings."""

from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from fedsim.core.errors import FedsimError
from fedsim.core.settings import Settings, plain_spelling
from fedsim.deployment.kits import POLICY_FILE
from fedsim.study.document import Document

POLICY_TEMPLATE = """\
# This hospital's own rules. The coordinator can neither see this file nor change what it says.
# A relative path starts from this folder.
format_version: 1
min_cell: 5   # no sum, mean or count over fewer patients leaves; a study can only raise it
own_scores: true      # whether this hospital's own scores, such as its AUROC, may leave
clear_updates: false  # whether to join arms that see its update unmasked (median, trimmed mean)
device: auto  # auto, cpu or cuda
out: work     # the audit log, the error log, what is kept between rounds, and the final models
# columns: [id, year, died, pulse]   # all that a study may read; by default, any
# data: /path/to/shard-or-own-files   # in place of --data
# files: {years_file: years.csv}      # this hospital's own copy of each file that the scenario names
"""


class Policy(Settings):
    format_version: Literal[1] = 1
    min_cell: int = Field(default=5, ge=1)
    own_scores: bool = True
    clear_updates: bool = False
    columns: tuple[str, ...] | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    out: Path = Path("work")
    data: Path | None = None
    files: dict[str, Path] = Field(default={})

    @field_validator("columns")
    @classmethod
    def _is_not_blank(cls, columns: tuple[str, ...] | None) -> tuple[str, ...]:
        if columns is None:
            raise ValueError("list the columns that may be read, or remove this key to allow any.")
        return columns

    @property
    def data_path(self) -> Path:
        if self.data is None:
            raise FedsimError(
                f"No data is named. Give --data PATH, or set 'data' in the kit's {POLICY_FILE}."
            )
        if not self.data.exists():
            raise FedsimError(f"{self.data} does not exist. Give this site's shard or its own files.")
        return self.data


def read_policy(
    kit: Path, data: str | None = None, device: str | None = None, out: str | None = None
) -> Policy:
    """The other arguments are the command line's, and win over the file."""
    document = Document(kit / POLICY_FILE)
    with document.checking():
        policy = Policy.model_validate(document.content)

    def place(path: str | Path, base: Path = kit) -> Path:
        return (base / Path(path).expanduser()).resolve()

    return policy.model_copy(
        update={
            "device": device or policy.device,
            "out": place(out, Path()) if out else place(policy.out),
            "data": place(data, Path()) if data else place(policy.data) if policy.data else None,
            "files": {plain_spelling(key): place(path) for key, path in policy.files.items()},
        }
    )
