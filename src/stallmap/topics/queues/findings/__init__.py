"""Findings for input pipelines: the slow operator, or a consumer that the pipeline outruns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from stallmap.model.finding import Finding
from stallmap.model.notice import Notice
from stallmap.model.profile import Profile
from stallmap.model.units import counted, listed, share
from stallmap.topics.queues.analysis import Pipeline, Verdict, pipelines, verdicts
from stallmap.topics.queues.analysis.bottleneck import LEAST_SAMPLES
from stallmap.topics.queues.analysis.resources import batch_times
from stallmap.topics.queues.analysis.thresholds import Thresholds
from stallmap.topics.queues.findings import evidence
from stallmap.topics.queues.findings.advice import stage_advice

STARVED_HOST = 0.3
"""MindInsight's share of empty batches above which the host's side is at fault."""
STARVED_DEVICE = 0.05

_finding = partial(Finding, run=None, basis="measured", section="queues")
_CONSUMER_ADVICE = (
    "Leave the input pipeline as it is: more workers or prefetching will gain nothing. Profile the "
    "training step instead."
)


def findings(profile: Profile) -> list[Finding]:
    return findings_for(profile, profile.memo(pipelines))


def findings_for(profile: Profile, chosen: Sequence[Pipeline]) -> list[Finding]:
    return _merge_ranks((each, found) for each in chosen if (found := _of_pipeline(profile, each)))


def flagged_findings(
    profile: Profile, flagged: Mapping[Pipeline, Sequence[int]], levels: Thresholds
) -> list[Finding]:
    """A finding for each operator that a threshold rule picks."""
    return _merge_ranks(
        (each, _flagged(profile, each, id_, levels)) for each, ids in flagged.items() for id_ in ids
    )


def notices(profile: Profile) -> list[Notice]:
    places: dict[tuple[str, str], list[int | None]] = {}
    for pipeline, verdict in profile.memo(verdicts).items():
        for warning in _limits(pipeline, verdict):
            places.setdefault((pipeline.run, warning), []).append(pipeline.rank)
    return [
        Notice.at(run if ranks in ([None], [0]) else f"{run}, rank {listed(ranks)}", warning)
        for (run, warning), ranks in places.items()
    ]


def _limits(pipeline: Pipeline, verdict: Verdict | None) -> Iterator[str]:
    if not pipeline.stages:
        yield "the operator tree and its queues are missing, so the slow operator cannot be named"
    elif verdict is None:
        yield "no queue was sampled, so the slow operator cannot be named. Record for longer"
    elif "few-samples" in verdict.doubts and verdict.samples:
        yield f"too few samples to be sure of the bottleneck: {verdict.samples} of each queue"


def _of_pipeline(profile: Profile, pipeline: Pipeline) -> Finding | None:
    verdict = profile.memo(verdicts)[pipeline]
    if verdict is None or verdict.stage is None:
        return _slow_transfer(pipeline) or (
            _from_batches(pipeline) if verdict is None else _slow_consumer(pipeline, verdict)
        )
    stage = pipeline.stages[verdict.stage]
    # Measured trials predict the gain of each fix, which is worth more than this bound.
    tried = pipeline.run in profile.stored("trials")["run"]
    gain = None if tried else batch_times(pipeline).wait_share
    return _finding(
        kind="slow-stage",
        title=f"{stage.label} {'is' if verdict.sure else 'may be'} the input pipeline's bottleneck",
        stage=stage.id,
        gain=gain,
        basis="measured" if gain is None else "bound",
        evidence=tuple(evidence.for_verdict(pipeline, verdict)),
        advice=stage_advice(pipeline, stage, _workers_option(profile, pipeline)),
    )


def _slow_consumer(pipeline: Pipeline, verdict: Verdict | None) -> Finding:
    sure = verdict.sure if verdict else batch_times(pipeline).batches >= LEAST_SAMPLES
    lines = evidence.for_verdict(pipeline, verdict) if verdict else evidence.of_batches(pipeline)
    return _finding(
        kind="slow-consumer",
        title=f"The consumer {'is' if sure else 'may be'} the bottleneck, not the input pipeline",
        evidence=tuple(lines),
        advice=_CONSUMER_ADVICE,
    )


def _slow_transfer(pipeline: Pipeline) -> Finding | None:
    times = batch_times(pipeline)
    host, device = times.host_empty_share, times.device_empty_share
    if host is None or device is None or host > STARVED_HOST or device <= STARVED_DEVICE:
        return None
    return _finding(
        kind="transfer",
        title="Batches are ready on the host, but reach the device late",
        gain=times.wait_share,
        basis="bound",
        evidence=tuple(evidence.of_batches(pipeline)),
        advice="Send fewer bytes: keep images as 8-bit integers, and convert them on the device.",
    )


def _from_batches(pipeline: Pipeline) -> Finding | None:
    """Without operators, the consumer's own queue still says which side is slow."""
    times = batch_times(pipeline)
    on_device = times.device_empty_share is not None
    empty = times.device_empty_share if on_device else times.host_empty_share
    if empty is None:
        return None
    if empty <= STARVED_DEVICE:
        return _slow_consumer(pipeline, None)
    batches = counted(times.batches, "batch", "batches")
    return _finding(
        kind="input",
        cause="loader",
        title=f"The consumer found no data ready for {share(empty)} of {batches}",
        gain=times.wait_share,
        basis="bound",
        evidence=tuple(evidence.of_batches(pipeline)),
        advice="Give the whole profile, with the operators' queues, to find the slow operator.",
    )


def _flagged(profile: Profile, pipeline: Pipeline, id_: int, levels: Thresholds) -> Finding:
    stage, verdict = pipeline.stages[id_], profile.memo(verdicts)[pipeline]
    lines = [*evidence.of_queues(pipeline, stage)]
    advice = stage_advice(pipeline, stage, _workers_option(profile, pipeline))
    if verdict is not None and verdict.stage != id_:
        other = "the consumer" if verdict.stage is None else pipeline.stages[verdict.stage].label
        lines.append(f"The default rule names {other} instead.")
        advice = f"Look at {other} first: run without --rule and --thresholds."
    elif verdict is not None:
        lines += evidence.doubts(pipeline, verdict)
    return _finding(
        kind="slow-stage",
        title=f"The {levels.rule} rule flags {stage.label} at {levels.high:g},{levels.low:g}",
        stage=id_,
        evidence=(*lines, *evidence.of_cpu(pipeline, stage)),
        advice=advice,
    )


def _workers_option(profile: Profile, pipeline: Pipeline) -> str:
    named = profile.facts.filter(pl.col("run") == pipeline.run, pl.col("name") == "workers_option")
    return str(named["value"][0]) if named.height else "workers"


def _merge_ranks(found: Iterable[tuple[Pipeline, Finding]]) -> list[Finding]:
    """One finding for the ranks of a run that share a cause, with the worst rank's evidence."""
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for pipeline, finding in found:
        placed = replace(finding, run=pipeline.run, rank=pipeline.rank)
        groups.setdefault((placed.run, placed.kind, placed.stage), []).append(placed)
    merged = []
    for group in groups.values():
        worst = max(group, key=lambda finding: finding.gain or 0)
        if len(group) > 1:
            ranks = f"This holds on ranks {listed(each.rank for each in group)}."
            lines = (*worst.evidence, f"{ranks} The figures are rank {worst.rank}'s.")
            title = f"{worst.title} on {len(group):,} ranks"
            shared = tuple(rank for each in group for rank in each.ranks)
            worst = replace(worst, title=title, rank=None, ranks=shared, evidence=lines)
        merged.append(worst)
    # One starved rank holds up the job, so it comes before any that are fed well.
    return sorted(merged, key=lambda f: (f.kind == "slow-consumer", -(f.gain or 0)))
