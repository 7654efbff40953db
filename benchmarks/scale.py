"""Run `python -m benchmarks.scale [PART...]`. docs/benchmarks/scale.md has the method."""

import json
import shutil
import sys
from pathlib import Path

from benchmarks.cluster import local_cluster
from benchmarks.harness import STALLMAP, Measurement, Scoreboard, measure, workspace
from benchmarks.traces.generate import write_rank

RANK_BYTES = 10_000_000
SMALL_RANK_BYTES, SMALL_JOBS = 200_000, (16, 144)
MANY_RANKS, THEIR_STRAGGLER = 16_384, 9_001
BIG_TRACE_BYTES = 300_000_000


def generated_job(ranks: int, straggler: int, rank_bytes: int = RANK_BYTES) -> Path:
    """Files of an earlier run are used again."""
    folder = workspace(f"scale/{ranks}-{straggler}-{rank_bytes}")
    for rank in range(ranks):
        if not (file := folder / f"rank{rank}.json").exists():
            write_rank(folder.parent / "draft", rank, ranks, rank_bytes, straggler=straggler)
            (folder.parent / "draft").rename(file)
    return folder


def report_on_job(
    board: Scoreboard, ranks: int, straggler: int, rank_bytes: int = RANK_BYTES, *options: str
) -> Measurement:
    folder, report = generated_job(ranks, straggler, rank_bytes), workspace("scale") / "job.html"
    size = sum(file.stat().st_size for file in folder.iterdir())
    run = measure([*STALLMAP, "report", folder, "--no-cache", "--json", "-o", report, *options])
    name = f"{ranks:,} ranks" + " on Ray" * ("--ray" in options)
    board.note(f"{name}, {size / 1e9:.1f} GB", f"{run.wall_s:.1f} s, {run.cpu_s:.1f} CPU s")
    found = [(f["kind"], f["rank"]) for f in json.loads(run.stdout)["findings"]]
    wanted = ("straggler", straggler)
    board.check(f"{name}, findings", str(found), f"{wanted} first", found[:1] == [wanted])
    board.at_most(f"{name}, memory", run.peak_mb, 2000, " MB")
    board.at_most(f"{name}, report", report.stat().st_size / 1e6, 15, " MB")
    return run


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
    each_ms = 1000 * (cpu_s[1] - cpu_s[0]) / (SMALL_JOBS[1] - SMALL_JOBS[0])
    board.at_most("CPU time for a small rank file", each_ms, 15, " ms")


def big_ranks(board: Scoreboard) -> None:
    few, many = report_on_job(board, 102, straggler=61), report_on_job(board, 1024, straggler=613)
    board.at_most("1,024 ranks, time over 102 ranks'", many.wall_s / few.wall_s, 12, "×")


def many_ranks(board: Scoreboard, *options: str) -> None:
    report_on_job(board, MANY_RANKS, THEIR_STRAGGLER, SMALL_RANK_BYTES, *options)


def many_ranks_on_ray(board: Scoreboard) -> None:
    """CPU time and memory are the command's. The cluster's processes are not below it."""
    with local_cluster() as address:
        many_ranks(board, "--ray", address)


def main() -> None:
    board = Scoreboard()
    parts = (small_files, second_report, big_ranks, many_ranks, many_ranks_on_ray)
    named = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or named:
        named[name](board)
    board.finish()


if __name__ == "__main__":
    main()
