"""The base of all settings: frozen, forgiving about spelling, strict about unknown keys."""

import difflib
import re
from collections.abc import Iterable
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic_core import PydanticCustomError


def plain_spelling(name: object) -> str:
    return re.sub(r"[\s_-]+", "_", str(name).strip().lower())


def find_spelling(name: object, choices: Iterable[str]) -> str | None:
    """`name` itself, or else the choice that differs only in letter case, hyphens, underscores or spaces."""
    plain = plain_spelling(name)
    alike = [choice for choice in choices if plain_spelling(choice) == plain]
    return min(alike, key=lambda choice: str(choice) != str(name), default=None)


def not_one_of(kind: str, name: object, choices: Iterable[str]) -> str:
    """The message for a name that is not among the choices."""
    listed = list(choices)
    nearest = difflib.get_close_matches(plain_spelling(name), listed, n=1, cutoff=0.5)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Use one of: {', '.join(listed)}."
    return f"unknown {kind} '{name}'. {hint}"


def key_error(key: object, message: str) -> PydanticCustomError:
    """An error about one key of a mapping, so that its line can be named."""
    return PydanticCustomError("key", "{message}", {"key": str(key), "message": message})


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        respelled = {}
        for key, value in given.items():
            name = key if key in cls.model_fields else find_spelling(key, cls.model_fields)
            if name is None:
                raise key_error(key, not_one_of("key", key, cls.model_fields))
            if name in respelled:
                raise key_error(key, f"'{name}' is given twice. Keep one.")
            annotation = cls.model_fields[name].annotation
            if get_origin(annotation) is Literal and value not in get_args(annotation):
                choices = [str(choice) for choice in get_args(annotation)]
                typed, value = value, find_spelling(value, choices)
                if value is None:
                    raise key_error(key, not_one_of(name, typed, choices))
            if annotation in (int, float) and isinstance(value, bool):
                raise key_error(key, "this takes a number, not yes or no.")
            respelled[name] = value
        return cls.with_defaults(respelled)

    @classmethod
    def with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A hook for defaults that depend on other keys, such as a preset."""
        return given
