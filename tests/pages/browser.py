"""Lends a page in Chromium to a test.

Each line of input names a method of Playwright's `Page` and its keyword arguments. Each line of
output has the result, and what has gone wrong in the page or has been fetched since the last line.
"""

import json
import shutil
import sys

from playwright.sync_api import ConsoleMessage, sync_playwright

PATIENCE_MS = 120_000
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--no-proxy-server",
]


def main() -> None:
    faults: list[str] = []
    fetched: list[str] = []

    def note(message: ConsoleMessage) -> None:
        # The tests refuse keys and stop proxies on purpose.
        if not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1200, "height": 900})
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", note)
        page.on("request", lambda request: fetched.append(request.url))
        for line in sys.stdin:
            method, arguments = json.loads(line)
            result = getattr(page, method)(**arguments)
            answer = {"result": result, "faults": faults, "fetched": fetched}
            print(json.dumps(answer, default=lambda _: None), flush=True)
            fetched.clear()


if __name__ == "__main__":
    main()
