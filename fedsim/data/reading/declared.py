"""Features and labels that a scenario declares, for sources that have no fixed list of them."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fedsim.core.schema import Feature
from fedsim.core.settings import Settings
from fedsim.data.reading.cells import FIRST_GROUP, listed

MAX_CATEGORIES = 1_000
MAX_FEATURES = 500
DECIMALS = 20  # a declared feature may be in any unit, however small its numbers
_NUMBER = "[-+\N{MINUS SIGN}]?" + r"([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9][0-9]?)?"
_GROUPED = rf"{FIRST_GROUP},\d{{3}}"
_USUAL_SPELLINGS = {
    "no": ("n", "false", "f", "0"),
    "yes": ("y", "true", "t", "1"),
    "female": ("f", "woman", "women"),
    "male": ("m", "man", "men"),
}


def _word(given: Any) -> Any:
    """YAML reads an unquoted yes or no as a truth value, and the code 250.10 as the number 250.1."""
    return ("no", "yes")[given] if isinstance(given, bool) else getattr(given, "as_written", given)


def _words(given: Any) -> Any:
    return [_word(item) for item in given] if isinstance(given, list | tuple) else [_word(given)]


def _categories(given: Any) -> Any:
    if isinstance(given, dict):
        return {_word(name): [] if spellings is None else spellings for name, spellings in given.items()}
    if len(set(map(str, _words(given)))) < len(_words(given)):
        raise ValueError("a category is listed twice. Keep one.")
    return {name: [] for name in _words(given)}


Words = Annotated[tuple[str, ...], BeforeValidator(_words)]  # one, or a list
# A list of names, or each name with the ways in which the data writes it.
Categories = Annotated[dict[str, Words], BeforeValidator(_categories), Field(max_length=MAX_CATEGORIES)]


def category_spellings(categories: Mapping[str, tuple[str, ...]]) -> dict[str, int]:
    """The category of each text. One that lists no spellings goes by its name."""
    stated: dict[str, int] = {}
    for index, (name, spellings) in enumerate(categories.items()):
        for text in spellings or (name,):
            if stated.setdefault(unicodedata.normalize("NFC", text.strip()), index) != index:
                raise ValueError(f"'{text}' stands for two categories. Keep it in one.")
    return stated


def loose_spellings(categories: Mapping[str, tuple[str, ...]]) -> dict[str, int]:
    """In lower case and with single spaces, and with the usual forms of words such as yes and female."""
    stated = _unless_shared(category_spellings(categories), lambda text: " ".join(text.lower().split()))
    usual = {form: index for text, index in stated.items() for form in _USUAL_SPELLINGS.get(text, ())}
    return usual | stated


def _unless_shared(spellings: Mapping[str, int], simplify: Callable[[str], str | None]) -> dict[str, int]:
    """Simpler forms, but for those that two categories would share, as Mg and mg do."""
    owners: dict[str | None, set[int]] = {}
    for text, index in spellings.items():
        owners.setdefault(simplify(text), set()).add(index)
    return {form: min(indices) for form, indices in owners.items() if form is not None and len(indices) == 1}


def plain_number(text: str) -> str | None:
    """One spelling for 1, 01, 1.0 and 1,00; None for text, and for 1,000, which may be a thousand."""
    if not re.fullmatch(_NUMBER, text) or re.fullmatch(_GROUPED, text):
        return None
    number = Decimal(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    return f"{number:f}" if "." not in f"{number:f}" else f"{number:f}".rstrip("0").rstrip(".")


def category_index(text: str, categories: Mapping[str, tuple[str, ...]]) -> str:
    """SQL for the index of a cell's category, or NULL. An exact spelling wins; numbers compare as such."""
    loose = loose_spellings(categories)
    is_number = f"regexp_full_match({text}, '{_NUMBER}') AND NOT regexp_full_match({text}, '{_GROUPED}')"
    exact = f"try_cast(translate({text}, ',\N{MINUS SIGN}', '.-') AS DECIMAL(38, 18))::VARCHAR"
    number = f"CASE WHEN {is_number} THEN rtrim(rtrim({exact}, '0'), '.') END"
    forms = {
        text: category_spellings(categories),
        rf"regexp_replace(lower(nfc_normalize(trim({text}))), '[\s\x{{a0}}]+', ' ', 'g')": loose,
        number: _unless_shared(loose, plain_number),
    }
    found = [
        f"{list(spellings.values())}[list_position({listed(spellings)}, {form})]"
        for form, spellings in forms.items()
        if spellings
    ]
    return f"CASE WHEN {text} NOT NULL THEN coalesce({', '.join(found)}) END" if found else "NULL::INTEGER"


class DeclaredFeature(Settings):
    unit: str = ""
    categories: Categories = Field(default={})
    possible: tuple[float, float] | None = None
    valid: tuple[float, float] | None = None
    skewed: bool = False
    combine: Literal["mean", "sum"] = "mean"

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        category_spellings(self.categories)
        if any(bounds and bounds[0] > bounds[1] for bounds in (self.possible, self.valid)):
            raise ValueError("a range is the wrong way round. Write it as [lowest, highest].")
        if self.categories and (self.possible or self.valid or self.skewed or self.combine == "sum"):
            raise ValueError("a feature with categories has no range, skew or sum. Remove one or the other.")
        return self

    def feature(self, name: str) -> Feature:
        shared = self.model_dump(include=set(DeclaredFeature.model_fields) - {"categories"})
        return Feature(name=name, categories=tuple(self.categories), **shared)
