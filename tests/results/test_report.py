import json
import shlex
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from fedsim.cli import main
from fedsim.cli.run import run
from fedsim.metrics import Histogram
from fedsim.report import curves
from fedsim.report.method import command_line
from fedsim.report.page import write_report
from fedsim.results.tables import write_tables
from fedsim.study.record import DeploymentNotes, RunRecord

QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{part}" for part in QUIET)]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def visit(browser):
    """Opens a folder's report, and fails the test on any console message, error, dialog or request."""
    page, trouble = browser.new_page(offline=True), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(what))
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))

    def open_report(folder):
        page.goto(write_report(folder).as_uri())
        return page

    yield open_report
    page.close()
    assert [each for each in trouble if not str(each).startswith("data:")] == []


def saved(page, name):
    with page.expect_download() as download:
        page.locator(f"button[data-file='{name}']").click()
    return download.value.path().read_bytes()


def test_the_report_opens_offline_with_every_section_and_names_as_text(study, predictions, visit):
    page = visit(study.folder)
    assert page.locator("h2").all_inner_texts() == [
        *("Verdict", "Arms compared", "Gain per hospital", "Score over time", "Forgetting", "Curves"),
        *("Calibration and alerts", "Drift and the gate", "Subgroups", "Sweeps", "PRISM explained"),
        *("Cost", "Cohort", "Repeat this run"),
    ]
    gain = study.comparisons.query(
        "headline and reference == 'local' and metric == 'within_site_auroc'"
    ).iloc[0]
    verdict = page.locator("#verdict").inner_text()
    assert f"{gain['difference']:+.3f} (95% interval {gain['low']:+.3f} to {gain['high']:+.3f})" in verdict
    assert "Data: simulated" in verdict
    sites = set(predictions("local")["site"])
    assert sites <= set(page.locator("td").all_inner_texts())
    assert {*sites, "<b>rare</b>"} <= set(page.locator("svg text").all_text_contents())
    assert page.locator("h1").inner_text() == "</title><script>alert(2)</script>"
    assert (page.locator("img, b").count(), page.locator("script").count()) == (0, 1)
    assert "nan" not in page.content().split("<body>")[1].lower()


def test_figures_and_tables_can_be_saved(study, visit):
    page = visit(study.folder)
    best = study.comparisons.query("headline and reference == 'local'")["arm"].iloc[0]
    drawing = ElementTree.fromstring(saved(page, f"gain-{best}.svg"))
    texts = [text.text for text in drawing.iterfind(".//{http://www.w3.org/2000/svg}text")]
    assert "=1+1" in texts
    assert texts[-1].startswith("Simulated data")
    picture = saved(page, "curves.png")
    assert (picture[1:4], int.from_bytes(picture[16:20])) == (b"PNG", 3 * 960)
    row = study.summary.iloc[0]
    scores = "{:.3f} ({:.3f} to {:.3f}) SD {:.3f}".format(
        *(row[f"within_site_auroc{part}"] for part in ("", "_low", "_high", "_sd"))
    )
    assert f"| local | {scores} |" in saved(page, "results.md").decode()
    assert f"local & {scores} &" in saved(page, "results.tex").decode()
    assert r"St\_Mary's \| 50% \& \\bf \[x\](y)" in saved(page, f"hospitals-{best}.md").decode()
    latex = saved(page, f"hospitals-{best}.tex").decode()
    assert r"St\_Mary's \textbar{} 50\% \& \textbackslash{}bf {[}x{]}(y)" in latex


def test_a_tiny_study_shows_no_hospital_subgroup_or_curve(run_study, visit):
    tiny = {
        "data.split.test": 0.008,
        "seeds": [0],
        "models.prism.calibration": False,
        "models.prism.prototypes": 0,
    }
    results = run_study(arms=["local", "federated"], overrides=tiny | {"min_cell": 1})
    assert 0 < results.summary["events"].max() < 5
    page = visit(results.folder)
    assert "Too few events to tell." in page.locator("#verdict").inner_text()
    assert page.locator("[data-file^=hospitals], [data-file^=subgroups], [data-file^=curves]").count() == 0
    assert page.locator("[data-file^=results], [data-file^=prototype]").count() == 0
    assert "with the outcome" not in page.locator("main > section:not(#verdict)").first.inner_text()
    assert page.locator("[data-file='attention.svg']").count() == 1
    assert page.locator("[data-file^=calibrated]").count() == 0


def test_the_report_is_rebuilt_without_predictions_or_models(study, tmp_path):
    folder = tmp_path / "copy"
    unwanted = shutil.ignore_patterns("predictions.parquet", "model", "report.html")
    shutil.copytree(study.folder, folder, ignore=unwanted)
    assert CliRunner().invoke(main, ["report", str(folder)]).exit_code == 0
    page = (folder / "report.html").read_text()
    assert page == write_report(study.folder).read_text()
    assert "visit-" not in page


def test_a_run_whose_arms_all_failed_still_gets_a_report(study, tmp_path):
    record = RunRecord.read(study.folder)
    record.end({"local": "why"})
    record.write(tmp_path)
    write_tables(tmp_path, record, [])
    assert "Arm local failed" in write_report(tmp_path).read_text()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("run.json", None, "has no run.json"),
        ("run.json", '{"format_version": 1, "status": "running"}', "is damaged at scenario"),
        ("summary.csv", "a,b\n1,2\n", "summary.csv is missing or damaged"),
        ("arms/local/seed-0/scores.parquet", "x", "scores.parquet is missing or damaged"),
    ],
)
def test_a_bad_folder_gets_one_line_and_keeps_its_report(study, tmp_path, name, content, words):
    folder = shutil.copytree(study.folder, tmp_path / "copy")
    (folder / "report.html").write_text("earlier")
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    result = CliRunner().invoke(main, ["report", str(folder)])
    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert words in result.output
    assert (folder / "report.html").read_text() == "earlier"


def test_the_command_parses_back_to_the_same_choices(study):
    record = RunRecord.read(study.folder)
    record.invocation.overrides |= {"a.rate": 1e-5, "a.text": "007", "a.map": {"b": None}}
    record.invocation.arms = ["local", "twin"]
    parsed = run.make_context("run", shlex.split(command_line(record))[2:]).params
    assert {key: parsed[key] for key in dict(record.invocation)} == dict(record.invocation) | {
        "arms": ("local", "twin")
    }


def test_a_deployment_is_repeated_with_the_server_command(study):
    record = RunRecord.read(study.folder)
    record.invocation.scenario, record.invocation.arms, record.invocation.overrides = (
        "my study.yaml",
        ["a"],
        {},
    )
    record.deployment = DeploymentNotes(study="1", sites={}, served=[])
    words = shlex.split(command_line(record))
    assert words[:3] + words[-2:] == ["fedsim", "server", "my study.yaml", "--arm", "a"]


def test_a_run_that_has_not_ended_gets_no_report(study, tmp_path):
    RunRecord.read(study.folder).model_copy(update={"status": "running"}).write(tmp_path)
    assert "has not ended" in CliRunner().invoke(main, ["report", str(tmp_path)]).output


def test_a_record_opens_whole_with_unknown_settings_and_imports_no_model(study, tmp_path, monkeypatch):
    folder = shutil.copytree(study.folder, tmp_path / "copy")
    (tmp_path / "theirs.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    stored = json.loads((folder / "run.json").read_text())
    stored["scenario"]["arms"]["twin"] |= {"model": {"name": "theirs:Model", "width": 3}, "retired": [1]}
    stored["scenario"]["arms"]["local"]["training"]["rounds"] = "as many as it takes"
    (folder / "run.json").write_text(text := json.dumps(stored, indent=2) + "\n")
    RunRecord.read(folder).write(folder)
    assert (folder / "run.json").read_text() == text
    assert "twin" in write_report(folder).read_text()


def test_curves_match_scikit_learn():
    random = np.random.default_rng(0)
    log_odds = random.permutation(np.linspace(-4, 2, 2_000))
    risks = 1 / (1 + np.exp(-log_odds))
    labels = random.random(2_000) < risks
    histogram = Histogram.of(log_odds, labels)
    false, true, _ = roc_curve(labels, risks, drop_intermediate=False)
    for at, value in curves.roc(histogram)[1:]:
        assert value == pytest.approx(np.interp(at, false, true))
    precision, recall, _ = precision_recall_curve(labels, risks)
    for at, value in curves.precision_recall(histogram):
        assert value == pytest.approx(precision[recall >= at - 1e-12][-1])
    observed, predicted = calibration_curve(labels, risks, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(curves.calibration(histogram, 1), np.c_[predicted, observed], atol=1e-5)
    assert observed[0] * 200 < 12 <= sum(observed[:2]) * 200
    assert curves.calibration(histogram, 12)[0] == pytest.approx(
        (predicted[:2].mean(), observed[:2].mean()), abs=1e-5
    )
