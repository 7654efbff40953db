"""Read what the training processes noted, and say what is missing from the recording and why."""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from stallmap.model.recording_format import Step
from stallmap.model.units import counted, listed
from stallmap.record.probe.plan import Plan

if TYPE_CHECKING:
    from stallmap.model.tables.settings import Settings

_REMARKS = {
    "fault": "the recording lacks some {part}, where the recorder failed: {cause}",
    "kineto": "PyTorch's profiler warned: {text}",
}
_FIELDS: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
    "warmup": lambda details: {"warmup_steps": details["step"]},
    "capture": lambda _: {"steps": []},
    "no torch": lambda details: {"python_without_torch": details["python"]},
    "limit": lambda details: {"limit": details["reason"]},
    "stalled": lambda details: {"stall": (details["rank"], details["idle_s"])},
    "resumed": lambda _: {"stall": None},
    "done": dict,
    "saved": dict,
    "ranges": dict,
    "window": lambda details: {"window": details["trace"], "batches": dict(details["batches"])},
}


@dataclass
class Journal:
    """One process that imported torch, or tried to."""

    events: Counter[str] = field(default_factory=Counter)
    warmup_steps: int = 0
    """At least this many were made."""
    steps: list[Step] = field(default_factory=list)
    failure: str | None = None
    python_without_torch: str | None = None
    limit: str | None = None
    """What ended the capture early."""
    remarks: list[str] = field(default_factory=list)
    stall: tuple[int, float] | None = None
    """Its rank, and the seconds for which no step had ended, unless one has since."""
    trace: str | None = None
    window: str | None = None
    """The trace of the steps that were taken with shapes."""
    batches: dict[int, int] = field(default_factory=dict)
    figures: "Settings" = field(default_factory=lambda: cast("Settings", {}))
    """What the capture cost."""
    thread: int = 0
    ranges: list[tuple[str, int, int]] = field(default_factory=list)

    @property
    def trained(self) -> bool:
        return bool(self.warmup_steps or self.events["capture"] or self.failure)

    @property
    def saved(self) -> bool:
        return self.trace is not None


def read_journals(plan: Plan) -> list[Journal]:
    return [_read(path) for path in sorted(Path(plan.journals).glob("[0-9]*"))]


def _read(path: Path) -> Journal:
    journal = Journal()
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # the process died while it wrote
            _add(journal, json.loads(line))
    return journal


def _add(journal: Journal, details: dict[str, Any]) -> None:
    event = details.pop("event")
    journal.events[event] += 1
    if event == "step":
        journal.steps.append(Step(**details))
    elif event == "failed":
        journal.failure = journal.failure or details["cause"]
    elif event in _REMARKS:
        journal.remarks.append(_REMARKS[event].format(**details))
    elif event in _FIELDS:
        vars(journal).update(_FIELDS[event](details))


def shortfalls(plan: Plan, journals: list[Journal]) -> list[str]:
    """Each reason why the recording holds less than was asked for, once."""
    trainers = [journal for journal in journals if journal.trained]
    remarks = list(dict.fromkeys(remark for journal in journals for remark in journal.remarks))
    if stalled := stall_in(journals):
        remarks.insert(0, stalled)
    if not trainers:
        return [f"no trace was recorded: {_why_none_trained(journals)}", *remarks]
    reasons: dict[str, list[Journal]] = {}
    for journal in trainers:
        if reason := _shortfall(plan, journal):
            reasons.setdefault(reason, []).append(journal)
    return [_whose(some, len(trainers)) + reason for reason, some in reasons.items()] + remarks


def stall_in(journals: list[Journal]) -> str | None:
    if not (stalls := sorted(journal.stall for journal in journals if journal.stall)):
        return None
    ranks = f"{'rank' if len(stalls) == 1 else 'ranks'} {listed([rank for rank, _ in stalls])}"
    seconds = min(idle for _, idle in stalls)
    return f"no step ended for {seconds:,.0f} s on {ranks}; the stall files show where it stood"


def _why_none_trained(journals: list[Journal]) -> str:
    if any(journal.events["attached"] for journal in journals):
        return (
            "no torch.optim optimizer made a step. To mark steps yourself, use "
            "`stallmap.recording` and call its `step()`"
        )
    if python := next(filter(None, (journal.python_without_torch for journal in journals)), None):
        return (
            f"recording needs torch, which {python} does not have. Run: {python} -m pip install "
            'torch (or, in the stallmap checkout: pip install ".[torch]")'
        )
    return (
        "no Python process of the command was seen to import torch. If one did, a container, a "
        "remote shell, `python -I` or a replaced PYTHONPATH kept the recorder out; put `stallmap "
        "record` inside them"
    )


def _shortfall(plan: Plan, journal: Journal) -> str | None:
    steps = len(journal.steps)
    if journal.failure:
        return f"the capture failed: {journal.failure}"
    if journal.limit:
        return (
            f"the capture ended at its limit after {steps} of the {plan.steps} steps: "
            f"{journal.limit}"
        )
    if journal.saved and steps < plan.steps:
        why = "started its own profiler" if journal.events["profiler"] else "ended"
        return f"the script {why} after {steps} of the {plan.steps} steps to capture"
    if journal.saved:
        return None
    if journal.events["profiler"]:
        return (
            "no trace was recorded: the script runs PyTorch's profiler itself, and a process can "
            "have only one. Give its traces to `stallmap report`, or turn it off"
        )
    if journal.events["capture"]:
        return (
            "the process died before it could write its trace, which leaves only the times of "
            f"{counted(steps, 'step')}. Capture fewer steps to finish sooner"
        )
    seen, warmup = journal.warmup_steps, counted(plan.warmup, "step")
    advice = f"; try --warmup {max(1, seen // 4)}" if seen > 1 else ""
    return f"no trace was recorded: the script ended in the warm-up of {warmup}{advice}"


def _whose(some: list[Journal], everyone: int) -> str:
    if len(some) == everyone:
        return ""
    if all(journal.steps for journal in some):
        ranks = sorted(journal.steps[0].rank for journal in some)
        return f"on {'rank' if len(ranks) == 1 else 'ranks'} {listed(ranks)}, "
    return f"in {len(some)} of {everyone} training processes, "
