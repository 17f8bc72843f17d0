"""A scenario's YAML or dict with `--set` applied, and the place that each key came from."""

import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from fedsim.core.errors import FedsimError
from fedsim.core.settings import find_spelling, plain_spelling

MAX_BYTES = 1_000_000
MAX_NODES = 100_000  # aliases can expand a small file without bound
_MAX_LEVELS = 50
_IN_PYTHON = "The scenario"

KeyPath = tuple[str, ...]


def _key_path(parts: Any) -> KeyPath:
    return tuple(plain_spelling(part) for part in parts)


class _WrittenFloat(float):
    """Where a setting takes a code, 250.10 is not 250.1."""

    as_written: str


class _Loader(yaml.SafeLoader):
    """YAML 1.1 would turn the code 042 into 34, 10:30 into 630, the category on into yes, and 2019-01-31 into
    a date. They stay text, which a setting that takes a number or a switch still reads."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        if kind is yaml.ScalarNode and re.fullmatch(r"(?i)[-+]?0\d+|\d[\d.]*[:-].*|on|off", value):
            return self.DEFAULT_SCALAR_TAG
        return str(super().resolve(kind, value, implicit))

    def written_float(self, node: yaml.ScalarNode) -> float:
        number = _WrittenFloat(self.construct_yaml_float(node))
        number.as_written = node.value
        return number


_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.written_float)


def _key_lines(root: yaml.Node | None, place: object) -> dict[KeyPath, int]:
    """Each key's line. It refuses an alias bomb before anything has expanded it."""
    lines: dict[KeyPath, int] = {}
    pending: list[tuple[KeyPath, yaml.Node | None]] = [((), root)]
    count = 0
    while pending:
        parent, node = pending.pop()
        children = []
        if isinstance(node, yaml.MappingNode):
            children = [(key.value, key.start_mark.line, value) for key, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            children = [(index, item.start_mark.line, item) for index, item in enumerate(node.value)]
        seen = set()
        for key, line, child in children:
            if isinstance(key, list):
                raise FedsimError(f"{place}, line {line + 1}: a key must be a name. Put it in quotes.")
            if str(key) in seen:
                raise FedsimError(f"{place}, line {line + 1}: '{key}' is given twice. Keep one.")
            seen.add(str(key))
            lines[(*parent, plain_spelling(key))] = line + 1
            pending.append(((*parent, plain_spelling(key)), child))
        count += len(children)
        if count > MAX_NODES or len(parent) > _MAX_LEVELS:
            raise _too_large(place)
    return lines


def _too_large(place: object) -> FedsimError:
    return FedsimError(f"{place} expands to over {MAX_NODES:,} keys or {_MAX_LEVELS} levels. Remove aliases.")


def _plain_copy(given: Any, place: object) -> Any:
    """Python's values as YAML would give them: dicts, lists and plain numbers."""
    visited = itertools.count()

    def copy(value: Any, level: int) -> Any:
        if next(visited) > MAX_NODES or level > _MAX_LEVELS:
            raise _too_large(place)
        value = value.tolist() if hasattr(value, "tolist") else value  # from NumPy or pandas
        if isinstance(value, Mapping):
            return {key: copy(item, level + 1) for key, item in value.items()}
        return [copy(item, level + 1) for item in value] if isinstance(value, list | tuple | range) else value

    return copy(given, 0)


def parse_assignment(text: str) -> tuple[str, Any]:
    """`dotted.key=value`, where the value is YAML."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise FedsimError(f"--set {text:.200}: write it as dotted.key=value, such as min_cell=1.")
    try:
        _key_lines(yaml.compose(value, _Loader), f"--set {key}")
        return key.strip(), yaml.load(value, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError):
        raise FedsimError(
            f"--set {text:.200}: the value is not valid YAML. Write a list as [0, 1]."
        ) from None


def with_value(section: Mapping[str, Any], dotted: str, value: Any) -> dict[str, Any]:
    """A copy with one key set. Nothing is changed in place, since YAML aliases share their mappings."""
    name, _, rest = dotted.partition(".")
    key = name if (found := find_spelling(name, section)) is None else found
    if rest:
        below = section.get(key)
        if isinstance(below, str):  # the short form of a choice, as in `model: prism`
            below = {"name": below}
        if below is not None and not isinstance(below, dict):
            raise ValueError(f"'{name}' has no keys of its own. Set '{name}' whole.")
        value = with_value(below or {}, rest, value)
    return {**section, key: value}


class Document:
    def __init__(self, given: Path | Mapping[str, Any]) -> None:
        self.path = given if isinstance(given, Path) else None
        self._lines: dict[KeyPath, int] = {}
        self._assigned: dict[KeyPath, str] = {}
        self.content: dict[str, Any] = (
            self._read(given) if isinstance(given, Path) else _plain_copy(given, _IN_PYTHON)
        )

    @property
    def folder(self) -> Path:
        """What its paths are relative to."""
        return self.path.parent if self.path else Path()

    def _read(self, path: Path) -> dict[str, Any]:
        if path.stat().st_size > MAX_BYTES:
            raise FedsimError(f"{path} is over {MAX_BYTES:,} bytes. Check the path.")
        text = path.read_bytes()
        try:
            self._lines = _key_lines(yaml.compose(text, _Loader), path)
            content = yaml.load(text, _Loader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise FedsimError(
                f"{path}, line {line}: not valid YAML ({error.problem}). "
                "Use plain spaces, write 'key: value', and close every quote and bracket."
            ) from None
        except yaml.YAMLError:
            raise FedsimError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise FedsimError(f"{path}: not valid YAML ({error}). Put text in quotes.") from None
        if not isinstance(content, dict):
            raise FedsimError(f"{path}, line 1: this file takes 'key: value' lines.")
        return content

    def assign(self, overrides: Mapping[str, Any]) -> None:
        for dotted, value in overrides.items():
            if dotted.count(".") > _MAX_LEVELS:
                raise _too_large(f"--set {dotted:.200}")
            try:
                self.content = with_value(self.content, dotted, _plain_copy(value, f"--set {dotted}"))
            except ValueError as error:
                raise FedsimError(f"--set {dotted}: {error}") from None
            self._assigned[_key_path(dotted.split("."))] = dotted

    def was_assigned(self, *keys: str) -> bool:
        return any(keys[: len(path)] == path for path in self._assigned)

    def place(self, *keys: object) -> str:
        """Where the user wrote a key, or else its nearest parent."""
        path = _key_path(keys)
        for assigned, dotted in self._assigned.items():
            if path[: len(assigned)] == assigned or (
                assigned[: len(path)] == path and path not in self._lines
            ):
                return f"--set {dotted}"
        while path and path not in self._lines:
            path = path[:-1]
        return f"{self.path}, line {self._lines.get(path, 1)}" if self.path else _IN_PYTHON

    @contextmanager
    def checking(self, *section: object, written_at: tuple[str, ...] = ()) -> Iterator[None]:
        """Turns a validation error within a section into one line that names its place.

        `written_at` is the place to name for values that come from elsewhere, such as a sweep.
        """
        try:
            yield
        except ValidationError as failure:
            # A mistyped key also makes the right one go missing; the typing error is the cause.
            error = min(failure.errors(), key=lambda error: error["type"] == "missing")
            keys = [*section, *(key for key in error["loc"] if key != "[key]")]
            message = error["msg"].removeprefix("Value error, ")
            if error["type"] == "key":
                keys.append(error["ctx"]["key"])
            elif error["type"] == "missing":
                message = "this key is missing. Add it."
            elif error["type"] in ("tuple_type", "list_type"):
                message = f"this takes a list. Write it in brackets, as [{error['input']}]."
            elif error["type"] in ("model_type", "dict_type"):
                message = f"this takes 'key: value' lines below it, not {error['input']!r:.60}."
            elif error["type"] != "value_error":
                message = f"{message[0].lower()}{message[1:]} (got {error['input']!r:.60})."
            raise FedsimError(
                f"{self.place(*written_at or keys)}: {'.'.join(map(str, keys))}: {message}"
            ) from None
        except ValueError as error:
            raise FedsimError(
                f"{self.place(*written_at or section)}: {'.'.join(map(str, section))}: {error}"
            ) from None
