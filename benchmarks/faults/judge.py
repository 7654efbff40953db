"""Hold the diagnosis of each recording against what was planted in it."""

from pathlib import Path

import stallmap
from benchmarks.faults.cases import HOTSPOT, JOBS, Case
from benchmarks.harness import Scoreboard
from stallmap.topics.machine.analysis import machine_load

TOLERANCE = 0.05


def measured_gain(faulty: Path, twin: Path) -> float:
    """The share of the mean step that the twin saved."""
    before, after = (stallmap.load(run).steps["duration_ns"].mean() for run in (faulty, twin))
    return 1 - after / before


def judge_fault(board: Scoreboard, lab: Path, case: Case) -> float:
    """Returns the error of the predicted gain."""
    real = measured_gain(lab / case.name, lab / case.twin)
    top = next(iter(stallmap.diagnose(lab / case.name)), None)
    error = abs(((top.gain or 0) if top else 0) - real)
    # In a job of one rank there is no other to tell it from.
    ranks = (0, None) if JOBS[case.name].ranks == 1 else (case.rank,)
    named = top is not None and top.kind == case.kind and top.rank in ranks
    board.check(
        case.name,
        _described(top.kind, top.rank, top.gain) if top else "nothing stands out",
        f"{_described(case.kind, case.rank, real)} ± {TOLERANCE}",
        named and error <= TOLERANCE,
    )
    return error


def judge_healthy(board: Scoreboard, lab: Path, name: str) -> None:
    top = max(stallmap.diagnose(lab / name), key=lambda found: found.gain or 0, default=None)
    board.check(
        name,
        _described(top.kind, top.rank, top.gain) if top else "nothing stands out",
        f"no gain over {TOLERANCE}",
        top is None or (top.gain or 0) <= TOLERANCE,
    )


def judge_hotspot(board: Scoreboard, lab: Path) -> float:
    """A CPU trace cannot show that an operator could be faster, so the user's what-if says so."""
    real = measured_gain(lab / HOTSPOT.name, lab / HOTSPOT.twin)
    factor = JOBS[HOTSPOT.name].attention_factor
    predicted = stallmap.what_if(lab / HOTSPOT.name, faster={"Attention": factor}).gain
    error = abs(predicted - real)
    name = f"{HOTSPOT.name}, with Attention {factor:g} times as fast"
    board.check(name, f"gain {predicted:.3f}", f"gain {real:.3f} ± {TOLERANCE}", error <= TOLERANCE)
    return error


def foreign_cores(recording: Path) -> float:
    """The cores that other programs used during the captured steps."""
    profile = stallmap.load(recording)
    means = dict(machine_load(profile).summary.select("name", "mean").iter_rows())
    return max(0, means["cpu_busy"] / 100 * int(profile.fact("machine_cores")) - means["job_cpu"])


def _described(kind: str, rank: int | None, gain: float | None) -> str:
    where = "" if rank is None else f" on rank {rank}"
    return f"{kind}{where}, " + ("no gain" if gain is None else f"gain {gain:.3f}")
