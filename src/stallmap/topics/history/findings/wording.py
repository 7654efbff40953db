"""The words that the history's findings share."""

from collections.abc import Iterable
from typing import Any

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.topics.history.analysis import History

SECTION = "history"
PAUSES = {
    "evaluation": "Evaluation",
    "checkpoint": "Checkpoints",
    "garbage_collection": "Garbage collection",
    "input": "Waits for data",
    "unexplained": "Stalls",
}


def finding(
    steps: History, cost_ns: float, evidence: Iterable[str | None], **parts: Any
) -> Finding:
    """Its gain is its share of the wall time, which is that of the mean step with all it
    carries."""
    defaults: dict[str, Any] = {
        "basis": "measured",
        "gain": min(cost_ns / steps.wall_ns, 1),
        "section": SECTION,
    }
    return Finding(run=steps.run, evidence=tuple(filter(None, evidence)), **defaults | parts)


def cost(steps: History, cost_ns: float) -> str:
    return f"{units.duration(cost_ns)} of the run's {units.duration(steps.wall_ns)}"


def record(steps: History, step: int | None = None, count: int | None = None) -> str:
    """The command that captures that step, for a job that starts where its attempt did."""
    words, start = ["stallmap record -o DIR"], 0
    if step is not None:
        rows = steps.logged.unique("attempt", keep="first", maintain_order=True)
        starts = (rows["step"] - rows["steps"]).to_list()
        start = min(starts) if step <= min(starts) else max(s for s in starts if s < step)
        words.append(f"--warmup {max(step - start, 1)}")
    if count is not None:
        words.append(f"--steps {count}")
    resumed = f" (resuming from step {start:,})" if start > 0 else ""
    return f"`{' '.join(words)} -- COMMAND`{resumed}"
