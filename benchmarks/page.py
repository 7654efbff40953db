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
REPEATS = 5
CANVAS = "#timeline .lanes canvas"
_PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
_WATCH = """window.freezes = [];
new PerformanceObserver((frames) => freezes.push(...frames.getEntries().map((one) => one.duration)))
    .observe({ type: "long-animation-frame", buffered: true });"""
_DRAWN = """async (chart) => {
    do await new Promise(requestAnimationFrame); while (!chart.querySelector(".main-svg"));
    await new Promise(requestAnimationFrame);
}"""
_WIDEN = """(canvas) => {
    const press = (key) => canvas.dispatchEvent(new KeyboardEvent("keydown", { key }));
    [..."s".repeat(40), "w"].forEach(press);
}"""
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
    """The page, once its verdict is there, and the time at which it was asked for."""
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.add_init_script(_WATCH)
    start = time.perf_counter()
    page.goto(path.as_uri())
    page.wait_for_selector("h1")
    return page, start


def in_the_timeline(browser: Browser, path: Path) -> dict[str, float]:
    """A user follows a link to the timeline, zooms, and pans at once, while the charts start."""
    page, start = opened(browser, path)
    page.locator("a[href='#timeline']").last.click()
    page.press(CANVAS, "w")
    page.evaluate(_PAINTED)
    usable = time.perf_counter() - start
    page.locator(CANVAS).evaluate(_WIDEN)
    rate = page.locator(CANVAS).evaluate(_PAN, 120)
    page.close()
    return {"usable": usable, "rate": rate}


def through_the_charts(browser: Browser, path: Path) -> dict[str, float]:
    """A user goes straight to the first chart, and then to each of the others."""
    page, start = opened(browser, path)
    drawn = []
    for chart in page.locator(".chart .drawing:visible").all():
        chart.evaluate("chart => chart.scrollIntoView()")
        chart.evaluate(_DRAWN)
        drawn.append(time.perf_counter() - start)
    freeze = page.evaluate("Math.max(0, ...freezes)") / 1000
    page.close()
    return {"chart": drawn[0], "freeze": freeze}


def judge(board: Scoreboard, browser: Browser, name: str, path: Path) -> None:
    visits = [
        in_the_timeline(browser, path) | through_the_charts(browser, path) for _ in range(REPEATS)
    ]
    median = {key: statistics.median(visit[key] for visit in visits) for key in visits[0]}
    board.at_most(f"{name}, size", path.stat().st_size / 1e6, 15, " MB")
    board.at_most(f"{name}, usable after", median["usable"], 2, " s")
    board.note(f"{name}, first chart after", f"{median['chart']:.2f} s")
    board.at_most(f"{name}, longest freeze", median["freeze"], 0.5, " s")
    board.at_least(f"{name}, panning", median["rate"], 30, " frames/s")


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
