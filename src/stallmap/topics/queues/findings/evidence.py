"""The sentences that back a verdict on an input pipeline, and those that qualify it."""

from collections.abc import Iterator

from stallmap.model.units import counted, duration, listed, share
from stallmap.topics.queues.analysis import Pipeline, Stage, Verdict
from stallmap.topics.queues.analysis.bottleneck import LEAST_SAMPLES, starved_branches
from stallmap.topics.queues.analysis.resources import batch_times, cpu_use, item_time, stage_cores


def for_verdict(pipeline: Pipeline, verdict: Verdict) -> Iterator[str]:
    stage = None if verdict.stage is None else pipeline.stages[verdict.stage]
    yield from of_queues(pipeline, stage, _agreement(verdict))
    yield from doubts(pipeline, verdict)
    if stage is not None:
        yield from _of_time(pipeline, stage)
        yield from of_cpu(pipeline, stage)
    yield from of_batches(pipeline)
    if stage is not None and (dry := starved_branches(pipeline, stage)):
        yield f"The queue of {listed(other.label for other in dry)} runs dry too, and will be next."
    inline = pipeline.inputs(stage)[1]
    if inline and verdict.agreement is not None and item_time(pipeline, inline[0]) is None:
        owner = "the consumer" if stage is None else stage.label
        names = listed(other.label for other in inline)
        yield f"No queue lies between {names} and {owner}, so their times cannot be told apart."


def of_queues(pipeline: Pipeline, stage: Stage | None, ending: str = "") -> Iterator[str]:
    queues = pipeline.inputs(stage)[0]
    levels = listed(f"{share(queue.usage or 0)} full ({queue.label})" for queue in queues)
    feeds = f"{'queue is' if len(queues) == 1 else 'queues are'} {levels}"
    if stage is None:
        if queues:
            yield f"The last {feeds}{ending}."
    elif stage.usage is not None:
        before = f"Its input {feeds}, and its" if queues else "It reads no queue, and its"
        yield f"{before} output queue is {share(stage.usage)} full{ending}."
    elif queues:
        yield f"Its input {feeds}{ending}."


def of_cpu(pipeline: Pipeline, stage: Stage) -> Iterator[str]:
    used, machine = stage_cores(pipeline, stage.id), cpu_use(pipeline)
    if used is not None:
        workers = f" with {counted(stage.workers, 'worker')}" if stage.workers else ""
        rest = ""
        if machine.machine_share is not None:
            cores = f" ({counted(machine.cores, 'core')})" if machine.cores else ""
            rest = f"; the machine{cores} is {share(machine.machine_share)} busy"
        yield f"It uses {share(used)} of a core{workers}{rest}."


def of_batches(pipeline: Pipeline) -> Iterator[str]:
    times = batch_times(pipeline)
    if times.wait_share is not None:
        batches = counted(times.batches, "batch", "batches")
        yield f"Over {batches}, the consumer waited for data {share(times.wait_share)} of the time."
    for side, empty in (("host", times.host_empty_share), ("device", times.device_empty_share)):
        if empty is not None:
            yield f"The {side}'s queue was empty for {share(empty)} of the batches."


def doubts(pipeline: Pipeline, verdict: Verdict) -> Iterator[str]:
    if "few-samples" in verdict.doubts:
        yield (
            f"There are too few samples to be sure: {verdict.samples} of each queue, where "
            f"{LEAST_SAMPLES} are needed. Record for longer, or sample more often."
            if verdict.samples
            else "Only mean queue use is known, which is too little to be sure."
        )
    if "unsteady" in verdict.doubts:
        rivals = listed(
            f"{'the consumer' if id_ is None else pipeline.stages[id_].label} in {share(part)}"
            for id_, part in verdict.others[:3]
        )
        yield f"The bottleneck moves: the other samples point at {rivals}."
    if "unmeasured" in verdict.doubts:
        yield "An operator before it has no queue samples, and could be the slow one."
    if "never-empty" in verdict.doubts:
        yield "The lowest queue never ran empty, so it may have kept nobody waiting."
    if "conflict" in verdict.doubts:
        yield "The queues and the batch times disagree on whether the consumer waits."


def _agreement(verdict: Verdict) -> str:
    if verdict.agreement is None or verdict.samples < LEAST_SAMPLES or "conflict" in verdict.doubts:
        return ""
    return f"; {share(verdict.agreement)} of {verdict.samples:,} samples point here"


def _of_time(pipeline: Pipeline, stage: Stage) -> Iterator[str]:
    if own := item_time(pipeline, stage):
        total = sum(item_time(pipeline, other) or 0 for other in pipeline.stages.values())
        yield f"It takes {duration(own)} an item, {share(own / total)} of all operators' time."
