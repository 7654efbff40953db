"""Hold `record`'s sampling thread and py-spy against functions that time themselves."""

import json
import subprocess
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import polars as pl

import stallmap
from benchmarks.harness import STALLMAP, Scoreboard

STEPS = 60
MOST_ERROR = 0.03


def judge_sampling(board: Scoreboard, python: Path) -> None:
    job = [str(python), str(Path(__file__).with_name("staged.py")), str(STEPS)]
    alone = sum(_spent(job).values())
    with tempfile.TemporaryDirectory() as folder:
        plan = ["--warmup=1", f"--steps={STEPS - 1}", "--no-report"]
        truth = _spent([*STALLMAP, "record", "-o", folder, *plan, "--", *job])
        totals = stallmap.load(folder).table("samples").group_by("function")
        error = _error(dict(totals.agg(pl.sum("duration_ns")).rows()), truth)
        board.at_most("record: largest error in a function's share", error, MOST_ERROR)
        board.note("record, with the profiler, slows the job", _added(truth, alone))
        for mode in ([], ["--nonblocking"]):
            name, output = " ".join(["py-spy", *mode]), Path(folder, "stacks")
            spy = [str(python.with_name("py-spy")), "record", "-r200", "-i", "-fraw", *mode]
            truth = _spent([*spy, "-o", str(output), "--", *job])
            counts: Counter[str] = Counter()
            for line in output.read_text().splitlines():
                counts.update(
                    {part: int(line.split()[-1]) for part in truth if f";{part} (" in line}
                )
            board.note(f"{name}: largest error", f"{_error(counts, truth):.3f}")
            board.note(f"{name} slows the job", _added(truth, alone))


def _spent(command: list[str]) -> dict[str, float]:
    out = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return json.loads(next(line for line in out.splitlines() if line.startswith("{")))


def _error(sampled: Mapping[str, float], truth: Mapping[str, float]) -> float:
    seen, real = sum(sampled.get(name, 0) for name in truth), sum(truth.values())
    return max(abs(sampled.get(name, 0) / seen - truth[name] / real) for name in truth)


def _added(spent: Mapping[str, float], alone: float) -> str:
    return f"{sum(spent.values()) / alone - 1:.1%}"
