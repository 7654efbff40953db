"""What to do about a slow operator, given what it is and what its workers are short of."""

from stallmap.model.units import share
from stallmap.topics.queues.analysis import Pipeline, Stage
from stallmap.topics.queues.analysis.resources import cpu_use, worker_limit


def stage_advice(pipeline: Pipeline, stage: Stage, workers_option: str) -> str:
    now = f" (now {stage.workers})" if stage.workers else ""
    more, cheaper = f"raise its {workers_option}{now}", _cheaper(stage)
    limit = worker_limit(pipeline, stage)
    if limit == "waiting":
        return (
            f"More workers should help, because they mostly wait and need little CPU: {more}. "
            "Also find what they wait for: a disk, the network, a lock or a child process."
        )
    if limit == "cpu":
        return f"More workers will help, because the machine has idle cores: {more}. Or {cheaper}."
    if limit == "machine":
        busy = share(cpu_use(pipeline).machine_share or 0)
        return (
            f"More workers will not help, because the machine's CPU is {busy} busy. "
            f"Give the job more cores, or {cheaper}."
        )
    if limit == "one-core":
        return (
            "More threads will not help: together they use one core, as behind Python's lock. "
            f"Run the workers as processes, or {cheaper}."
        )
    return f"If the machine has idle cores, {more}; no CPU figures say. Otherwise {cheaper}."


def _cheaper(stage: Stage) -> str:
    name = stage.name.casefold()
    if "generator" in name:
        return "move work out of the Python generator, into a built-in reader or a parallel map"
    if not stage.children:
        return "store the data where it reads faster, or in larger files"
    if "batch" in name:
        return "move per-batch work into a parallel map, and prefetch more"
    if "shuffle" in name:
        return "shuffle indices at the source, or use a smaller buffer"
    return "make its work cheaper, or do it once before training"
