"""Results that show themselves, in a notebook or at Python's prompt."""

import io
from dataclasses import dataclass
from html import escape

import pandas as pd
from rich.console import Console

from fedsim.results.caveats import caveats
from fedsim.results.tables import Results
from fedsim.results.terminal import arms_table, show_results
from fedsim.results.verdicts import Findings
from fedsim.results.wording import origin_text
from fedsim.study.job_folder import REPORT_FILE
from fedsim.study.record import RunRecord


@dataclass(frozen=True, repr=False)
class ShownResults(Results):
    record: RunRecord

    def __repr__(self) -> str:
        text = io.StringIO()
        show_results(Console(file=text, force_jupyter=False, color_system=None), self, self.record)
        return text.getvalue().strip()

    def _repr_html_(self) -> str:
        headings, rows = arms_table(self.summary, len(self.record.cohort.sites) > 1)
        table = pd.DataFrame(rows, columns=[heading.replace("\n", " ") for heading in headings])
        parts = [table.to_html(index=False, border=0)]
        for question, answers in Findings(self, self.record).answers().items():
            lines = [line for each in answers for line in (f"{each.lead} {each.detail}", *each.points)]
            items = "".join(f"<li>{escape(line)}</li>" for line in lines)
            parts.append(f"<p><b>{escape(question)}</b></p><ul>{items}</ul>")
        notes = [f"{origin_text(self.record.provenance).capitalize()}.", *caveats(self, self.record)]
        parts += [f"<p>{escape(note)}</p>" for note in (*notes, f"Report: {self.folder / REPORT_FILE}")]
        # The classes keep a notebook from typesetting what lies between dollar signs in a name.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
