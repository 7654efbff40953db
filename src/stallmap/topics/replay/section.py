"""The replay section: how well the run replays, what each change gains, and who waits for whom."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from stallmap.api.runs import section_per_run
from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.report.blocks import (
    Axis,
    Block,
    Chart,
    Column,
    Section,
    Series,
    Stat,
    Stats,
    Table,
    Text,
)
from stallmap.timeline.coverage import coverage
from stallmap.topics.replay.analysis import Experiment, Replay, replay
from stallmap.topics.replay.causes.base import LEAST_GAIN
from stallmap.topics.replay.job import arrivals, curve
from stallmap.topics.replay.job.job import Job

MOST_RANKS = 32
MOST_STEPS = 1_000


def sections(profile: Profile) -> list[Section]:
    if not profile.ranks:
        return []
    return section_per_run(profile, _applies, partial(_section, profile.memo(curve.curves)))


def _applies(run: Profile) -> bool:
    return run.has_timeline and run.memo(replay) is not None


def _section(curves: pl.DataFrame, run: Profile) -> Section:
    found = run.memo(replay)
    assert found is not None
    job = found.job
    blocks: list[Block] = [Stats(list(_stats(found))), *_notes(job), *_what_ifs(found)]
    if len(job.steps.numbers) > 1:
        blocks.append(_steps(job))
    if job.calls["met"].any():
        blocks += _ranks(job)
    if (operations := arrivals.by_operation(job)).height:
        blocks.append(_operations(operations))
    blocks += _against_curve(job, curves)
    return Section("replay", "Replay", blocks)


def _stats(found: Replay) -> Iterator[Stat]:
    job = found.job
    over = units.counted(len(job.steps.numbers), "step") if job.steps.marked else "no steps"
    ranks = f" on {len(job.ranks):,} ranks" if len(job.ranks) > 1 else ""
    label = "Step of the job" if job.steps.marked else "Recording"
    yield Stat(label, units.duration(job.timeline.step_ns), over + ranks)
    yield from _coverage(job)
    if sum(tried.stands_out for tried in found.experiments) > 1:
        yield Stat("All findings fixed", units.share(found.joint_gain), "gained, in one replay")
    if job.calls["met"].any():
        ranked = arrivals.by_rank(job)
        wait, transfer = (ranked[name].to_numpy().mean() for name in ("wait_ns", "transfer_ns"))
        yield Stat(
            "Waiting for ranks",
            units.duration(wait),
            f"beside {units.duration(transfer)} of transfer",
        )
        offsets = job.timeline.clocks.offsets[job.timeline.clocks.tied]
        yield Stat("Clock skew", units.duration(int(np.ptp(offsets))), "corrected, between ranks")


def _notes(job: Job) -> Iterator[Text]:
    if sentence := arrivals.latecomer(job):
        yield Text(sentence)
    jitter = float(arrivals.jittery_calls(job)["jitter_ns"].sum()) / len(job.ranks)
    if (share := jitter / job.recorded_steps.sum()) >= LEAST_GAIN:
        yield Text(
            f"Small collectives take {units.share(share)} of a step longer than at their best. "
            "That is not counted as communication: it usually means that ranks are short of cores.",
            "warning",
        )
    if not (tied := job.timeline.clocks.tied).all():
        yield Text(
            f"No matched collective ties {units.counted(int((~tied).sum()), 'rank')} to the "
            "first. They are lined up by the start of their first step.",
            "note",
        )


def _coverage(job: Job) -> Iterator[Stat]:
    known = coverage(job.timeline)
    if known.ranks > 1:
        yield Stat("Ranks tied", f"{known.ranks_tied:,} of {known.ranks:,}", "by collectives")
    if (known.ranks > 1 and known.collectives) or known.calls_not_recognised:
        yield Stat(
            "Collectives matched",
            f"{known.collectives_matched:,} of {known.collectives:,}",
            f"{units.counted(known.calls_not_recognised, 'call')} not recognised",
        )
    if known.launches:
        linked = units.share(known.launches_with_kernels / known.launches)
        yield Stat("Launches with kernels", linked, f"of {known.launches:,}")


def _what_ifs(found: Replay) -> Iterator[Table]:
    job = found.job
    step = job.timeline.step_ns
    rows = [
        {
            "change": tried.label,
            "cause": tried.cause.name or tried.cause.kind,
            "alone": max(tried.alone, 0.0),
            "step_ns": step * (1 - max(tried.alone, 0.0)),
            "verdict": _verdict(tried),
        }
        for tried in sorted(found.experiments, key=lambda t: (-t.gain * t.stands_out, -t.alone))
    ]
    columns = [
        Column("change", "Change"),
        Column("alone", "Gain alone", "share"),
        Column("step_ns", "Step" if job.steps.marked else "Length", "ns"),
        Column("verdict", "Verdict"),
    ]
    note = "Each row is one replay with only that change. Gains overlap, so they do not add up."
    if rows:
        yield Table("What if", pl.DataFrame(rows), columns, note, cause_key="cause")


def _verdict(tried: Experiment) -> str:
    if tried.stands_out:
        return (
            "a finding" + f", for the {tried.gain:.1%} that deeper causes leave" * tried.is_shared
        )
    least = tried.cause.least
    return "a symptom of a finding" if tried.alone >= least else f"under {least:.0%}"


def _steps(job: Job) -> Chart:
    numbers = [str(number) for number in job.steps.numbers[:MOST_STEPS]]
    series = [
        Series(name, numbers, lengths[:MOST_STEPS].tolist(), style)  # type: ignore[arg-type]
        for name, lengths, style in (
            ("recorded", job.recorded_steps, "bar"),
            ("replayed unchanged", job.replayed_steps, "points"),
        )
    ]
    cut = f" The first {MOST_STEPS:,} are drawn." if len(job.steps.numbers) > MOST_STEPS else ""
    note = (
        "A step ends when the last rank's host and device are done with it. The replay takes its "
        f"times from the recording, so their agreement does not vouch for a gain.{cut}"
    )
    return Chart(
        "Steps, recorded and replayed", series, Axis("step", "text"), Axis("time", "ns"), note=note
    )


def _ranks(job: Job) -> list[Block]:
    ranks = arrivals.by_rank(job)
    drawn, note = (
        ranks.sort("rank"),
        "The rank that waits least is the one that the others wait for.",
    )
    if ranks.height > MOST_RANKS:
        ordered, half = ranks.sort("wait_ns", "rank"), MOST_RANKS // 2
        spread = np.linspace(half, ranks.height - 1, half).round().astype(int)
        drawn = ordered[[*range(half), *spread.tolist()]]
        note += (
            f" Of {ranks.height:,} ranks, the {half} that wait least and {half} across the rest."
        )
    names = [str(rank) for rank in drawn["rank"]]
    chart = Chart(
        "Waiting against transfer",
        [
            Series("transfer", names, drawn["transfer_ns"]),
            Series("waiting", names, drawn["wait_ns"]),
        ],
        Axis("rank", "text"),
        Axis("time in collectives, a step", "ns"),
        stacked=True,
        note=note,
    )
    columns = [
        Column("rank", "Rank", "id"),
        Column("last", "Arrived last", "count"),
        Column("collectives", "Of", "count"),
        Column("wait_ns", "Waiting", "ns"),
        Column("transfer_ns", "Transfer", "ns"),
        Column("offset_ns", "Clock offset", "ns"),
    ]
    note = "Times are means a step. An offset is how far the clock is ahead of the first rank's."
    return [chart, Table("Who arrives last", ranks, columns, note, html_rows=MOST_RANKS)]


def _operations(operations: pl.DataFrame) -> Table:
    columns = [
        Column("op", "Operation"),
        Column("calls", "Calls", "number"),
        Column("wait_ns", "Waiting", "ns"),
        Column("transfer_ns", "Transfer", "ns"),
        Column("unsplit_ns", "Of it, with ranks missing", "ns"),
    ]
    note = (
        "A step of the mean rank. Transfer begins when the last rank has arrived, so where ranks "
        "of a group are not recorded, it includes waiting for them."
    )
    return Table("Collectives", operations, columns, note, evidence_for=("communication",))


def _against_curve(job: Job, curves: pl.DataFrame) -> Iterator[Block]:
    judged = curve.judge(job, curves)
    if judged is None:
        if curves.height and job.calls.height:
            yield Text(
                "The nccl-tests log covers no collective of this run. Their operations differ, or "
                "the trace has no message sizes (record_shapes=True records them)."
            )
        return
    yield Text(
        f"Transfers take {judged.ratio:,.2f} times as long as on the cluster's nccl-tests curve. "
        f"Reaching the curve would gain {units.share(max(judged.gain, 0))}.",
        "warning" if judged.ratio >= curve.SLOW_RATIO else "plain",
    )
    columns = [
        Column("op", "Operation"),
        Column("bytes", "Size", "bytes"),
        Column("ranks", "Ranks", "count"),
        Column("calls", "Calls", "count"),
        Column("transfer_ns", "Median transfer", "ns"),
        Column("expected_ns", "On the curve", "ns"),
        Column("ratio", "Ratio", "ratio"),
        Column("benchmark_ranks", "Ranks in the log", "count"),
    ]
    yield Table(
        "Against nccl-tests",
        judged.messages,
        columns,
        in_summary=True,
        terminal_rows=4,
        evidence_for=("slow_link",),
    )
