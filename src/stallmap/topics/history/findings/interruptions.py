"""Time in which a job made no progress: start-up, pauses, slow spells and restarts."""

from collections.abc import Iterator

import polars as pl

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.topics.history.analysis import History
from stallmap.topics.history.analysis.pauses import Pause
from stallmap.topics.history.findings.wording import PAUSES, cost, finding, record

_LEAST_SHARE, _LEAST_START_SHARE = 0.02, 0.10
_LEAST_START_NS = 60e9
_LEAST_STALLS_NS = 10e9
"""A few seconds of hiccups in a short run say nothing about a long one."""
_ADVICE = {
    "evaluation": "Evaluate less often or on fewer batches, or from checkpoints in another job.",
    "checkpoint": "Save asynchronously (torch.distributed.checkpoint.async_save), to a faster "
    "disk, or less often.",
    "garbage_collection": "Call gc.freeze() after set-up, or gc.disable() and collect on all ranks "
    "at the same step.",
    "input": "Load the next shard or epoch ahead, by prefetching or persistent_workers=True.",
    "unexplained": "Look for what the job does at that interval: evaluation, a checkpoint, "
    "logging, or a new epoch or shard.",
}


def findings(steps: History) -> Iterator[Finding]:
    least = _LEAST_SHARE * steps.wall_ns
    for pause in steps.pauses:
        if pause.total_ns >= least and not _in_the_trace(steps, pause):
            if pause.every or pause.cause != "unexplained":
                yield _pause(steps, pause)
            elif pause.total_ns >= _LEAST_STALLS_NS:
                yield _stalls(steps, pause)
    if (spells := sum(lost for _, lost in steps.spells)) >= max(least, _LEAST_STALLS_NS):
        yield _spells(steps, spells)
    if steps.restarts:
        yield _restarts(steps)
    slow_start = max(_LEAST_START_NS, _LEAST_START_SHARE * steps.wall_ns)
    if steps.start_up_ns >= slow_start and not steps.is_recording:
        yield _start_up(steps)


def _in_the_trace(steps: History, pause: Pause) -> bool:
    """Whether a beat of it fell on a profiled step, where the trace says more about it."""
    if not pause.every:
        return False
    beat = (pl.col("step") - pause.rows["step"][0]) % pause.every == 0
    return not steps.logged.filter("profiled", beat).is_empty()


def _capture(steps: History, pause: Pause) -> str:
    """Around the first pause, which lies somewhere in its row's steps."""
    step, reach = pause.rows.select("step", "steps").row(0)
    return record(steps, step - reach - 3, reach + 6)


def _pause(steps: History, pause: Pause) -> Finding:
    name, unknown = PAUSES[pause.cause], pause.cause == "unexplained"
    name = "Evaluation and checkpoints" if pause.with_checkpoint else name
    name = f"A pause every {pause.every:,} steps" if unknown else name
    verb = "take" if name.endswith(("checkpoints", "Checkpoints", "data")) else "takes"
    beat = f"every {pause.every:,} steps, " if pause.every else ""
    where = units.listed((f"{step:,}" for step in pause.rows["step"]), 3)
    return finding(
        steps,
        pause.total_ns,
        [
            f"It happens {beat}{units.counted(pause.rows.height, 'time')}, and typically takes "
            f"{units.duration(pause.extra_ns)}: {cost(steps, pause.total_ns)}.",
            f"It shows in the lines of steps {where}."
            if pause.rows.height > 1
            else f"It shows at step {where}.",
            "The log does not name it, but its timers show more forward time and no more backward."
            if pause.by_timers
            else None,
            "The log does not say what it is." if unknown else None,
        ],
        kind="input" if pause.cause == "input" else "pause",
        cause="loader" if pause.cause == "input" else pause.cause,
        basis="bound",
        title=f"{name} {verb} {pause.total_ns / steps.wall_ns:.0%} of the run",
        advice=f"{_ADVICE[pause.cause]} To see inside one, run {_capture(steps, pause)}.",
    )


def _stalls(steps: History, pause: Pause) -> Finding:
    worst = pause.rows.sort("extra_ns", descending=True)
    told = [
        f"{units.duration(ns)} at step {n:,}" for n, ns in worst["step", "extra_ns"].head(3).rows()
    ]
    alone = worst["extra_ns"][0] > 0.95 * pause.total_ns
    what = f"A stall at step {worst['step'][0]:,}" if alone else f"{worst.height:,} stalls"
    return finding(
        steps,
        pause.total_ns,
        [
            f"That cost {cost(steps, pause.total_ns)}, and the log does not say why.",
            None if alone else f"They keep no beat. The longest: {units.listed(told)}.",
        ],
        kind="pause",
        cause="unexplained",
        basis="bound",
        title=f"{what} took {pause.total_ns / steps.wall_ns:.0%} of the run",
        advice="Read the log there, and check the storage and the network at that time. If it "
        f"returns at the same step, run {_capture(steps, Pause('', worst))}.",
    )


def _spells(steps: History, cost_ns: float) -> Finding:
    worst = sorted(steps.spells, key=lambda spell: -spell[1])
    told = (
        f"steps {rows['step'][0]:,} to {rows['step'][-1]:,} "
        f"({steps.typical_ns(rows) / rows['level_ns'][0] - 1:.0%} slower)"
        for rows, _ in worst
    )
    return finding(
        steps,
        cost_ns,
        [f"That cost {cost(steps, cost_ns)}.", f"The costliest: {units.listed(told, 3)}."],
        kind="pause",
        cause="unexplained",
        title=f"Steps were slower for a while, in {units.counted(len(worst), 'spell')}",
        advice="Look for other users of the node, the network or the storage at those times, and "
        "for heavier data. Keep a GPU log beside the job, and if the same steps are slow again, "
        f"run {record(steps, worst[0][0]['step'][0])}.",
    )


def _restarts(steps: History) -> Finding:
    restarts, account = steps.restarts, steps.account
    lost = account["redone"] + account["restarting"]
    redone = sum(max(one.last_step - one.resumed_at, 0) for one in restarts)
    told = (f"from step {one.last_step:,} to {one.resumed_at:,}" for one in restarts)
    untimed = any(one.down_ns is None for one in restarts)
    share = "at least " * untimed + units.share(lost / steps.wall_ns)
    anew = any(one.resumed_at == 0 for one in restarts)
    return finding(
        steps,
        lost,
        [
            f"{units.counted(redone, 'step')} had to be done again, which took "
            f"{units.duration(account['redone'])}, and starting again took "
            f"{'at least ' * untimed}{units.duration(account['restarting'])}: {cost(steps, lost)}.",
            f"It went back {units.listed(told, 3)}.",
            "The log has no clock there, so the time that the job was down is unknown." * untimed,
        ],
        kind="restart",
        title=f"{units.counted(len(restarts), 'restart')} cost {share} of the run",
        caveat="A return to the first step may be another job in the same log." if anew else None,
        advice=f"Read the log just after step {restarts[0].last_step:,} for why the job ended. "
        + (
            "Save checkpoints more often, and on the scheduler's signal. "
            if account["redone"] > lost / 2
            else ""
        )
        + "To keep every step's time and the machine's counters up to a failure, run "
        f"{record(steps)}.",
    )


def _start_up(steps: History) -> Finding:
    took, _, name = (steps.fact("log_setup") or "").partition(" ")
    timer = int(took) if took.isascii() and took.isdigit() else 0
    return finding(
        steps,
        steps.start_up_ns,
        [
            f"Until steps ran at their usual pace, it lost {cost(steps, steps.start_up_ns)}.",
            f"The log's timer {name} has {units.duration(timer)} of that."
            if steps.start_up_ns / 4 < timer <= steps.start_up_ns
            else None,
        ],
        kind="startup",
        cause="cold_start",
        basis="bound",
        title=f"Start-up takes {steps.start_up_ns / steps.wall_ns:.0%} of the run",
        caveat="It is paid once for each start, so its share falls as a run goes on.",
        advice="Build data indexes once and keep them, and keep the compiler's cache "
        "(TORCHINDUCTOR_CACHE_DIR) between jobs. To see the first steps, run "
        f"{record(steps, 0, 5)}.",
    )
