"""The manual's picture of the application: python -m tests.web.picture docs/images/web.png"""

import sys
import tempfile
from pathlib import Path

from tests.web.browser import chromium
from tests.web.serving import Server

_SETTLE_MS = 1000


def main(png):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder, "store.sqlite"))
        try:
            with chromium(server.url, height=950) as browser:
                page = browser.new_page()
                page.goto(f"{server.url}/#/new/gpt3-175b")
                page.locator("input.title").fill("GPT-3 175B on eight DGX A100 nodes")
                page.get_by_role("button", name="Save", exact=True).click()
                page.wait_for_url("**/configurations/1")
                page.locator(".toast").wait_for(state="detached")
                page.locator(".estimate .js-plotly-plot").nth(1).wait_for()
                page.mouse.move(0, 0)
                page.wait_for_timeout(_SETTLE_MS)
                page.screenshot(path=png)
        finally:
            server.stop()


if __name__ == "__main__":
    main(sys.argv[1])
