"""Steps that became slower, at once or by degrees."""

from collections.abc import Iterator

import polars as pl

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.model.profile import Profile
from stallmap.topics.history.analysis import History, gpu_health
from stallmap.topics.history.analysis.history import Shift
from stallmap.topics.history.analysis.ties import coinciding_shift
from stallmap.topics.history.analysis.trend import LEAST_CHANGE
from stallmap.topics.history.findings.wording import cost, finding, record
from stallmap.topics.history.schema import TIMERS

_MOST_SHIFTS = 3
_EXPLAINS = 0.25
_ON_PURPOSE = "The gain assumes that the later steps do no more work than the earlier ones."
_SUSPECTS = {
    "data loading": "Check the storage and the loader: a cache may be full, or a shard new.",
    "gradient reduction": "Check the network, and look for one slow rank that the others wait for.",
    "outside": "Look at what runs between steps, and at the other ranks, the network and the disk.",
}


def findings(run: Profile, steps: History) -> Iterator[Finding]:
    slower = [s for s in steps.shifts if s.change > 0 and _per_sample(s.before, s.after, s.change)]
    for shift in sorted(slower, key=lambda shift: -shift.cost_ns)[:_MOST_SHIFTS]:
        yield _shift(run, steps, shift)
    if (drift := steps.drift) and _per_sample(drift.before, drift.after, drift.change):
        yield _drift(steps, drift)


def _median(rows: pl.DataFrame, column: str) -> float | None:
    value: float | None = rows.filter("calm").select(pl.col(column).median()).item()
    return value


def _per_sample(before: pl.DataFrame, after: pl.DataFrame, change: float) -> bool:
    """Whether steps are slower beyond what a larger batch explains."""
    old, new = _median(before, "batch_size"), _median(after, "batch_size")
    return not (old and new and new > old) or (1 + change) * old / new >= 1 + LEAST_CHANGE


def _shift(run: Profile, steps: History, shift: Shift) -> Finding:
    timers, suspect = _timers(shift)
    advice = _SUSPECTS.get(suspect, "Check what changed there: the model, the data or the machine.")
    restarted = shift.before["attempt"][-1] != shift.after["attempt"][0]
    if restarted:
        advice = "Compare the nodes, settings and versions of the two attempts."
    health = run.memo(gpu_health)
    gpus = [gpu for gpu in health.slow if coinciding_shift(run, gpu) is shift] if health else []
    if gpus:
        advice = f"See to GPU {gpus[0].device} first."
    later = min(shift.step + 10, shift.after["step"][-1])
    undone = any(other.change < 0 and other.before.equals(shift.after) for other in steps.shifts)
    until = f"until step {shift.after['step'][-1]:,}" if undone else "and stayed so"
    return finding(
        steps,
        shift.cost_ns,
        [
            f"A step took {units.duration(shift.before_ns)} before and "
            f"{units.duration(shift.after_ns)} after, which cost {cost(steps, shift.cost_ns)}.",
            *(f"GPU {gpu.device}'s clock fell at the same time." for gpu in gpus),
            "The job was restarted there." if restarted else None,
            timers,
            _rates(shift),
        ],
        kind="slowdown",
        cause="shift",
        title=f"Steps became {shift.change:.0%} slower at step {shift.step:,} {until}",
        device=gpus[0].device if gpus else None,
        caveat=_ON_PURPOSE,
        advice=f"{advice} Record slow steps with {record(steps, later)}, record early ones too, "
        "and `stallmap compare` the two.",
    )


def _drift(steps: History, drift: Shift) -> Finding:
    return finding(
        steps,
        drift.cost_ns,
        [
            f"A step took {units.duration(drift.before_ns)} at first and "
            f"{units.duration(drift.after_ns)} at the end, which cost "
            f"{cost(steps, drift.cost_ns)}.",
            _timers(drift)[0],
            _rates(drift),
        ],
        kind="slowdown",
        cause="drift",
        title=f"Steps became {drift.change:.0%} slower by degrees, from about step {drift.step:,}",
        caveat=_ON_PURPOSE,
        advice="Look for something that grows: sequence lengths, a list or graph that is kept, "
        "fragmented memory, uneven experts, or heat. Record late steps with "
        f"{record(steps, drift.after['step'][0])}, record early ones too, and `stallmap compare` "
        "the two.",
    )


def _timers(shift: Shift) -> tuple[str | None, str]:
    """What the log's timers say of the difference, and the part that grew most."""
    sides = {
        label: (_median(shift.before, name), _median(shift.after, name))
        for name, label in TIMERS.items()
    }
    known = {label: (old, new) for label, (old, new) in sides.items() if old and new}
    # A timer that is longer than the step adds up several steps.
    if not known or max(new for _, new in known.values()) > 1.1 * shift.after_ns:
        return None, ""
    rise = shift.after_ns - shift.before_ns
    grown = sorted(
        (label for label, (old, new) in known.items() if new - old >= _EXPLAINS * rise),
        key=lambda label: known[label][0] - known[label][1],
    )
    if grown:
        parts = (
            f"{label} went from {' to '.join(map(units.duration, known[label]))}" for label in grown
        )
        # Forward holds data loading, and backward the reduction.
        inner = [label for label in grown if label in _SUSPECTS]
        return f"By the log's timers, {units.listed(parts)}.", (inner or grown)[0]
    whole = {"forward", "backward"} <= known.keys()
    text = (
        f"The log's timers ({units.listed(known)}) hardly grew, so the time is lost outside them."
    )
    return text, "outside" if whole else ""


def _rates(shift: Shift) -> str | None:
    shown = (
        ("mfu", "MFU", units.share),
        ("flops_per_s", "TFLOP/s for each GPU", lambda rate: units.number(rate / 1e12)),
        ("tokens_per_s", "Tokens a second", units.number),
    )
    for column, label, show in shown:
        old, new = _median(shift.before, column), _median(shift.after, column)
        if old and new:
            return f"{label}, as the log prints it, went from {show(old)} to {show(new)}."
    return None
