"""Whose row this is: its patient, its visit and its site."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedsim.core.errors import FedsimError
from fedsim.core.settings import find_spelling
from fedsim.data.reading.cells import CellType, as_code, listed
from fedsim.data.reading.groupings import CALENDAR
from fedsim.data.reading.header import Layout
from fedsim.data.reading.tables import first_row
from fedsim.data.source import RANDOM
from fedsim.data.sources.own_tables.files import site_names
from fedsim.data.sources.own_tables.settings import FILE, ROW, TableSettings

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Aliases = dict[str, tuple[str, CellType]]  # a column's name and type, by our own name for it


class Identity:
    def __init__(self, source: TableSettings, layouts: Sequence[Layout], labelled: bool) -> None:
        self.source, by = source, source.sites.by

        def is_column(name: str) -> bool:
            return any(layout.has(name) for layout in layouts)

        self.site_of = site_names([layout.path for layout in layouts])
        several = len(layouts) > 1
        if source.own_site is not None and not several:
            self.site_of = dict.fromkeys(self.site_of, source.own_site)
        unnamed = by is not None and not is_column(by) and not find_spelling(by, [RANDOM])
        asked = find_spelling(by, [FILE]) is not None
        self.sites_are_files = (by is None and several) or (
            unnamed and (several or (labelled and asked) or source.own_site is not None)
        )
        # Unless hospitals share their ids, patient 1 of one is not patient 1 of another.
        own_ids = self.sites_are_files and (
            not source.patient or ((asked or several) and not source.shared_ids)
        )
        self.numbered = source.patient is None or bool(
            source.visit and find_spelling(source.visit, [ROW]) and not is_column(source.visit)
        )
        self.patients_by_file = own_ids or (several and source.patient is None)
        self.visits_by_file = own_ids or (several and (self.numbered or self.sites_are_files))

        # The names to group by: columns, or parts of the date. New patients need neither.
        names = [name for name in source.named_groupings if not (self.sites_are_files and name == by)]
        self.calendar = {
            name: part
            for name in names
            if source.date and not is_column(name) and (part := find_spelling(name, CALENDAR))
        }
        self.groups = {
            name: f"group_{index}"
            for index, name in enumerate(dict.fromkeys(names))
            if not find_spelling(name, [RANDOM]) and (labelled or is_column(name))
        }
        self.key = self._key()

    @property
    def clock(self) -> Aliases:
        source = self.source
        if source.date:
            counted_from = source.hours and source.measurements and source.measurements.date
            return {"date": (source.date, "moment" if counted_from else "time")}
        return {"time": (source.time, "hours")} if source.time else {}

    @property
    def patient_column(self) -> Aliases:
        return {"patient": (self.source.patient, "text")} if self.source.patient else {}

    def _key(self) -> Aliases:
        """The columns that tell visits apart; none where the rows' numbers do."""
        source, period = self.source, self.source.periods.by
        if self.numbered:
            return {}
        if source.visit:
            return {"visit": (source.visit, "text")}
        if self.clock:
            return self.patient_column | self.clock
        if period in self.groups and source.max_visits > 1:
            return self.patient_column | {self.groups[period]: (period, "text")}
        return self.patient_column

    def site(self, paths: Sequence[Path] = ()) -> str:
        """SQL for the site of a row's file. `paths` are long tables, one beside each visits' file."""
        return f"({listed(self.site_of.values())})[list_position({listed(paths or self.site_of)}, file)]"

    def stay(self, paths: Sequence[Path] = ()) -> str:
        """SQL for a row's visit; NULL if a part of its key is."""
        date = (
            f"replace(strftime({self.source.spelling.local('date')}, '%Y-%m-%d %H:%M:%S'), ' 00:00:00', '')"
        )
        parts = [date if alias == "date" else as_code(f"{alias}::VARCHAR") for alias in self.key or ["row"]]
        return " || '/' || ".join([self.site(paths), *parts] if self.visits_by_file else parts)

    def patient(self) -> dict[str, str]:
        """SQL for the columns of `stays` that name the patient."""
        if self.source.patient is None:
            return {"patient": "stay"}
        person = as_code("visits.patient")
        if not self.patients_by_file:
            return {"patient": person}
        # Should one id at two hospitals be one person after all, she is still in one split.
        return {"patient": f"{self.site()} || '/' || {person}", "person": person}


def require_whole_ids(database: "DuckDBPyConnection", ids: str, place: object) -> None:
    """Refuses ids that a spreadsheet has rounded, or has stripped of their zeros in some rows."""
    distinct = f"(SELECT DISTINCT {as_code('id')} AS id FROM ({ids}) AS ids(id))"
    if rounded := first_row(
        database, rf"FROM {distinct} WHERE regexp_matches(id, '(^|/)\d[.,]\d+[eE]\+\d+(/|$)')"
    ):
        raise FedsimError(f"{place}: the id {rounded[0]} is rounded. Export the ids again, as text.")
    bare = r"regexp_replace(id, '(^|/)0+', '\1', 'g')"
    if pair := first_row(
        database, f"SELECT min(id), max(id) FROM {distinct} GROUP BY {bare} HAVING count(*) > 1"
    ):
        raise FedsimError(
            f"{place}: the ids {pair[0]} and {pair[1]} differ only in leading zeros. "
            "Write each id one way, or add a letter if they are different."
        )
