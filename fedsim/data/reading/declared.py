"""Features and labels that a scenario declares, for sources that have no fixed list of them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fedsim.core.schema import Feature
from fedsim.core.settings import Settings
from fedsim.data.reading.cells import as_code, listed

MAX_CATEGORIES = 1_000
MAX_FEATURES = 500
DECIMALS = 20  # a declared feature may be in any unit, however small its numbers
_USUAL_SPELLINGS = {
    "no": ("n", "false", "f", "0"),
    "yes": ("y", "true", "t", "1"),
    "female": ("f", "woman", "women"),
    "male": ("m", "man", "men"),
}


def _word(given: Any) -> Any:
    """YAML reads an unquoted yes or no as a truth value."""
    return ("no", "yes")[given] if isinstance(given, bool) else given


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
    """The category of each lower-case text. One that lists no spellings goes by its name and usual forms."""
    stated: dict[str, int] = {}
    usual: dict[str, int] = {}
    for index, (name, spellings) in enumerate(categories.items()):
        for text in spellings or (name,):
            if stated.setdefault(text.strip().lower(), index) != index:
                raise ValueError(f"'{text}' stands for two categories. Keep it in one.")
            usual |= dict.fromkeys(_USUAL_SPELLINGS.get(text.lower(), ()), index)
    return usual | stated


def category_index(text: str, categories: Mapping[str, tuple[str, ...]]) -> str:
    """SQL for the index of a cell's category, or NULL."""
    spellings = category_spellings(categories)
    found = [
        f"list_position({listed(spellings)}, lower(nfc_normalize({cell})))" for cell in (text, as_code(text))
    ]
    return f"{list(spellings.values())}[coalesce({', '.join(found)})]"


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
