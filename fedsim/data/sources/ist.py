"""The International Stroke Trial: death by six months, from what was known at randomisation."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from fedsim.core.errors import FedsimError
from fedsim.core.schema import Feature, Schema
from fedsim.data.reading.cells import MISSING_SPELLINGS
from fedsim.data.reading.header import read_layout
from fedsim.data.reading.integrity import whole_rows
from fedsim.data.reading.tables import find_tables
from fedsim.data.source import Extract, Grouping, Source

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

TABLE = "IST_corrected"
Predictor = tuple[Feature, dict[str, int]]  # with the category of each code
_Parsed = TypeVar("_Parsed")
_MISSING = frozenset(MISSING_SPELLINGS)


def _coded(name: str, categories: Mapping[str, str]) -> Predictor:
    names = tuple(dict.fromkeys(categories.values()))
    codes = {code: names.index(category) for code, category in categories.items()}
    return Feature(name=name, categories=names), codes


_YES_NO = {"N": "no", "Y": "yes"}
_DEFICITS = (
    *("face deficit", "arm or hand deficit", "leg or foot deficit", "dysphasia", "hemianopia"),
    *("visuospatial disorder", "brainstem or cerebellar signs", "other deficit"),
)
_SYNDROMES = {
    "LACS": "lacunar",
    "PACS": "partial anterior",
    "POCS": "posterior",
    "TACS": "total anterior",
    "OTH": "other",
}
# By column. The file's other clinical columns were filled in after randomisation.
SERIES: dict[str, Predictor] = {
    "RDELAY": (Feature(name="delay to randomisation", unit="hours", possible=(0, 168)), {}),
    "RSBP": (Feature(name="systolic pressure", unit="mmHg", possible=(40, 375)), {}),
    "RCONSC": _coded("consciousness", {"F": "alert", "D": "drowsy", "U": "unconscious"}),
    "RSLEEP": _coded("symptoms on waking", _YES_NO),
    "RATRIAL": _coded("atrial fibrillation", _YES_NO),
    "RCT": _coded("CT before randomisation", _YES_NO),
    "RVISINF": _coded("infarct visible on CT", _YES_NO),
    "RHEP24": _coded("heparin in the last day", _YES_NO),
    "RASP3": _coded("aspirin in the last 3 days", _YES_NO),
    **{f"RDEF{n}": _coded(name, _YES_NO | {"C": "cannot assess"}) for n, name in enumerate(_DEFICITS, 1)},
    "STYPE": _coded("stroke syndrome", _SYNDROMES),
    "RXASP": _coded("aspirin allocated", _YES_NO),
    # The pilot phase wrote the medium dose as H.
    "RXHEP": _coded("heparin allocated", {"N": "none", "L": "low", "M": "medium", "H": "medium"}),
}
STATIC: dict[str, Predictor] = {
    "AGE": (Feature(name="age", unit="years", possible=(0, 120)), {}),
    "SEX": _coded("sex", {"F": "female", "M": "male"}),
}
_PREDICTORS = SERIES | STATIC
_DEAD = {0: None, 1: 1, 2: 0, 3: 0, 4: 0, 9: None}  # by OCCODE
_NO_OUTCOME = "no outcome at six months"
_GROUPINGS = {
    "hospital": Grouping("the trial's hospitals", as_sites="real"),
    "country": Grouping("hospitals grouped by country", as_sites="real"),
    "year": Grouping("years of randomisation", as_periods="real"),
}


class Ist(Source):
    def files(self) -> list[Path]:
        if self.path is not None and self.path.is_file():
            return [self.path]
        return list(find_tables(self.folder, [TABLE], "International Stroke Trial's").values())

    def read(self, database: "DuckDBPyConnection", labelled: bool) -> Extract:
        import pyarrow as pa  # not needed to check a scenario

        values = [f"series_{index}" for index in range(len(SERIES))]
        values += [f"static_{index}" for index in range(len(STATIC))]
        texts = ["stay", "patient", "excluded", *_GROUPINGS]
        types = (
            dict.fromkeys(texts, pa.string()) | dict.fromkeys(values, pa.float64()) | {"label": pa.int32()}
        )
        stays, patients_so_far, dropped = [], Counter[str | None](), Counter[str]()
        for row in _rows(self.files()[0], labelled):
            # The file has no id. This one is the same in a file of one hospital's rows.
            hospital = row.hospital(required=labelled)
            patients_so_far[hospital] += 1
            stay = "-".join(filter(None, [hospital, str(patients_so_far[hospital])]))
            known = [row.predictor(column, None if labelled else dropped) for column in _PREDICTORS]
            stays.append(
                {"stay": stay, "patient": stay, **dict(zip(values, known, strict=True))}
                | (row.outcome_and_groups() | {"hospital": f"hospital-{hospital}"} if labelled else {})
            )
        database.register("trial", pa.Table.from_pylist(stays, pa.schema(types)))
        database.execute("CREATE TABLE stays AS SELECT *, NULL::DOUBLE AS time FROM trial")
        series, static = (tuple(feature for feature, _ in part.values()) for part in (SERIES, STATIC))
        return Extract(
            schema=Schema(series=series, static=static, step="visit", max_length=1),
            events=f"""FROM (
                SELECT stay, unnest(range({len(series)})) AS feature, 0 AS hour,
                    unnest([{", ".join(values[: len(series)])}]) AS value, NULL::VARCHAR AS problem
                FROM stays) WHERE value NOT NULL""",
            exclusions=(_NO_OUTCOME,) if labelled else (),
            groupings=_GROUPINGS if labelled else {},
            origin="real",
            note="the International Stroke Trial",
            hours=None,
            dropped=dropped,
        )


class _Row:
    """A patient's cells by column, without the missing ones."""

    def __init__(self, place: str, cells: dict[str, str]) -> None:
        self.place, self.cells = place, cells

    def hospital(self, required: bool) -> str | None:
        if not required and "HOSPNUM" not in self.cells:
            return None
        return str(self._read("HOSPNUM", _whole, "a hospital's number"))

    def predictor(self, column: str, unknown_categories: Counter[str] | None) -> float | None:
        """An unknown category is counted if there is a counter, and otherwise refused."""
        feature, codes = _PREDICTORS[column]
        if column not in self.cells:
            return None
        if not codes:
            return self._read(column, _number, "a number")
        if unknown_categories is not None and self.cells[column].upper() not in codes:
            unknown_categories[f"unknown category of {feature.name}"] += 1
            return None
        return self._read(column, lambda code: codes[code.upper()], f"one of {', '.join(codes)}")

    def outcome_and_groups(self) -> dict[str, Any]:
        label = None
        if "OCCODE" in self.cells:
            label = self._read("OCCODE", lambda code: _DEAD[_whole(code)], "one of 0, 1, 2, 3, 4, 9")
        return {
            "label": label,
            "excluded": _NO_OUTCOME if label is None else None,
            "country": self.cells.get("COUNTRY"),
            "year": self._read("RDATE", _year, "a month and a year such as sty-91"),
        }

    def _read(self, column: str, parse: Callable[[str], _Parsed], expected: str) -> _Parsed:
        cell = self.cells.get(column, "")
        try:
            return parse(cell)
        except (KeyError, ValueError):
            raise FedsimError(
                f"{self.place}, column {column}: {cell!r:.60} is not {expected}. Correct it."
            ) from None


def _rows(path: Path, labelled: bool) -> Iterator[_Row]:
    """The publisher's file is not UTF-8, so DuckDB refuses it. All that is read from it is ASCII."""
    needed = [*_PREDICTORS, *(["HOSPNUM", "RDATE", "OCCODE"] if labelled else [])]
    layout = read_layout(path, needed)
    layout.require(needed)
    positions = {name: layout.position(name) for name in (*needed, "HOSPNUM", "COUNTRY") if layout.has(name)}
    for place, cells in whole_rows(layout):
        texts = ((name, cells[position].strip()) for name, position in positions.items())
        yield _Row(f"{path}, {place}", {name: text for name, text in texts if text.lower() not in _MISSING})


def _number(text: str) -> float:
    """No number in the trial reaches a thousand, so a comma can only be a decimal mark."""
    return float(text.replace(",", "."))


def _whole(text: str) -> int:
    if not _number(text).is_integer():
        raise ValueError(text)
    return int(_number(text))


def _year(text: str) -> str:
    """The month is Polish. A spreadsheet may have turned the cell into a date."""
    if month_and_year := re.fullmatch(r"\D{3,}[- ./](?:19)?(9\d)", text):
        return f"19{month_and_year[1]}"
    if date := re.search(r"\b199\d\b", text):
        return date[0]
    raise ValueError(text)
