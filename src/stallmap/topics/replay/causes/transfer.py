"""Bulk copies between host and device."""

import re

from stallmap.model import units
from stallmap.model.tables.spans import DOWNLOAD, UPLOAD
from stallmap.topics.replay.causes.base import Cause, Draft
from stallmap.topics.replay.graph.tasks import Task
from stallmap.topics.replay.job.job import State


class Transfer(Cause):
    kind, label = "transfer", "Copies to and from the host hidden"
    caveat = "The gain assumes that every copy can run beside computation."

    def change(self, state: State) -> State:
        return self.job.released(self.job.without(state, Task.COPY), Task.COPY_WAIT)

    def describe(self) -> Draft:
        facts = self.facts
        job = facts.job
        copies = job.of_kind(Task.COPY)
        window = facts.longest(copies)
        member = window.member
        names = facts.names(window, "memory")
        name = next((n for n in names if re.search(UPLOAD, n) or re.search(DOWNLOAD, n)), "a copy")
        count = (copies & (job.member == member)).sum() / len(job.steps.numbers)
        if re.search(DOWNLOAD, name):
            advice = (
                "Keep results on the device and fetch them less often, or copy them into pinned "
                "memory with non_blocking=True."
            )
        elif "pinned" in name.lower():
            advice = (
                "The memory is pinned already. Copy the next batch on its own torch.cuda.Stream "
                "with non_blocking=True, and send less: keep what is reused on the device, and "
                "convert uint8 to float there."
            )
        else:
            advice = (
                "Set pin_memory=True on the DataLoader, copy with .to(device, non_blocking=True), "
                "and convert uint8 to float on the device."
            )
        return Draft(
            "Copies between host and device cost",
            [
                "Summed over all lanes, bulk copies take "
                f"{facts.each(facts.times(Task.COPY)[member])} in "
                f"{units.counted(max(round(count), 1), 'call')}. The longest is "
                f"{units.shorten(name)}, at {units.duration(window.end - window.start)}."
            ],
            advice=advice,
            name="pageable_copy" if "pageable" in name.lower() else None,
            window=window,
        )
