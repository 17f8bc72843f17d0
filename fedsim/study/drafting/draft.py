"""A scenario in the making, and its text."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

SEEDS = [0, 1, 2]
ARMS = {
    "centralized": {"scope": "centralized"},
    "centralized-logistic": {"scope": "centralized", "model": "logistic"},
    "centralized-lightgbm": {"scope": "centralized", "model": "lightgbm"},
    "local": {"scope": "local"},
    "local-logistic": {"scope": "local", "model": "logistic"},
    "local-lightgbm": {"scope": "local", "model": "lightgbm"},
    "federated": {"scope": "federated"},
    "federated-logistic": {"scope": "federated", "model": "logistic"},
}
_LONGEST_LINE = 110


@dataclass
class Draft:
    data: dict[str, Any]
    comments: dict[tuple[str, ...], str] = field(default_factory=dict)  # by the keys below `data`
    giveaways: dict[str, str] = field(default_factory=dict)  # columns, and how each tells the label
    left_out: dict[str, str] = field(default_factory=dict)  # other columns, and why
    used: set[str] = field(default_factory=set)  # columns with a role, such as the id

    def guess(self, key: str, value: Any, comment: str = "") -> None:
        """What the user has stated stays."""
        if key not in self.data:
            self.data[key] = value
            if comment:
                self.comments[key,] = comment

    def text(self, out: Path) -> str:
        run = shlex.quote(out.name)
        lines = [
            _comment("Drafted by fedsim init. Check each guess, then:"),
            "#",
            _comment(f"  fedsim data inspect {run}"),
            _comment(f"  fedsim run {run}"),
            "#",
            "# No table says when a value became known. Remove features from after the moment of prediction.",
            f"description: {_flow('Predicting ' + self.data['label']['column'])}",
            f"seeds: {_flow(SEEDS)}",
            "",
            "data:",
            *self._entries(self.data, ()),
        ]
        for title, columns in (
            ("Left out, since they may give the label away:", self.giveaways),
            ("Also left out:", self.left_out),
        ):
            if columns:
                lines += [
                    "",
                    f"  # {title}",
                    *(f"  {_comment(f'  {name}: {why}')}" for name, why in columns.items()),
                ]
        lines += [
            "",
            "# Training together is compared with the best way to pool all records, and to train alone.",
        ]
        lines += ["arms:", *(f"  {name}: {_flow(arm)}" for name, arm in ARMS.items())]
        if "periods" in self.data:
            lines += ["  # Period by period:", "  # federated-replay: {arrival: incremental, memory: replay}"]
        return "\n".join([*lines, ""])

    def _entries(self, section: dict[str, Any], parents: tuple[str, ...]) -> Iterator[str]:
        indent = "  " * (len(parents) + 1)
        for key, value in section.items():
            keys = (*parents, key)
            comment = f"  {_comment(self.comments[keys])}" if keys in self.comments else ""
            line = f"{indent}{_flow(key)}: {_flow(value)}"
            if (
                not value
                or not isinstance(value, dict | list)
                or (len(line) <= _LONGEST_LINE and keys not in (("features",), ("codes",)))
            ):
                yield line + comment
            else:
                yield f"{indent}{_flow(key)}:{comment}"
                if isinstance(value, dict):
                    yield from self._entries(value, keys)
                else:
                    yield from (f"{indent}  - {_flow(item)}" for item in value)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """A name with a line break still takes one line."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if text.isprintable() else '"')


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_multi_representer(float, _Dumper.represent_float)


def _flow(value: Any) -> str:
    options: Any = {"default_flow_style": True, "allow_unicode": True, "sort_keys": False, "width": 2**30}
    return str(yaml.dump([value], Dumper=_Dumper, **options)).strip()[1:-1]


def _comment(text: str) -> str:
    return f"# {printable(text)}"


def printable(text: str) -> str:
    """A name from a table must not end a comment, or steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
