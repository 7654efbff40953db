"""The cost of a small file, a report on 1,024 ranks against one on 102, and a cached report."""

import json
import shutil
from pathlib import Path

from benchmarks.harness import STALLMAP, Measurement, Scoreboard, measure, workspace
from benchmarks.traces.generate import write_rank

RANK_BYTES = 10_000_000
SMALL_RANK_BYTES, SMALL_JOBS = 200_000, (16, 144)
BIG_TRACE_BYTES = 300_000_000


def generated_job(ranks: int, straggler: int, rank_bytes: int = RANK_BYTES) -> Path:
    folder = workspace(f"scale/{ranks}")
    for rank in range(ranks):
        write_rank(folder / f"rank{rank}.json", rank, ranks, rank_bytes, straggler=straggler)
    return folder


def report_on_job(board: Scoreboard, ranks: int, straggler: int) -> tuple[Measurement, Path]:
    folder, report = generated_job(ranks, straggler), workspace("scale") / f"{ranks}.html"
    size = sum(file.stat().st_size for file in folder.iterdir())
    run = measure([*STALLMAP, "report", folder, "--no-cache", "--json", "-o", report])
    shutil.rmtree(folder)
    board.note(
        f"{ranks:,} ranks, {size / 1e9:.1f} GB",
        f"{run.wall_s:.1f} s, {run.cpu_s:.1f} CPU s, {run.peak_mb:,.0f} MB",
    )
    found = [(f["kind"], f["rank"]) for f in json.loads(run.stdout)["findings"]]
    wanted = ("straggler", straggler)
    board.check(f"{ranks:,} ranks, findings", str(found), f"{wanted} first", found[:1] == [wanted])
    return run, report


def second_report(board: Scoreboard) -> None:
    folder = workspace("scale")
    trace, cache = folder / "300.json", folder / "cache"
    write_rank(trace, target_bytes=BIG_TRACE_BYTES)
    command = [*STALLMAP, "report", trace, "-o", folder / "300.html"]
    pairs = []
    for _ in range(3):
        shutil.rmtree(cache, ignore_errors=True)
        pairs.append([measure(command, env={"XDG_CACHE_HOME": str(cache)}).wall_s for _ in "12"])
    first, second = (sorted(times)[1] for times in zip(*pairs, strict=True))
    board.note("300 MB trace", f"{first:.2f} s at first, {second:.2f} s from the cache")
    board.at_least("First report over the second", first / second, 3, "×")


def small_files(board: Scoreboard) -> None:
    """What a further file costs, without the start-up."""
    cpu_s = []
    for ranks in SMALL_JOBS:
        folder = generated_job(ranks, straggler=7, rank_bytes=SMALL_RANK_BYTES)
        command = [*STALLMAP, "report", folder, "--no-cache", "--json", "--jobs", "1"]
        cpu_s.append(measure(command, env={"POLARS_MAX_THREADS": "1"}).cpu_s)
        shutil.rmtree(folder)
    each_ms = 1000 * (cpu_s[1] - cpu_s[0]) / (SMALL_JOBS[1] - SMALL_JOBS[0])
    board.at_most("CPU time for a small rank file", each_ms, 15, " ms")


def main() -> None:
    board = Scoreboard()
    small_files(board)
    second_report(board)
    few, _ = report_on_job(board, 102, straggler=61)
    many, report = report_on_job(board, 1024, straggler=613)
    board.at_most("1,024 ranks, memory", many.peak_mb, 2000, " MB")
    board.at_most("1,024 ranks, time over 102 ranks'", many.wall_s / few.wall_s, 12, "×")
    board.at_most("1,024 ranks, report", report.stat().st_size / 1e6, 15, " MB")
    board.finish()


if __name__ == "__main__":
    main()
