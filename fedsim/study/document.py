"""A scenario's YAML with `--set` applied, and the place that each key came from."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from fedsim.core.errors import FedsimError
from fedsim.core.settings import plain_spelling

MAX_BYTES = 1_000_000
MAX_NODES = 100_000  # aliases can expand a small file without bound

KeyPath = tuple[str, ...]


def _key_path(parts: Any) -> KeyPath:
    return tuple(plain_spelling(part) for part in parts)


def parse_assignment(text: str) -> tuple[str, Any]:
    """`dotted.key=value`, where the value is YAML."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise FedsimError(f"--set {text}: write it as dotted.key=value, such as min_cell=1.")
    try:
        return key.strip(), yaml.safe_load(value)
    except (yaml.YAMLError, ValueError):
        raise FedsimError(f"--set {text}: the value is not valid YAML. Write a list as [0, 1].") from None


def with_value(section: Mapping[str, Any], dotted: str, value: Any) -> dict[str, Any]:
    """A copy with one key set. Nothing is changed in place, since YAML aliases share their mappings."""
    name, _, rest = dotted.partition(".")
    key = next((key for key in section if plain_spelling(key) == plain_spelling(name)), name)
    if rest:
        below = section.get(key)
        if isinstance(below, str):  # the short form of a choice, as in `model: prism`
            below = {"name": below}
        if below is not None and not isinstance(below, dict):
            raise ValueError(f"'{name}' has no keys of its own. Set '{name}' whole.")
        value = with_value(below or {}, rest, value)
    return {**section, key: value}


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[KeyPath, int] = {}
        self._assigned: dict[KeyPath, str] = {}
        if path.stat().st_size > MAX_BYTES:
            raise FedsimError(f"{path} is over {MAX_BYTES:,} bytes. Check the path.")
        text = path.read_bytes()
        try:
            self._note_lines(yaml.compose(text, yaml.SafeLoader))
            content = yaml.safe_load(text)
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
        self.content: dict[str, Any] = content

    def _note_lines(self, root: yaml.Node | None) -> None:
        pending: list[tuple[KeyPath, yaml.Node | None]] = [((), root)]
        while pending:
            parent, node = pending.pop()
            children = []
            if isinstance(node, yaml.MappingNode):
                children = [(key.value, key.start_mark.line, value) for key, value in node.value]
            elif isinstance(node, yaml.SequenceNode):
                children = [(index, item.start_mark.line, item) for index, item in enumerate(node.value)]
            seen = set()
            for key, line, child in children:
                if str(key) in seen:
                    raise FedsimError(f"{self.path}, line {line + 1}: '{key}' is given twice. Keep one.")
                seen.add(str(key))
                self._lines[(*parent, plain_spelling(key))] = line + 1
                pending.append(((*parent, plain_spelling(key)), child))
            if len(self._lines) > MAX_NODES or len(parent) > 50:
                raise FedsimError(
                    f"{self.path} expands to over {MAX_NODES:,} keys or 50 levels. Remove aliases."
                )

    def assign(self, overrides: Mapping[str, Any]) -> None:
        for dotted, value in overrides.items():
            try:
                self.content = with_value(self.content, dotted, value)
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
        return f"{self.path}, line {self._lines.get(path, 1)}"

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
