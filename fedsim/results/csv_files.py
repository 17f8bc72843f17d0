"""Tables that are safe to open in a spreadsheet."""

from pathlib import Path

import pandas as pd

from fedsim.core.storage import write_file

_FORMULA = r"('*[=+\-@\t\r])"
_TEXT_COLUMNS = ("arm", "reference", "trained_through", "site", "period", "group", "size")


def write_csv(path: Path, table: pd.DataFrame, *, shared: bool = True) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    write_file(
        path,
        _replaced(table, f"^{_FORMULA}", r"'\1").to_csv(index=False, lineterminator="\n").encode(),
        shared=shared,
    )


def read_csv(path: Path) -> pd.DataFrame:
    """Names come back as they were, even `007`, `NA` or `=1+1`."""
    table = pd.read_csv(
        path,
        dtype=dict.fromkeys(_TEXT_COLUMNS, "str"),
        keep_default_na=False,
        na_values=[""],
    )
    return _replaced(table, f"^'{_FORMULA}", r"\1")


def _replaced(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    texts: pd.DataFrame = table.select_dtypes("str")
    return table.assign(**{name: texts[name].str.replace(pattern, replacement, regex=True) for name in texts})
