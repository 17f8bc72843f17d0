"""Puts the report together."""

from pathlib import Path

import jinja2

from fedsim.core.storage import write_file
from fedsim.report import curves, exports, hospitals, method, over_time, prism, scores
from fedsim.report.finished_run import FinishedRun
from fedsim.results.caveats import caveats
from fedsim.results.wording import origin_text
from fedsim.study.job_folder import REPORT_FILE

# A section that yields nothing is left out.
_SECTIONS = {
    "Arms compared": scores.arms_compared,
    "By hospital size": hospitals.by_size,
    "Gain per hospital": hospitals.gain_per_hospital,
    "Held-out hospitals": hospitals.held_out,
    "Score over time": over_time.score_over_time,
    "Forgetting": over_time.forgetting,
    "Curves": curves.curves,
    "Calibration and alerts": scores.clinical_measures,
    "Drift and the gate": over_time.drift,
    "Subgroups": scores.subgroups,
    "Sweeps": scores.sweeps,
    "PRISM explained": prism.prism_explained,
    "Cost": method.cost,
    "Cohort": method.cohort,
    "Repeat this run": method.repeat,
}


def write_report(folder: Path) -> Path:
    """From run.json, the tables and the jobs' logs and histograms. It reads no patient's record."""
    run = FinishedRun.open(folder)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        record=run.record,
        origin=f"{origin_text(run.record.provenance).capitalize()}.",
        findings=run.findings.answers(),
        caveats=caveats(run.results, run.record),
        sections={title: blocks for title, section in _SECTIONS.items() if (blocks := list(section(run)))},
        exports={"md": ("Markdown", exports.markdown), "tex": ("LaTeX", exports.latex)},
    )
    write_file(folder / REPORT_FILE, page.encode(), shared=True)
    return folder / REPORT_FILE
