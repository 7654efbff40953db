"""The page of a large trace and of a job with many ranks: its size, start and frame rate."""

import argparse
import os
import shutil
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.harness import STALLMAP, Scoreboard, measure, workspace
from benchmarks.traces.generate import write_rank

RANK_BYTES = 400_000
REPEATS = 3
CANVAS = "#timeline .lanes canvas"
_PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
_PAN = """async (canvas, frames) => {
    const frame = () => new Promise(requestAnimationFrame);
    const [readout, seen, start] = [document.querySelector("#timeline output"), [], await frame()];
    let now = start;
    for (let count = 0; count < frames; count++) {
        canvas.dispatchEvent(new WheelEvent("wheel", { deltaX: count % 40 < 20 ? 4 : -4 }));
        now = await frame();
        seen.push(readout.value);
    }
    if (new Set(seen).size < 10) throw new Error("the view did not move");
    return (1000 * frames) / (now - start);
}"""


def pages(gigabytes: float, ranks: int) -> Iterator[tuple[str, Path]]:
    folder = workspace("page")
    trace, job = folder / f"{gigabytes:g}GB.json", workspace(f"page/{ranks}")
    if not trace.exists():
        write_rank(trace, target_bytes=round(gigabytes * 1e9))
    for rank in range(ranks):
        if not (path := job / f"rank{rank}.json").exists():
            write_rank(path, rank, ranks, RANK_BYTES, straggler=ranks * 2 // 3)
    for name, source in ((f"{gigabytes:g} GB trace", trace), (f"{ranks:,} ranks", job)):
        page = folder / f"{source.stem}.html"
        measure([*STALLMAP, "report", source, "--no-cache", "-o", page])
        yield name, page


def opened(browser: Browser, path: Path) -> tuple[Page, float]:
    """The page, and the seconds from opening it until its timeline has drawn a zoom."""
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    start = time.perf_counter()
    page.goto(f"{path.as_uri()}#timeline")
    page.press(CANVAS, "w")
    page.evaluate(_PAINTED)
    return page, time.perf_counter() - start


def judge(board: Scoreboard, browser: Browser, name: str, path: Path) -> None:
    board.at_most(f"{name}, size", path.stat().st_size / 1e6, 15, " MB")
    starts, rates = [], []
    for _ in range(REPEATS):
        page, seconds = opened(browser, path)
        starts.append(seconds)
        rates.append(page.locator(CANVAS).evaluate(_PAN, 120))
        page.close()
    board.at_most(f"{name}, usable after", statistics.median(starts), 2, " s")
    board.at_least(f"{name}, panning", statistics.median(rates), 30, " frames/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=3)
    parser.add_argument("--ranks", type=int, default=1024)
    options, board = parser.parse_args(), Scoreboard()
    written = list(pages(options.gigabytes, options.ranks))
    chromium = os.environ.get("STALLMAP_CHROMIUM") or shutil.which("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        for name, path in written:
            judge(board, browser, name, path)
    board.finish()


if __name__ == "__main__":
    main()
