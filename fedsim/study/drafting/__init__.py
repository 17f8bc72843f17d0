"""`fedsim init`: a first scenario for some tables, with a comment on each guess."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedsim.core.errors import FedsimError
from fedsim.core.settings import plain_spelling
from fedsim.core.storage import write_file
from fedsim.data.cache import prepared
from fedsim.data.cohort import Description, open_cohort
from fedsim.data.cohort.prepare import prepare
from fedsim.data.sources.own_tables import OwnTables
from fedsim.study.document import with_value
from fedsim.study.drafting.columns import read_columns
from fedsim.study.drafting.draft import Draft
from fedsim.study.drafting.features import add_features, refine_features
from fedsim.study.drafting.roles import add_label, add_roles
from fedsim.study.scenario import load_scenario

_DRAFTED = ("source", "path", "file", "features", "codes", "measurements")


def write_draft(
    tables: Sequence[Path], label: str, out: Path, overrides: Mapping[str, Any]
) -> tuple[Draft, Description]:
    """Nothing is written unless the draft's cohort can be prepared. `overrides` take the place of guesses."""
    if out.exists():
        raise FedsimError(f"{out} exists. Choose another --out, or remove it.")
    draft = Draft({"source": "tables", **_files(tables), "label": {"column": label}})
    for dotted, value in overrides.items():
        section, key, *below = dotted.split(".") if "." in dotted else (dotted, "")
        keys = ".".join([plain_spelling(key), *below])
        if (
            plain_spelling(section) != "data"
            or plain_spelling(key) in ("", *_DRAFTED)
            or keys in ("label", "label.column")
        ):
            raise FedsimError(
                f"--set {dotted}: init takes keys such as data.encoding. Edit the draft for this."
            )
        try:
            draft.data = with_value(draft.data, keys, value)
        except ValueError as error:
            raise FedsimError(f"--set {dotted}: {error}") from None
    stated = _source(draft.data | {"features": ["\0"]}, overrides)
    columns = read_columns(stated)
    add_label(draft, columns, stated)
    add_roles(draft, columns, stated)
    add_features(draft, columns, stated)
    refine_features(draft, prepare(_source(draft.data | {"max_visits": 1})))
    description = open_cohort(prepared(_source(draft.data))).description
    draft.data["path"] = Path(os.path.relpath(draft.data["path"], out.parent.resolve())).as_posix()
    write_file(out, draft.text(out).encode(), shared=True)
    return draft, description


def _files(tables: Sequence[Path]) -> dict[str, Any]:
    paths = list(dict.fromkeys(table.expanduser().absolute() for table in tables))
    for path in paths:
        if not path.is_file():
            problem = "is a folder" if path.is_dir() else "does not exist"
            raise FedsimError(f"{path} {problem}. Give a table, or one for each hospital.")
    paths = [path.parent.resolve() / path.name for path in paths]
    if len(paths) == 1:
        return {"path": str(paths[0])}
    folder = Path(os.path.commonpath(paths))
    return {"path": str(folder), "file": [path.relative_to(folder).as_posix() for path in paths]}


def _source(data: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> OwnTables:
    source = load_scenario({"data": data, "arms": {"any": {"model": "logistic"}}}, overrides=overrides).data
    assert isinstance(source, OwnTables)
    return source
