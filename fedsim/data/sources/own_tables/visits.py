"""From the files to the table `visits`: a row per visit, with its cells as they were written.

A user's column names never enter a query: each column is read under an alias of ours.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedsim.core.errors import FedsimError
from fedsim.data.reading.cells import as_code, first_reason
from fedsim.data.reading.declared import category_index
from fedsim.data.reading.header import Layout, Saved, read_layout
from fedsim.data.reading.tables import first_row, scan_files
from fedsim.data.sources.own_tables.codes import CodeSet, split_codes
from fedsim.data.sources.own_tables.files import beside, visit_files
from fedsim.data.sources.own_tables.identity import Aliases, Identity, require_whole_ids
from fedsim.data.sources.own_tables.settings import Condition, Measurements, TableSettings
from fedsim.data.sources.own_tables.values import Cell, reasons_to_leave_out

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class Visits:
    def __init__(self, source: TableSettings, database: "DuckDBPyConnection", labelled: bool) -> None:
        self.source, self.database, self.labelled = source, database, labelled
        self.long = source.measurements
        self.series = [name for name, feature in source.features.items() if not feature.static]
        self.static = [name for name, feature in source.features.items() if feature.static]
        self.cells = {  # of the features on a visit's own row
            name: self.feature_cell(name, source.column_of(name), f"_{index}")
            for index, name in enumerate(source.features)
            if name in self.static or not self.long
        }
        self.label = self._cell(source.label.column, "_label", bool(source.label.bounds))
        self.reads_label = labelled or source.earlier_diagnoses

        self.paths = visit_files(source)
        expected = [source.patient, *(cell.column for cell in self.cells.values())]
        expected += [name for codes in source.codes.values() if not codes.file for name in codes.columns]
        expected += [source.label.column] if labelled else []
        self.layouts = [read_layout(path, list(filter(None, expected)), source.saved) for path in self.paths]
        self.place = self.paths[0] if len(self.paths) == 1 else source.folder
        self.identity = Identity(source, self.layouts, labelled)
        long = self.long
        self.repeats = long is not None and self._is_visits_table(self.long_paths(long), long.name)
        self.keep = {
            self._cell(name, f"_keep_{index}", isinstance(kept, Condition) and bool(kept.bounds)): kept
            for index, (name, kept) in enumerate(source.keep.items())
            if labelled or self.layouts[0].has(name)
        }

    def _cell(self, column: str, suffix: str, numeric: bool, missing: tuple[str, ...] = ()) -> Cell:
        return Cell(
            column, f"text{suffix}", f"number{suffix}" if numeric else None, self.source.missing + missing
        )

    def feature_cell(self, name: str, column: str, suffix: str) -> Cell:
        feature = self.source.features[name]
        return self._cell(column, suffix, not feature.categories, feature.missing)

    def long_paths(self, long: Measurements) -> list[Path]:
        return (
            beside(self.source, self.paths, long.file, "data.measurements.file") if long.file else self.paths
        )

    def _is_visits_table(self, paths: Sequence[Path], column: str) -> bool:
        """In a workbook, a long table may be another sheet."""
        return paths == self.paths and all(each.grid is None or each.has(column) for each in self.layouts)

    def read(self) -> list[str]:
        """Makes `visits`, with `wanted` and the reason `unwanted`, and returns the reasons in order."""
        columns = self._visit_columns()
        self._read_visits(columns)
        rules = {
            reason: condition
            for cell, kept in self.keep.items()
            for reason, condition in reasons_to_leave_out(cell, kept).items()
        }
        judged = f"SELECT *, {first_reason(rules)} AS unwanted FROM visits"
        self.replace(f"SELECT *, unwanted IS NULL AS wanted FROM ({judged})")
        return list(rules)

    def unread_columns(self) -> tuple[str, ...]:
        known = [name for name, _ in self._visit_columns().values()] + [self.source.label.column]
        known += [name for _, name in self.long or () if name]
        layout = self.layouts[0]
        read = {layout.position(name) for name in known if layout.has(name)}
        return tuple(name for at, name in enumerate(layout.names) if name and at not in read)

    def replace(self, query: str) -> None:
        self.database.execute(f"CREATE OR REPLACE TABLE visits AS {query}")

    def _visit_columns(self) -> Aliases:
        identity = self.identity
        columns = identity.patient_column | identity.key | identity.clock
        columns |= {
            alias: (name, "text") for name, alias in identity.groups.items() if name not in identity.calendar
        }
        for cell in (*([self.label] if self.reads_label else []), *self.keep, *self.cells.values()):
            columns[cell.text] = cell.column, "verbatim"
            if cell.number:
                columns[cell.number] = cell.column, "reading"
        for index, codes in enumerate(self.source.codes.values()):
            columns |= {} if codes.file else _code_columns(index, codes)
        return columns

    def _read_visits(self, columns: Aliases) -> None:
        source, database, identity = self.source, self.database, self.identity
        optional = [
            alias
            for name, cell in self.cells.items()
            for alias in (cell.text, cell.number)
            if alias and source.features[name].optional
        ]
        rows = scan_files(database, self.layouts, columns, source.spelling, None, optional, identity.numbered)
        for layout in self.layouts:
            self._require_own_columns(layout)
        self.replace(f"SELECT {'DISTINCT' if self.repeats else ''} *, {identity.stay()} AS stay FROM {rows}")
        patient = "patient" if source.patient else "NULL"
        for alias, (name, _) in (identity.patient_column | identity.key | identity.clock).items():
            if empty := first_row(database, f"SELECT file, {patient} FROM visits WHERE {alias} IS NULL"):
                row = "a row" if empty[1] is None else f"a row of patient {empty[1]}"
                raise FedsimError(f"{empty[0]}: {row} has no {name}. Fill it in or remove it.")
        for alias in (alias for alias in ("patient", "visit") if alias in columns):
            site = f"{identity.site()} || '/' || " if identity.patients_by_file else ""
            require_whole_ids(database, f"SELECT {site}{as_code(alias)} FROM visits", self.place)
        for index, codes in enumerate(source.codes.values()):
            self._read_codes(index, codes)
        if self.repeats:
            self._merge_rows_of_a_visit({alias: columns[alias] for alias in columns if "code" not in alias})
        elif twice := first_row(
            database, "SELECT stay, max(file) FROM visits GROUP BY 1 HAVING count(*) > 1"
        ):
            raise FedsimError(
                f"{twice[1]}: {'/'.join(name for name, _ in identity.key.values())} {twice[0]} has more than "
                "one row. Keep one, or name what tells visits apart in data.visit, data.date or data.time."
            )

    def _require_own_columns(self, layout: Layout) -> None:
        """Names that differ only in spelling must not find one column, least of all the label's."""
        label = self.source.label.column
        owners = {layout.position(label): label} if self.labelled else {}
        for name in (cell.column for cell in self.cells.values() if layout.has(cell.column)):
            if (owner := owners.setdefault(layout.position(name), name)) != name:
                fix = "That is the label: remove it from the features" if owner == label else "Remove one"
                raise FedsimError(f"{layout.path}: {owner} and {name} are one column. {fix}.")

    def _merge_rows_of_a_visit(self, columns: Aliases) -> None:
        """In a long table, a visit's own values may stand on any of its rows. It begins at the first."""
        categories = {cell: self.source.features[name].categories for name, cell in self.cells.items()}
        categories |= {cell: {"kept": kept} for cell, kept in self.keep.items() if isinstance(kept, tuple)}
        categories |= {self.label: self.source.label.categories} if self.reads_label else {}
        filled = {alias: alias for alias in columns}
        meaning = {
            alias: as_code(f"lower({alias}::VARCHAR)")
            for alias in columns
            if alias not in self.identity.clock
        }
        for cell in (*categories, *self.keep):
            category = "NULL" if cell.number else category_index(cell.text, categories.get(cell, {}))
            stated = f"({category} NOT NULL OR NOT {cell.is_missing})"
            filled[cell.text] = f"CASE WHEN {stated} THEN {cell.text} END"
            value = f"({cell.number or category})::VARCHAR"
            meaning[cell.text] = f"CASE WHEN {stated} THEN coalesce('=' || {value}, lower({cell.text})) END"
            if cell.number:
                filled[cell.number] = cell.usable_number
                meaning.pop(cell.number, None)
        for alias, value in meaning.items():
            examples = f"min({filled[alias]})::VARCHAR, max({filled[alias]})::VARCHAR"
            query = f"SELECT stay, min(file), {examples} FROM visits"
            if found := first_row(self.database, f"{query} GROUP BY 1 HAVING min({value}) <> max({value})"):
                raise FedsimError(
                    f"{found[1]}: the rows of visit {found[0]} disagree on {columns[alias][0]} "
                    f"({found[2]!r:.40}, {found[3]!r:.40}). Give each visit one value."
                )
        merged = ", ".join(f"min({cell}) AS {alias}" for alias, cell in filled.items())
        self.replace(f"SELECT stay, min(file) AS file, {merged} FROM visits GROUP BY 1")

    def long_rows(self, paths: Sequence[Path], columns: Aliases) -> str:
        """A subquery for a long table, with each row's `stay`."""
        identity, layouts = self.identity, self.layouts
        if identity.numbered or (identity.visits_by_file and len(paths) != len(self.paths)):
            raise FedsimError(
                f"{paths[0]} does not say whose visits its rows belong to. Name an id in data.patient or "
                "data.visit, and give each hospital a folder with its own tables."
            )
        own_column, _ = next(iter(columns.values()))
        columns = identity.key | columns
        if not self._is_visits_table(paths, own_column):
            saved = Saved(self.source.encoding)
            layouts = [read_layout(path, [name for name, _ in columns.values()], saved) for path in paths]
        return f"""(SELECT * EXCLUDE ({", ".join(identity.key)}), {identity.stay(paths)} AS stay
            FROM {scan_files(self.database, layouts, columns, self.source.spelling)})"""

    def _read_codes(self, index: int, codes: CodeSet) -> None:
        """Makes `codes_<index>`: the flags of each visit that has a code."""
        columns, rows = _code_columns(index, codes), "visits"
        if codes.file:
            rows = self.long_rows(beside(self.source, self.paths, codes.file, "data.codes"), columns)
        cells = [
            f"CASE WHEN NOT {Cell('', alias, None, self.source.missing).is_missing} THEN {alias} END"
            for alias in columns
        ]
        self.database.execute(f"""CREATE OR REPLACE TABLE coded AS
            FROM (SELECT DISTINCT stay, code FROM (SELECT stay, {split_codes(cells)} AS code FROM {rows}))
            WHERE code <> ''""")
        if codes.file:
            require_whole_ids(
                self.database, "SELECT stay FROM coded UNION SELECT stay FROM visits", self.place
            )
            if first_row(self.database, "FROM coded") and not first_row(
                self.database, "FROM coded JOIN visits USING (stay)"
            ):
                raise FedsimError(
                    f"No row of {codes.file} belongs to a visit in {self.place}. Check their ids."
                )
        flags = codes.flags("code")
        found = ", ".join(f"bool_or(flags[{at + 1}]) AS flag_{index}_{at}" for at in range(len(flags)))
        self.database.execute(f"""CREATE TABLE codes_{index} AS
            WITH grouped AS (
                SELECT code, [{", ".join(flags)}] AS flags FROM (SELECT DISTINCT code FROM coded))
            SELECT stay, {found} FROM coded JOIN grouped USING (code) GROUP BY stay""")


def _code_columns(index: int, codes: CodeSet) -> Aliases:
    return {f"code_{index}_{at}": (name, "verbatim") for at, name in enumerate(codes.columns)}
