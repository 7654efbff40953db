"""The input-pipeline section."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from stallmap.api.runs import sections_of_runs
from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.report.blocks import Block, Section, Stat, Stats, Text
from stallmap.topics.queues.analysis import Pipeline, Verdict, verdicts
from stallmap.topics.queues.analysis.resources import batch_times, cpu_use
from stallmap.topics.queues.section import charts, tables
from stallmap.topics.queues.section.tree import tree

MOST_RANKS = 3
"""Of a run, in full: one for each different bottleneck."""
MOST_PRINTED = 8

Answer = tuple[pl.DataFrame, int, Mapping[str, Any] | None]
"""A page of the operator table, the rows that match, and the operator that was looked up."""
_Verdicts = Mapping[Pipeline, Verdict | None]


def sections(profile: Profile) -> list[Section]:
    return sections_for(profile, list(profile.memo(verdicts)))


def sections_for(profile: Profile, chosen: Sequence[Pipeline]) -> list[Section]:
    runs: dict[str, dict[Pipeline, Verdict | None]] = {}
    for pipeline in chosen:
        runs.setdefault(pipeline.run, {})[pipeline] = profile.memo(verdicts)[pipeline]
    return sections_of_runs(
        profile, runs, lambda run: Section("queues", "Input pipeline", list(_run_blocks(runs[run])))
    )


def query_sections(profile: Profile, answers: Mapping[Pipeline, Answer]) -> list[Section]:
    """What `stallmap queues` prints."""
    judged = {pipeline: profile.memo(verdicts)[pipeline] for pipeline in answers}
    made = []
    if len(answers) > 1:
        note = f"The first {MOST_PRINTED} follow; choose one with --rank, or get all with --json."
        cut = [Text(note, "note")] if len(answers) > MOST_PRINTED else []
        made.append(Section("queues", "Input pipelines", [tables.ranks(judged), *cut]))
    for pipeline, (rows, size, operator) in list(answers.items())[:MOST_PRINTED]:
        blocks: list[Block] = [Stats(list(_stats(pipeline, judged[pipeline])))]
        blocks += [] if operator is None else tables.looked_up(operator)
        if pipeline.stages and not pipeline.has_queues and rows.height:
            # The table's columns are all about queues, so show what was measured instead.
            blocks.append(tables.operators(pipeline, rows["op_id"].to_list()))
        elif pipeline.stages:
            blocks += tables.answered(rows, size)
        rank = "" if pipeline.rank is None else f" of rank {pipeline.rank}"
        made.append(Section("queues", f"Input pipeline{rank}", blocks, pipeline.run))
    return made


def _run_blocks(ranks: _Verdicts) -> Iterator[Block]:
    shown = _telling(ranks)
    if len(ranks) > 1:
        yield tables.ranks(ranks)
    for pipeline in shown:
        verdict = ranks[pipeline]
        if len(ranks) > 1:
            yield Text(f"Rank {pipeline.rank} waits longest of the ranks with this bottleneck:")
        yield Stats(list(_stats(pipeline, verdict)))
        if pipeline.stages:
            yield tree(pipeline, verdict)
        yield from charts.all_charts(pipeline, verdict)
        if pipeline.stages:
            yield tables.operators(pipeline)


def _telling(ranks: _Verdicts) -> Sequence[Pipeline]:
    first: dict[object, Pipeline] = {}
    for pipeline in sorted(ranks, key=lambda each: -(batch_times(each).wait_share or 0)):
        verdict = ranks[pipeline]
        first.setdefault(verdict and (verdict.kind, verdict.stage), pipeline)
    return list(first.values())[:MOST_RANKS]


def _stats(pipeline: Pipeline, verdict: Verdict | None) -> Iterator[Stat]:
    if verdict is None:
        detail = "no queue was measured"
    else:
        parts = [units.counted(verdict.samples, "sample")] if verdict.samples else []
        detail = ", ".join(parts if verdict.sure else [*parts, "not sure"])
    yield Stat("Bottleneck", tables.bottleneck(pipeline, verdict), detail)
    times, cpu = batch_times(pipeline), cpu_use(pipeline)
    if times.wait_share is not None:
        yield Stat("Consumer waits", units.share(times.wait_share), "of the time")
    if times.fetch_ns is not None:
        push = f", then {units.duration(times.push_ns)} to push" if times.push_ns else ""
        batches = units.counted(times.batches, "batch", "batches")
        yield Stat("Batch fetch", units.duration(times.fetch_ns), f"mean of {batches}{push}")
    for side, empty in (("Host", times.host_empty_share), ("Device", times.device_empty_share)):
        if empty is not None:
            yield Stat(f"{side} queue empty", units.share(empty), "of the batches")
    if cpu.machine_share is not None:
        cores = [units.counted(cpu.cores, "core")] if cpu.cores else []
        own = [f"this process {units.share(cpu.process_share)}"] if cpu.process_share else []
        yield Stat("Machine CPU", units.share(cpu.machine_share), ", ".join(cores + own))
