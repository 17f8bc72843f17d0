"""Guesses which columns are the label's outcomes, the ids, the date, the site and the period."""

from collections.abc import Iterable, Mapping

from fedsim.core.errors import FedsimError
from fedsim.core.settings import find_spelling
from fedsim.data.reading.cells import DAY_OR_MONTH_FIRST
from fedsim.data.reading.conventions import date_orders
from fedsim.data.reading.declared import loose_spellings, plain_number
from fedsim.data.reading.groupings import LAST_TRUE_YEAR
from fedsim.data.source import RANDOM
from fedsim.data.sources.own_tables import OwnTables
from fedsim.data.sources.own_tables.settings import FILE, ROW
from fedsim.study.drafting.columns import DATE, MOSTLY, NUMBER, Column
from fedsim.study.drafting.draft import Draft

MOST_CATEGORIES = 50
_ID = "(id|ids|no|nr|nbr|num|number|key|code)"
_PATIENT = (
    rf"(unique|study)?(patient|pat|pt|subject|subj|person|participant|member){_ID}?|mrn|seqn|(unique)?pid"
)
_VISIT = rf".*(visit|encounter|enc|stay|admission|adm|episode|case){_ID}?"
HOSPITAL = (
    "(study|treating)?(site|hosp|hospital|h[oô]pital|cent(re|er|ro)|[ck]lini[ck]|facility|institution|"
    f"practice)({_ID}|name)?"
)
_STANDS_IN_FOR_A_HOSPITAL = "country|region|icu(type)?|(care)?unit|ward"
_ARRIVAL = r"admi\w*|visit|seen|index|encounter|arriv\w*|intime|enrol\w*|baseline|start|exam\w*"
AFTERWARDS = (
    r"\w*(death|disch|surviv|deceased|censor)\w*|died|dead|expire\w*|dod|outtime|outcome|los|"
    r"length ?of ?stay|follow ?up|futime|time to \w+|days to \w+"
)
_BIRTH = r"birth\w*|born|dob|yob"
_OUTCOMES = {
    "positive": ("yes", "dead", "died", "death", "deceased", "expired", "positive", "pos", "case", "present"),
    "negative": ("no", "alive", "survived", "living", "negative", "neg", "control", "absent"),
}
_FEW_ODD_LABELS = 0.05


def add_label(draft: Draft, columns: Mapping[str, Column], stated: OwnTables) -> None:
    column = columns[find_spelling(stated.label.column, columns) or stated.label.column]
    draft.used.add(column.name)
    label, given = draft.data["label"], stated.label.model_fields_set
    if stated.label.bounds or {"positive", "negative"} <= given:
        return
    values = column.values

    def among(words: Iterable[str]) -> list[str]:
        forms = {plain_number(form) or form for form in loose_spellings({"outcome": tuple(words)})}
        return [value for value in values.index if (plain_number(value) or value.lower()) in forms]

    def rest(*others: str) -> list[str]:
        return sorted(set(values.index) - set(others))

    positive, negative = (among(words) for words in _OUTCOMES.values())
    odd = rest(*positive, *negative)
    numbered = any(map(plain_number, odd))  # 0, 1 and 2 are grades, and not a yes, a no and a slip
    if given & {"positive", "negative"} and len(values) <= MOST_CATEGORIES:
        side, other = ("positive", "negative") if "positive" in given else ("negative", "positive")
        found = among(getattr(stated.label, side))
        outcomes = {side: found, other: rest(*found)}
    elif positive and negative and not numbered and values[odd].sum() <= _FEW_ODD_LABELS * values.sum():
        outcomes = {"positive": positive, "negative": negative}
        if odd:
            _leave_out_rows(draft, column, odd, "rows whose label is neither outcome")
        if (among(["yes"]), among(["no"])) == (positive, negative):
            return
    elif len({value.lower() for value in values.index}) == 2:
        common = among([values.groupby(values.index.str.lower()).sum().idxmax()])  # type: ignore[list-item]
        negative = rest(*positive) if positive and not numbered else negative or common
        outcomes = {"positive": rest(*negative), "negative": negative}
        draft.comments["label",] = "which outcome is the positive one is a guess"
    else:
        outcomes = {}
    if not outcomes or not all(outcomes.values()):
        held = ", ".join(sorted(values.index)[:12]) or "nothing"
        raise FedsimError(
            f"The label {column.name} needs two outcomes, and holds: {held:.200}. Say which are positive, "
            "as in --set data.label.positive=[2,3] or --set data.label.above=7."
        )
    label |= outcomes


def _leave_out_rows(draft: Draft, column: Column, values: list[str], comment: str) -> None:
    draft.guess("keep", {}, f"leaves out {comment}")
    draft.data["keep"].setdefault(column.name, {"other_than": values})


def add_roles(draft: Draft, columns: Mapping[str, Column], stated: OwnTables) -> None:
    named = [stated.patient, stated.visit, stated.date, stated.time, *stated.named_groupings]
    draft.used |= {found for name in named if name and (found := find_spelling(name, columns))}

    def pick(key: str, candidates: Iterable[Column], comment: str = "") -> Column | None:
        if key in draft.data:
            return columns.get(find_spelling(draft.data[key], columns) or "")
        column = next((each for each in candidates if each.name not in draft.used), None)
        if column is not None:
            draft.used.add(column.name)
            draft.guess(key, column.name, comment)
        return column

    everywhere = [column for column in columns.values() if column.in_every_file and len(column.values)]
    _add_sites(draft, everywhere)
    complete = [column for column in everywhere if column.is_complete]
    ids = [column for column in complete if is_id(column) and not column.is_named(HOSPITAL)]
    patients = [column for column in everywhere if column.is_named(_PATIENT) and len(column.values) > 2]
    # Of other ids, one that repeats is the patient's rather than the row's.
    patients += sorted(ids, key=lambda column: (column.is_named(_VISIT), column.is_unique()))
    patient = pick("patient", patients)
    if patient is None:
        draft.comments["source",] = (
            "no id was found, so each row is a patient; if not, name the id in 'patient'"
        )
    elif "file" in draft.data and draft.data["sites"].get("by") == FILE:
        draft.guess("shared_ids", False, "true if an id means the same person at every hospital")
    repeats = patient is not None and not patient.is_unique()

    dates = [
        each for each in complete if each.share(DATE) == 1 and not each.mentions(f"{AFTERWARDS}|{_BIRTH}")
    ]
    dates = [each for each in dates if repeats or stated.spelling.dates != "auto" or _is_readable(each)]
    dates.sort(key=lambda column: not column.mentions(_ARRIVAL))
    date = None if stated.time else pick("date", dates, "the moment of prediction")
    if date is not None and len(orders := date_orders(date.values.index)) == 1:
        draft.data["spelling"] = {"dates": min(orders)} | draft.data.get("spelling", {})
    if patient is not None and repeats:
        counters = [each for each in complete if each.share(NUMBER) == 1 and each.is_unique(patient)]
        counters = [
            each for each in counters if each.is_named(rf"(visit|day|week|month|year|time|wave){_ID}?")
        ]
        clock = date or pick("time", counters, "orders a patient's visits")
        visit = pick("visit", (each for each in ids if each.is_unique()))
        if visit is None and (clock is None or not clock.is_unique(patient)):
            draft.guess("visit", ROW, "each row is a visit")
        if clock is None:
            draft.guess("max_visits", 1, "nothing says in which order a patient's visits came")
    else:
        draft.guess("max_visits", 1, "nobody is seen twice")
    _add_periods(draft, complete, date)


def is_id(column: Column) -> bool:
    """By its name and its many values, or by the form of its values alone."""
    distinct, filled = len(column.values), column.values.sum()
    if column.is_named(rf"id|index|row{_ID}?|unnamed\d+|uuid|{_PATIENT}"):
        return distinct > 2
    named = column.mentions("id|nbr|uuid|mrn") or column.is_named(f"{_VISIT}|.*(record|sample|study)id")
    if named and column.is_named(f".*{_ID}") and (distinct > MOST_CATEGORIES or distinct == filled):
        return True
    if distinct <= 2 * MOST_CATEGORIES or column.share(DATE) > MOSTLY:
        return False
    if column.share(r"[A-Za-z]{1,6}[-_]?\d{4,}|0\d{3,}|[0-9a-fA-F-]{16,}") > MOSTLY:
        return not column.mentions(r"icd|diag\w*|dx|code") and column.share(NUMBER) in (0, 1)
    if not column.is_complete or column.share(r"\d{1,18}") < 1:
        return False
    numbers = column.cells.astype("int64")
    in_order = numbers.groupby(column.files).is_monotonic_increasing.all() and distinct > filled / 20
    counted = distinct == filled and numbers.max() - numbers.min() < 2 * distinct
    serial = distinct > MOSTLY * filled and column.cells.str.len().nunique() == 1 and numbers.min() >= 10**5
    return bool((in_order and not column.mentions("age")) or counted or serial)


def _is_readable(dates: Column) -> bool:
    return dates.share(f"{DAY_OR_MONTH_FIRST}.*") == 0 or len(date_orders(dates.values.index)) == 1


def _add_sites(draft: Draft, columns: Iterable[Column]) -> None:
    if "by" in draft.data.get("sites", {}):
        return
    several = "file" in draft.data
    groups = [column for column in columns if 2 <= len(column.values) <= len(column.cells) / 2]
    groups = [column for column in groups if column.name not in draft.used and not _is_flag(column)]
    sites = [column for column in groups if column.is_named(HOSPITAL)]
    if several:  # a hospital that is in several files shows that they are years, or parts
        sites = [each for each in sites if (each.files.groupby(each.cells).nunique() > 1).mean() > 0.5]
    else:
        sites += [column for column in groups if column.is_named(_STANDS_IN_FOR_A_HOSPITAL)]
    if sites:
        site = sites[0]
        by, comment = site.name, f"{len(site.values):,} sites"
        draft.used.add(site.name)
        if not site.is_complete:
            unnamed = sorted(set(site.counts.index) - set(site.values.index))
            _leave_out_rows(draft, site, unnamed, "rows without a site")
    elif several:
        by, comment = FILE, "each file is a hospital"
    else:
        by, comment = RANDOM, "no column names a hospital, so patients are dealt to simulated ones"
    draft.data["sites"] = {"by": by} | draft.data.get("sites", {})
    draft.comments["sites",] = comment


def _is_flag(column: Column) -> bool:
    values = set(column.values.index.str.lower())
    return values <= set(loose_spellings({"no": (), "yes": ()})) and not column.is_named(HOSPITAL)


def _add_periods(draft: Draft, complete: Iterable[Column], date: Column | None) -> None:
    if "periods" in draft.data:
        return
    for column in complete:
        is_period = column.mentions("year|cycle|period") and not column.mentions(
            f"{_BIRTH}|{AFTERWARDS}|diag\\w*"
        )
        if is_period and column.name not in draft.used - {draft.data.get("time")}:
            shaped = max(column.share(r"(19|20)\d\d"), column.share(r"(19|20)\d\d-\d{4}")) == 1
            if shaped and 2 <= len(column.values) <= MOST_CATEGORIES:
                draft.used.add(column.name)
                draft.guess("periods", {"by": column.name}, f"{len(column.values)} periods")
                return
    if date is not None:
        years = set(date.values.index.str.extract(r"(\d{4})", expand=False).astype(int))
        if 2 <= len(years) <= MOST_CATEGORIES and max(years) <= LAST_TRUE_YEAR:
            draft.guess("periods", {"by": "year"}, f"{len(years)} years")
