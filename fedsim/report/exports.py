"""A table as Markdown or LaTeX, in which names stay text."""

import re
from collections.abc import Callable, Sequence

from fedsim.report.blocks import Table

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # after \\, these would be read as its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def markdown(table: Table, origin: str) -> str:
    alignment = [":--" if index < table.text_columns else "--:" for index in range(len(table.headings))]
    heading, *rows = _cells(table, _markdown_text)
    lines = [f"| {' | '.join(row)} |" for row in (heading, alignment, *rows)]
    return "\n".join([*lines, "", _markdown_text(f"{table.caption} {origin}"), ""])


def latex(table: Table, origin: str) -> str:
    heading, *rows = (" & ".join(row) + r" \\" for row in _cells(table, _latex_text))
    alignment = "l" * table.text_columns + "r" * (len(table.headings) - table.text_columns)
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{_latex_text(f'{table.caption} {origin}')}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\hline", heading, r"\hline", *rows, r"\hline"),
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    )


def _cells(table: Table, escape: Callable[[str], str]) -> Sequence[Sequence[str]]:
    return [[escape(cell) for cell in row] for row in (table.headings, *table.rows)]


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))


def _latex_text(text: str) -> str:
    escaped = " ".join(text.split()).translate(str.maketrans(_LATEX))
    return re.sub(r"(?<![\w.-])-(?=\d+\.\d)", "$-$", escaped)
