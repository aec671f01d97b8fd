"""Writes images/report.png, the top of an example's report. It needs chromium.

python docs/report_picture.py
"""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import kelisim

DOCS = Path(__file__).resolve().parent
SCENARIO = DOCS.parent / "examples" / "gpt3-175b.yaml"
PICTURE = DOCS / "images" / "report.png"
_WIDTH_PX, _MARGIN_PX = 1280, 11


def photograph(report: Path, picture: Path, first: str, last: str) -> None:
    """From the top of one element of a report's page to the bottom of another, by selector."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": _WIDTH_PX, "height": 4000}, offline=True)
        page.goto(report.resolve().as_uri())
        page.locator(f"{last} .main-svg").last.wait_for()
        page.wait_for_function(
            "[...document.querySelectorAll('.kr-plot')].every("
            "plot => plot.data || plot.getBoundingClientRect().top > innerHeight)"
        )
        page.add_style_tag(content=".modebar-container { display: none; }")
        above, below = (page.locator(each).bounding_box() for each in (first, last))
        top, bottom = max(0, above["y"] - _MARGIN_PX), below["y"] + below["height"] + _MARGIN_PX
        page.screenshot(
            path=picture, clip={"x": 0, "y": top, "width": _WIDTH_PX, "height": bottom - top}
        )
        browser.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        kelisim.write_report(kelisim.simulate(SCENARIO), written := Path(folder, "report.html"))
        photograph(written, PICTURE, "header", "[data-chart=memory]")
