"""From the visits and their measurements to stays and events."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fedsim.core.schema import Feature, Schema
from fedsim.data.reading.cells import as_code, first_reason, quoted
from fedsim.data.reading.declared import DECIMALS, category_index
from fedsim.data.reading.groupings import CALENDAR, require_calendar_time
from fedsim.data.source import Extract, Grouping
from fedsim.data.sources.own_tables.identity import Aliases, require_whole_ids
from fedsim.data.sources.own_tables.settings import FILE, Measurements, TableSettings
from fedsim.data.sources.own_tables.values import feature_value, label_value
from fedsim.data.sources.own_tables.visits import Visits

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_ONE_SITE = "hospital"


class Reader:
    def __init__(self, source: TableSettings, database: "DuckDBPyConnection", labelled: bool) -> None:
        self.source, self.database, self.labelled = source, database, labelled
        self.new_patients = not labelled or source.spelling.is_remembered
        self.visits = Visits(source, database, labelled)
        self.identity = self.visits.identity

    def extract(self) -> Extract:
        source, identity = self.source, self.identity
        rules = self.visits.read()
        series, static = self._features()
        self._make_stays(list(static.values()))
        events, dropped = self._long_events(self.visits.long) if self.visits.long else ([], {})
        events += self._own_events(list(series.values()))
        several = source.patient and (source.visit or len(identity.key) > 1)
        schema = Schema(
            series=tuple(series),
            static=tuple(static),
            step="visit" if source.hours is None else "hour",
            max_length=source.hours or (source.max_visits if several else 1),
        )
        return Extract(
            schema=schema,
            events=" UNION ALL ".join(events),
            exclusions=(*rules, *(["no label"] if self.labelled else [])),
            groupings=self._groupings(),
            origin=source.origin,
            note=self.visits.paths[0].name
            if len(self.visits.paths) == 1
            else f"{len(self.visits.paths)} files",
            hours=source.hours,
            decimals=DECIMALS,
            unread_columns=self.visits.unread_columns(),
            dropped=dropped | self._lost_values(),
        )

    def _features(self) -> tuple[dict[Feature, str | None], dict[Feature, str | None]]:
        """The series and the static features. Those of a visit's own row get a column in `visits`."""
        source = self.source
        values = {
            f"value_{index}": feature_value(source, name, cell, self.new_patients)
            for index, (name, cell) in enumerate(self.visits.cells.items())
        }
        aliases = dict(zip(self.visits.cells, values, strict=True))
        series = {source.features[name].feature(name): aliases.get(name) for name in self.visits.series}
        static = {source.features[name].feature(name): aliases.get(name) for name in self.visits.static}
        for index, (name, codes) in enumerate(source.codes.items()):
            for at, feature in enumerate(codes.features(name)):
                values[f"coded_{index}_{at}"] = f"coalesce(flag_{index}_{at}, false)::DOUBLE"
                (static if codes.static or source.hours else series)[feature] = f"coded_{index}_{at}"
        values["label"] = (
            label_value(source, self.visits.label) if self.visits.reads_label else "NULL::INTEGER"
        )
        joins = " ".join(f"LEFT JOIN codes_{index} USING (stay)" for index in range(len(source.codes)))
        selected = ", ".join(f"{value} AS {alias}" for alias, value in values.items())
        self.visits.replace(f"SELECT visits.*, {selected} FROM visits {joins}")
        return series, static

    def _make_stays(self, static: Sequence[str | None]) -> None:
        identity, day = self.identity, self.source.spelling.local("date")
        no_label = "CASE WHEN label IS NULL THEN 'no label' END" if self.labelled else "NULL"
        columns = {
            **identity.patient(),
            "label": "label",
            "time": {"date": "epoch(date) / 86400", "time": "time"}.get(
                next(iter(identity.clock), ""), "NULL"
            ),
            "excluded": f"coalesce(unwanted, {no_label})",
            _ONE_SITE: identity.site() if identity.sites_are_files else quoted(_ONE_SITE),
            **{
                alias: CALENDAR[identity.calendar[name]].format(day)
                if name in identity.calendar
                else as_code(alias)
                for name, alias in identity.groups.items()
            },
            **{f"static_{index}": alias for index, alias in enumerate(static)},
        }
        selected = ", ".join(f"{value} AS {name}" for name, value in columns.items())
        self.database.execute(f"CREATE TABLE stays AS SELECT stay, {selected} FROM visits")
        if identity.calendar and self.labelled:
            require_calendar_time(self.database, self.visits.place, "SELECT date FROM visits")

    def _groupings(self) -> dict[str, Grouping]:
        source, identity, origin = self.source, self.identity, self.source.origin
        whole = {"the whole table": Grouping("one hospital", as_sites=origin, column=_ONE_SITE)}
        if identity.sites_are_files:
            whole = {source.sites.by or FILE: Grouping("a file each", as_sites=origin, column=_ONE_SITE)}
        return whole | {
            name: Grouping(f"the {name} of {source.date}", as_periods=origin, column=alias)
            if name in identity.calendar
            else Grouping(f"the column {name}", as_sites=origin, as_periods=origin, column=alias)
            for name, alias in identity.groups.items()
        }

    def _lost_values(self) -> dict[str, int]:
        """Cells that hold something, and gave no value."""
        lost = {}
        for index, (name, cell) in enumerate(self.visits.cells.items()):
            unseen = self.new_patients and cell.number is None
            if unseen or self.source.drop_unreadable:
                query = (
                    f"SELECT count(*), min({cell.text}) FROM visits WHERE wanted AND value_{index} IS NULL"
                )
                ((count, example),) = self.database.execute(f"{query} AND NOT {cell.is_missing}").fetchall()
                lost[_unseen(name, example) if unseen else f"unreadable {name}"] = count
        return lost

    def _own_events(self, series: Sequence[str | None]) -> list[str]:
        own = {index: alias for index, alias in enumerate(series) if alias}
        if self.visits.long and not own:
            return []
        return [
            f"""FROM (SELECT stay, unnest({list(own)}::INTEGER[]) AS feature, 0 AS hour,
                unnest([{", ".join(own.values())}]::DOUBLE[]) AS value, NULL::VARCHAR AS problem FROM visits)
            WHERE value NOT NULL"""
        ]

    def _long_events(self, long: Measurements) -> tuple[list[str], dict[str, int]]:
        source, database, paths = self.source, self.database, self.visits.long_paths(long)
        columns: Aliases = {"name": (long.name, "verbatim"), "text": (long.value, "verbatim")}
        columns["number"] = long.value, "result"
        hour = "0"
        if long.date:
            columns["taken"] = long.date, "moment" if source.hours else "time"
            hour = "(epoch_us(taken) - epoch_us(began)) / 3600e6"
        elif long.hour:
            columns["taken"], hour = (long.hour, "hours"), "taken"
        names = {name: (source.column_of(name),) for name in self.visits.series}
        measured = self.visits.long_rows(paths, columns)
        rows = f"(SELECT *, {category_index('name', names)} AS feature FROM {measured})"
        database.execute(f"""CREATE TABLE seen AS
            SELECT stay, feature IS NULL AS undeclared, count(*) AS events FROM {rows} GROUP BY ALL""")
        ids = "SELECT stay FROM seen UNION SELECT stay FROM visits"
        require_whole_ids(database, ids, f"{self.visits.place} and {paths[0]}")
        ((undeclared,),) = database.execute("SELECT sum(events) FROM seen WHERE undeclared").fetchall()
        dropped = {f"a {long.name} that data.features does not list": undeclared or 0}
        values, unseen = [], {}
        for index, name in enumerate(self.visits.series):
            cell = self.visits.feature_cell(name, long.value, "")
            value = feature_value(source, name, cell, self.new_patients)
            values.append(f"WHEN {index} THEN {value}")
            if self.new_patients and cell.number is None:
                unseen[_unseen(name)] = f"feature = {index} AND value IS NULL AND NOT {cell.is_missing}"
        began = "date" if source.date else "NULL"
        events = f"""SELECT stay, feature, {hour} AS hour, CASE feature {" ".join(values)} END AS value,
            {first_reason(unseen)} AS problem
            FROM {rows} LEFT JOIN (SELECT stay, wanted, {began} AS began FROM visits) USING (stay)"""
        return [events], dropped


def _unseen(feature: str, example: str | None = None) -> str:
    return f"unknown category of {feature}" + (f" ({example!r:.40})" if example else "")
