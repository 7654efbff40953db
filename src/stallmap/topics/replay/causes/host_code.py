"""The host launches nothing for long, and the device stands idle."""

import re

import numpy as np

from stallmap.topics.replay.causes.base import Cause, Draft
from stallmap.topics.replay.evidence import Evidence, described
from stallmap.topics.replay.graph.tasks import Task
from stallmap.topics.replay.job.activity import UNLABELLED
from stallmap.topics.replay.job.job import State

_HOST_ADVICE = {
    r"(?i)(cuda|hip)\w*(Malloc|Free|HostAlloc)": "Memory is allocated in the step. Set "
    "PYTORCH_ALLOC_CONF=expandable_segments:True, and do not call torch.cuda.empty_cache().",
    r"(?i)compile|dynamo|inductor|ModuleLoad": "Code is compiled in the step. Record after "
    "warm-up, and if it goes on, find out why with TORCH_LOGS=recompiles.",
    r"(?i)^optimizer": "Use the optimizer's fused=True or foreach=True.",
}
_OTHER_HOST = (
    "Move that work out of the step, into the DataLoader's workers or onto the device, or do it "
    "less often."
)
_MAYBE_SET_UP = " With no other step to compare, this may be set-up or compilation."


class HostCode(Cause):
    kind, name, label = "hotspot", "host_code", "No long host code between launches"

    def change(self, state: State) -> State:
        return self.job.without(state, Task.STRETCH)

    def describe(self, facts: Evidence) -> Draft:
        job = facts.job
        times = job.by_step(job.recorded.durations, job.of_kind(Task.STRETCH))
        member = int(times.sum(axis=1).argmax())
        step = int(
            np.argsort(times[member])[(np.count_nonzero(times[member] == 0) + times.shape[1]) // 2]
        )
        tasks = job.of_kind(Task.STRETCH) & (job.member == member) & (job.step == step)
        activity = facts.detail.activity(member, tasks, 1)
        top = max(activity.names, key=activity.names.__getitem__, default=UNLABELLED)
        advice = next((a for name, a in _HOST_ADVICE.items() if re.search(name, top)), _OTHER_HOST)
        names, once = described(activity), len(job.steps.numbers) == 1
        when = f"In step {job.steps.numbers[step]} it" if job.steps.marked else "It"
        draft = Draft(
            "Host code that leaves the device idle costs",
            [
                f"For {facts.each(float(times[member].mean()))}, the host launches nothing for a "
                "millisecond or more at a time." + _MAYBE_SET_UP * once,
                names and f"{when} is then in {names}.",
            ],
            advice=advice + " Record with with_stack=True to see the line." * (top == UNLABELLED),
            window=facts.longest(tasks),
            bound="some of that work may be needed",
        )
        if job.steps.marked:
            return draft
        return draft._replace(
            title="The device waits for host code for",
            advice=f"Record a few marked steps after warm-up, to see if it recurs. {draft.advice}",
            predicts=False,
        )
