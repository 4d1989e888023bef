"""Takes the README's picture: python -m tests.page.screenshot FILE [light|dark]"""

import sys
import tempfile
from pathlib import Path

from tests.page.support import chromium, deployment, reserve, serving


def main(path, scheme="light"):
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(Path(folder), "--demo") as server,
        chromium() as browser,
    ):
        reserve(server, "translate", "team-b", "20Gi")
        page = browser.new_page(viewport={"width": 1280, "height": 800}, color_scheme=scheme)
        page.goto(server.url)
        page.get_by_label("Manifest").fill(deployment(2, 10240).rstrip())
        page.get_by_role("button", name="Ask").click()
        page.locator("#answer h3").wait_for()
        page.screenshot(path=path, full_page=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
