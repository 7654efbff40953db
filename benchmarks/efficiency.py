"""Run `python -m benchmarks.efficiency`. docs/benchmarks/efficiency.md has the method."""

import compileall
import gzip
import json
import re
import statistics
import sys
from pathlib import Path

from benchmarks.harness import CORPUS, ROOT, Scoreboard, measure, workspace

TRACES = ("nanogpt_healthy_rank0", "hta_diff_control", "tb_resnet50_workers4")
SIZE = 200_000_000
ROUNDS = 5
MOST = 1.15
WITH = "from stallmap.cli.main import main; main()"
WITHOUT = f"""
import stallmap.topics.efficiency as topic
from stallmap.readers.kineto.columns import Builder
topic.TOPIC = topic.Topic(tables=topic.TOPIC.tables)
Builder._add_work = lambda self, events: None
{WITH}
"""
_COUNTERS = ("correlation", "External id", "external id", "Sequence number")


def main() -> None:
    folder, board = workspace("efficiency"), Scoreboard()
    compileall.compile_dir(ROOT / "src", quiet=1)
    for name in sys.argv[1:] or TRACES:
        if not (CORPUS / "kineto" / name).is_dir():
            sys.exit(f"{CORPUS / 'kineto' / name} is missing, and this benchmark needs real traces")
        [original] = (CORPUS / "kineto" / name).iterdir()
        _compare(board, name, original, folder)
        large = folder / f"{name}.json"
        try:
            _repeat(original, large)
            _compare(
                board, f"{name}, repeated to {large.stat().st_size / 1e6:.0f} MB", large, folder
            )
        finally:
            large.unlink(missing_ok=True)
    board.finish()


def _compare(board: Scoreboard, name: str, trace: Path, folder: Path) -> None:
    """In one process, since a worker would not be told to leave the shapes out."""
    words = ["report", trace, "--no-cache", "--jobs", "1", "-o", folder / "report.html"]
    pairs = [
        [measure([sys.executable, "-c", code, *words]) for code in (WITHOUT, WITH)]
        for _ in range(ROUNDS)
    ]
    seconds = statistics.median(before.wall_s for before, _ in pairs)
    megabytes = statistics.median(before.peak_mb for before, _ in pairs)
    board.note(name, f"{seconds:.2f} s and {megabytes:.0f} MB without efficiency")
    board.at_most("time", statistics.median(b.wall_s / a.wall_s for a, b in pairs), MOST, "x")
    board.at_most("memory", statistics.median(b.peak_mb / a.peak_mb for a, b in pairs), MOST, "x")


def _repeat(original: Path, copy: Path) -> None:
    """The same steps again and again, each time with later stamps and higher numbers."""
    root = json.loads(gzip.decompress(original.read_bytes()))
    events = root.pop("traceEvents")
    timed = [event for event in events if event["ph"] == "X" and event["cat"] != "Trace"]
    steps = sorted({int(n) for e in timed for n in re.findall(r"^ProfilerStep#(\d+)", e["name"])})
    period = round(max(e["ts"] + e["dur"] for e in timed) - min(e["ts"] for e in timed)) + 1
    with copy.open("w") as out:
        out.write(json.dumps(root)[:-1] + ', "traceEvents": [\n' + json.dumps(events)[1:-1])
        while out.tell() < SIZE:
            for event in events:
                event["ts"] = round(event.get("ts", 0) + period, 3)
                if event.get("name", "").startswith("ProfilerStep#"):
                    event["name"] = f"ProfilerStep#{int(event['name'][13:]) + len(steps)}"
                for key in event.get("args", {}).keys() & _COUNTERS:
                    event["args"][key] += 10**8
            out.write(",\n" + json.dumps(events)[1:-1])
        out.write("\n]}")


if __name__ == "__main__":
    main()
