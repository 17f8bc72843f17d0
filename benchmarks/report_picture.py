"""Redraws docs/report.png, the top of a report: python benchmarks/report_picture.py RUN_FOLDER"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from fedsim.report.page import write_report

QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]

with sync_playwright() as playwright:
    flags = ["--no-first-run", *(f"--disable-{part}" for part in QUIET)]
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
    page = browser.new_page(viewport={"width": 1020, "height": 900}, device_scale_factor=1.5)
    page.goto(write_report(Path(sys.argv[1]).resolve()).as_uri())
    figure = page.locator("figure").first.bounding_box()
    top = {"x": 0, "y": 0, "width": 1020, "height": figure["y"] + figure["height"] + 12}
    page.screenshot(path=Path(__file__).parents[1] / "docs" / "report.png", full_page=True, clip=top)
