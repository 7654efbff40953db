"""A snapshot of a million events against one of a tenth of that, and the search of a big log."""

import json
import sys

from benchmarks.harness import STALLMAP, Measurement, Scoreboard, measure, workspace

LAYERS, EVENTS_A_LAYER = 100, 9
LOG_BYTES = 10**9
WRITE = """
import pathlib, sys
from tests.memory import allocator
for stack in (allocator.FORWARD, allocator.OPTIMIZER, allocator.KEPT):
    stack[:0] = [{"filename": "??", "line": 0, "name": f"at::call{n}"} for n in range(40)]
memory = allocator.train(int(sys.argv[2]), allocator.leaking, layers=int(sys.argv[3]))
for event in memory.events:
    event["frames"] = list(event["frames"])
memory.write(pathlib.Path(sys.argv[1]))
print(len(memory.events))
"""
"""As in a real snapshot, each event has a list of its own, of frames that are shared."""
LOAD = "import gc, pickle, sys; gc.disable(); pickle.load(open(sys.argv[1], 'rb'))"
SEARCH = """
import sys
from stallmap.io.source import Source
from stallmap.topics.hangs.reader import log as timeouts
from stallmap.topics.memory.reader import log as failures
assert not any(reader.sniff(Source.of(sys.argv[1])) for reader in (timeouts, failures))
"""
ITERATE = "import sys\nfor line in open(sys.argv[1]): pass"


def diagnose(board: Scoreboard, events: int) -> Measurement:
    file, report = workspace("memory") / "snapshot.pickle", workspace("memory") / "report.html"
    steps = events // (LAYERS * EVENTS_A_LAYER)
    count = int(measure([sys.executable, "-c", WRITE, file, str(steps), str(LAYERS)]).stdout)
    run = measure([*STALLMAP, "report", file, "--no-cache", "--json", "-o", report])
    peer = measure([sys.executable, "-c", LOAD, file])
    board.note(
        f"{count:,} events, {file.stat().st_size / 1e6:.0f} MB",
        f"{run.wall_s:.1f} s, {run.cpu_s:.1f} CPU s, {run.peak_mb:,.0f} MB; unpickling alone "
        f"{peer.cpu_s:.1f} CPU s, {peer.peak_mb:,.0f} MB",
    )
    file.unlink()
    found = [finding["title"] for finding in json.loads(run.stdout)["findings"]]
    wanted = ["Memory leaks on device 0: 2 MiB a step, from train.py:50 in main"]
    board.check(f"{count:,} events, findings", str(found), "the leak alone", found == wanted)
    return run


def search(board: Scoreboard) -> None:
    file = workspace("memory") / "job.log"
    lines = (
        f"[rank0]: step {n} | loss 2.{n} | lr 3.0e-04 | time 412.{n} ms\n" for n in range(9999)
    )
    block = "".join(lines).encode()
    with file.open("wb") as out:
        out.writelines(block for _ in range(LOG_BYTES // len(block)))
    run, peer = (measure([sys.executable, "-c", code, file]) for code in (SEARCH, ITERATE))
    file.unlink()
    board.note(
        "Searching a log of 1 GB",
        f"{run.cpu_s:.1f} CPU s, {run.peak_mb:,.0f} MB; looping over its lines {peer.cpu_s:.1f} s",
    )


def main() -> None:
    board = Scoreboard()
    few, many = diagnose(board, 100_000), diagnose(board, 1_000_000)
    board.at_most("A million events, memory", many.peak_mb, 2000, " MB")
    board.at_most("A million events, time over a tenth's", many.wall_s / few.wall_s, 12, "×")
    search(board)
    board.finish()


if __name__ == "__main__":
    main()
