"""SQL for what a visit's cells mean: a feature's value, the label, and whether the visit is kept."""

from dataclasses import dataclass

from fedsim.data.reading.cells import complaint, is_missing
from fedsim.data.reading.declared import category_index, loose_spellings, plain_number
from fedsim.data.sources.own_tables.settings import Condition, TableSettings


@dataclass(frozen=True)
class Cell:
    """A column under our own names: its text, and its number where one is needed."""

    column: str
    text: str
    number: str | None = None
    missing: tuple[str, ...] = ()  # as the scenario states them

    @property
    def is_missing(self) -> str:
        return f"({is_missing(self.text)} OR {self._stated_missing})"

    @property
    def usable_number(self) -> str:
        return f"CASE WHEN NOT {self._stated_missing} THEN {self.number} END"

    @property
    def _stated_missing(self) -> str:
        if not self.missing:
            return "false"
        by_text = f"{category_index(self.text, {'missing': self.missing})} NOT NULL"
        if self.number is None:
            return f"({by_text})"
        numbers = [f"'{number}'::DOUBLE" for number in map(plain_number, self.missing) if number]
        by_number = f"{self.number} IN ({', '.join(numbers)})" if numbers else "false"
        return f"CASE WHEN {self.number} NOT NULL THEN {by_number} ELSE {by_text} END"

    def or_complain(self, value: str, fault: str) -> str:
        """Junk in a visit that `keep` leaves out does no harm."""
        refusal = complaint(None, self.column, self.text, fault)
        return f"coalesce({value}, CASE WHEN wanted AND NOT {self.is_missing} THEN {refusal} END)"


def feature_value(source: TableSettings, feature: str, cell: Cell, new_patients: bool) -> str:
    """NULL if it is missing or dropped. A category that a model never saw costs new patients that value."""
    categories = source.features[feature].categories
    value, kind, fix = cell.usable_number, "a number", "Correct it"
    if categories:
        value = category_index(cell.text, categories)
        kind, fix = f"a category of {feature} ({', '.join(categories):.200})", "Add it to them"
    if not (source.drop_unreadable or (categories and new_patients)):
        fault = f"is not {kind}. {fix}, list it in data.missing, or set data.drop_unreadable to true"
        value = cell.or_complain(value, fault)
    return f"({value})::DOUBLE"


def label_value(source: TableSettings, cell: Cell) -> str:
    label = source.label
    if label.bounds:
        fault = "is not a number, which a label by threshold needs. Correct it, or list it in data.missing"
        return f"{cell.or_complain(label.within(cell.usable_number), fault)}::INTEGER"
    known = ", ".join(loose_spellings(label.categories))
    fault = f"is not a label ({known}). List it in data.label.positive, label.negative or data.missing"
    return f"{cell.or_complain(category_index(cell.text, label.categories), fault)}::INTEGER"


def reasons_to_leave_out(cell: Cell, kept: tuple[str, ...] | Condition) -> dict[str, str]:
    """Each with its SQL condition. An empty cell is the text ''."""

    def is_among(words: tuple[str, ...]) -> str:
        text = f"coalesce({cell.text}, '')"
        return f"{category_index(text, {'listed': words})} NOT NULL"

    def either(words: tuple[str, ...]) -> str:
        return " or ".join(word or "empty" for word in words)

    if not isinstance(kept, Condition):
        return {f"{cell.column} is not {either(kept)}": f"NOT ({is_among(kept)})"}
    reasons = (
        {f"{cell.column} is {either(kept.other_than)}": is_among(kept.other_than)} if kept.other_than else {}
    )
    if kept.bounds:
        bounds = " and ".join(f"{key.replace('_', ' ')} {bound:g}" for key, bound in kept.bounds.items())
        refusal = complaint(
            None, cell.column, cell.text, "is not a number. Correct it, or list it in data.missing"
        )
        unreadable = f"CASE WHEN NOT {cell.is_missing} THEN {refusal} END"
        within = f"coalesce({kept.within(cell.usable_number)}, {unreadable}, false)"
        reasons[f"{cell.column} is not {bounds}"] = f"NOT {within}"
    return reasons
