"""How large is a large trace's page, and how soon can it be used?

    python benchmarks/page_speed.py TRACE [--megabytes 500] [--rounds 5]

TRACE is a real torch trace, which is tiled to that size in a temporary folder. Making the page is
timed beside `report` without it, in turns. A page is usable once its timeline is drawn and a
table has been sorted, counted from when a new headless Chromium is told to open the file. The peer
for that is a bare page that only parses the same report as JSON. Times are medians.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright
from tiling import tile
from trace_reading import peak_megabytes, seconds

NEXT_FRAME = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def opened(chromium, file, is_ours):
    """The seconds until it is usable, and those of one step of zooming."""
    browser = chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    start = time.perf_counter()
    page.goto(file.as_uri())
    if is_ours:
        page.wait_for_function("() => /Showing/.test(document.querySelector('.window').innerText)")
        page.locator("th button", has_text="Mean").first.dispatch_event("click")
    page.evaluate(NEXT_FRAME)
    usable = time.perf_counter()
    if is_ours:
        page.get_by_text("Zoom in", exact=True).dispatch_event("click")
        page.evaluate(NEXT_FRAME)
    zoomed = time.perf_counter()
    browser.close()
    return usable - start, zoomed - usable


def said(times):
    return f"{statistics.median(times):.2f} s ({min(times):.2f}-{max(times):.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trace", type=Path)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        trace, ours, bare = (Path(folder, name) for name in ("t.json", "ours.html", "bare.html"))
        tile(arguments.trace, trace, arguments.megabytes * 10**6)
        plain = [sys.executable, "-m", "kernscope", "report", str(trace)]
        paged = [*plain, "--html", str(ours)]
        without, with_page = zip(
            *((seconds(plain), seconds(paged)) for _ in range(arguments.rounds)), strict=True
        )
        data = subprocess.run([*plain, "--json"], capture_output=True, text=True, check=True).stdout
        bare.write_text(
            "<script>document.title = ({}).path</script>".format(data.replace("<", " "))
        )
        rounds = [
            (*opened(playwright.chromium, ours, True), opened(playwright.chromium, bare, False)[0])
            for _ in range(arguments.rounds)
        ]
        usable, zoom, peer = zip(*rounds, strict=True)

        def ratio(a, b):
            return f"{statistics.median(a) / statistics.median(b):.1f}×"

        print(f"trace {trace.stat().st_size / 1e6:.0f} MB, page {ours.stat().st_size / 1e6:.2f} MB")
        print(f"made in {said(with_page)}, {ratio(with_page, without)} report's {said(without)}")
        print(f"memory {peak_megabytes(paged):.0f} MB, and report's {peak_megabytes(plain):.0f} MB")
        print(f"usable in {said(usable)}, {ratio(usable, peer)} the bare page's {said(peer)}")
        print(f"a step of zoom takes {said(zoom)}")


if __name__ == "__main__":
    main()
