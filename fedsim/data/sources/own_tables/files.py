"""Which files a scenario's tables are, and which hospital each one stands for."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from fedsim.core.errors import FedsimError
from fedsim.core.settings import find_spelling
from fedsim.data.reading.frames import table_name
from fedsim.data.reading.header import WORKBOOKS
from fedsim.data.sources.own_tables.settings import FILE, TableSettings

_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", *WORKBOOKS)


def all_files(source: TableSettings) -> list[Path]:
    visits = visit_files(source)
    others = [path for key, name in _companions(source).items() for path in beside(source, visits, name, key)]
    return list(dict.fromkeys([*visits, *others]))


def _companions(source: TableSettings) -> dict[str, str]:
    """The long tables' names, by their keys in the scenario."""
    named = {f"data.codes.{name}.file": codes.file for name, codes in source.codes.items()}
    named["data.measurements.file"] = source.measurements.file if source.measurements else None
    return {key: name for key, name in named.items() if name}


def visit_files(source: TableSettings) -> list[Path]:
    if source.path is not None and source.path.is_file():
        return [source.path]
    folder, typed = source.folder, [source.file] if isinstance(source.file, str) else source.file or ()
    long_tables = {table_name(Path(name)) for name in _companions(source).values()}

    def without_long_tables(paths: Iterable[Path]) -> list[Path]:
        return [path for path in paths if table_name(path) not in long_tables]

    found = {name: _find(folder, name) or without_long_tables(_matching(folder, name)) for name in typed}
    paths = list(dict.fromkeys(path for matches in found.values() for path in matches))
    per_hospital = find_spelling(source.sites.by, [FILE]) is not None
    at_a_hospital = source.own_site is not None and (per_hospital or len(typed) > 1)
    if (lacking := [name for name in typed if not found[name]]) and not at_a_hospital:
        raise _absent(folder / lacking[0], "data.file")
    if not paths:  # a hospital's own file may have any name
        paths = without_long_tables(_tables(folder))
        if not paths or (len(paths) > 1 and not per_hospital):
            raise FedsimError(
                f"{folder} holds {len(paths)} tables. Name the visits' one in data.file, "
                f"or for a file per hospital set data.sites.by to {FILE}."
            )
    names = site_names(paths)
    return [
        path for path in paths if find_spelling(source.own_site, [names[path]]) and at_a_hospital
    ] or paths


def beside(source: TableSettings, visits: Sequence[Path], name: str, key: str) -> list[Path]:
    """A long table: one for each visits' file that is in a folder of its own, or else one for all."""
    folder = source.path.parent if source.path is not None and source.path.is_file() else source.folder
    own = [path.parent for path in visits]
    apart = len(set(own)) == len(own) and any(_find(each, name) for each in own)
    shared = not apart or (len(own) == 1 and _find(folder, name))
    paths = []
    for place in [folder] if shared else own:
        paths += _find(place, name)
        if not _find(place, name):
            raise _absent(place / name, key)
    return paths


def site_names(paths: Sequence[Path]) -> dict[Path, str]:
    """A file's own name or, where files share that, its folder's."""
    for names in ([table_name(path) for path in paths], [path.parent.name for path in paths]):
        if len(set(names)) == len(names):
            return dict(zip(paths, names, strict=True))
    names = [table_name(path) for path in paths]
    first, second, *_ = (path for path, name in zip(paths, names, strict=True) if names.count(name) > 1)
    raise FedsimError(f"{first} and {second} may be one table twice. Keep one, or give each its own name.")


def _find(folder: Path, name: str) -> list[Path]:
    """The file, or else the only table of that name in another format."""
    path = folder / name
    if path.is_file():
        return [path]
    others = [other for other in _tables(path.parent) if table_name(other) == table_name(path)]
    return others if len(others) == 1 else []


def _matching(folder: Path, pattern: str) -> list[Path]:
    if "*" not in pattern or "**" in pattern or Path(pattern).is_absolute() or ".." in Path(pattern).parts:
        return []
    return sorted(filter(_is_own_file, folder.glob(pattern)))


def _tables(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.glob("*") if path.name.lower().endswith(_SUFFIXES) and _is_own_file(path)
    )


def _is_own_file(path: Path) -> bool:
    """Not what macOS, or Excel while a workbook is open, leaves beside it."""
    return path.is_file() and not path.name.startswith((".", "~$"))


def _absent(path: Path, key: str) -> FedsimError:
    return FedsimError(f"{path} does not exist. Give the folder that holds it, or change {key}.")
