"""Bulk copies between host and device."""

import re
from functools import cached_property

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.model.statistics import Floats
from stallmap.model.tables.spans import DOWNLOAD, UPLOAD
from stallmap.readers.work.peaks import Gpu, peaks_of
from stallmap.topics.replay.causes.base import Cause, Draft
from stallmap.topics.replay.graph.tasks import Task
from stallmap.topics.replay.job.job import State
from stallmap.topics.replay.job.phases import ratio

_PINNED_SHARE = 0.8
"""Of a link's rate. Packet headers take the rest."""


class Transfer(Cause):
    kind, label = "transfer", "Copies as fast, or as hidden, as they can be"

    @cached_property
    def _link(self) -> float | None:
        """Bytes a nanosecond, where the GPU and the copies' sizes are known."""
        run = self.facts.run
        rate = peaks_of(Gpu(name=run.stated.get("gpu_name")), run.fact("peaks")).of("pcie")
        return rate / 1e9 if rate and self.job.tasks["bytes"].sum() else None

    @cached_property
    def _longest(self) -> str:
        """The name of the copies that take the most time."""
        facts = self.facts
        spans = facts.detail.spans(int(facts.times(Task.COPY).argmax())).filter(kind="memory")
        totals = spans.group_by(pl.col("name").cast(pl.String)).agg(pl.sum("duration_ns"))
        names = totals.drop_nulls().sort("duration_ns", "name", descending=True)["name"]
        return next((n for n in names if re.search(UPLOAD, n) or re.search(DOWNLOAD, n)), "a copy")

    @property
    def _pins(self) -> bool:
        """Whether the fix is to pin the memory. If it is pinned, the copies have to overlap."""
        return self._link is not None and "pageable" in self._longest.lower()

    def applies(self, fixed: State, won: float) -> bool:
        return bool(self.job.of_kind(Task.COPY).any())

    def change(self, state: State) -> State:
        if self._pins:
            return self.job.released(state.lasting(self._at(state, _PINNED_SHARE)), Task.COPY_WAIT)
        return self._none(state) if self._is_link_bound else self._hidden(state)

    def _none(self, state: State) -> State:
        return self.job.released(self.job.without(state, Task.COPY), Task.COPY_WAIT)

    @cached_property
    def _is_link_bound(self) -> bool:
        """There is too little computation to hide the copies behind, so fewer bytes must go."""
        job = self.job
        longer = self.facts.times(Task.COPY).sum() > self.facts.times(Task.COMPUTE).sum()
        if self._pins or not longer:
            return False
        return 2 * job.gain(self._hidden(job.recorded)) < job.gain(self._none(job.recorded))

    def reach(self, gain: float) -> tuple[float, float]:
        if self._pins:
            return 0.75 * gain, self.job.gain(self._hidden(self.job.recorded))
        return gain / 2, gain

    def _at(self, state: State, share: float) -> Floats:
        """The durations, with no copy slower than this share of the link's rate."""
        size = self.job.tasks["bytes"].to_numpy()
        if self._link is None:
            return state.durations
        fastest = np.minimum(state.durations, size / (self._link * share))
        return np.where(self.job.of_kind(Task.COPY) & (size > 0), fastest, state.durations)

    def _hidden(self, state: State) -> State:
        """A step's copies hide only behind the computation that it has."""
        job, durations = self.job, self._at(state, 1 if self._pins else _PINNED_SHARE)
        copies = job.of_kind(Task.COPY)
        copying, computing = (
            job.by_step(durations, c) for c in (copies, job.of_kind(Task.COMPUTE))
        )
        left = ratio((copying - computing).clip(0), copying)[job.member, job.step]
        return job.released(job.scaled(state.lasting(durations), copies, left), Task.COPY_WAIT)

    def _advice(self) -> str:
        facts, name = self.facts, self._longest
        if not facts.has_span("^aten::"):
            return (
                "Keep data on the device between steps. Copy the rest from pinned memory "
                "(`cudaMallocHost`), with `cudaMemcpyAsync` on a stream of its own."
            )
        if self._is_link_bound:
            return (
                "Send less: keep what is reused on the device, and send the rest as uint8 or bf16."
            )
        if re.search(DOWNLOAD, name):
            return (
                'Keep results on the device and fetch them less often, or use `.to("cpu", '
                "non_blocking=True)`."
            )
        if "pinned" in name.lower():
            return (
                "The memory is pinned already. Copy the next batch while this one computes: "
                "`with torch.cuda.stream(side): batch.to(device, non_blocking=True)`."
            )
        if facts.settings.get("loader_pin_memory"):
            return (
                "The loader pins its batches, so these are other tensors. Make them on the "
                "device, or call `.pin_memory()`."
            )
        return (
            "Pin the batches: `DataLoader(..., pin_memory=True)` and `.to(device, "
            "non_blocking=True)`."
        )

    def describe(self) -> Draft:
        facts, job, name = self.facts, self.job, self._longest
        copies = job.of_kind(Task.COPY)
        window = facts.longest(copies)
        own = copies & (job.member == window.member)
        time, count = facts.times(Task.COPY)[window.member], own.sum() / len(job.steps.numbers)
        size = float(job.tasks["bytes"].to_numpy()[own].sum()) / len(job.steps.numbers)
        link = f", on a link of {units.bandwidth(self._link * 1e9)}" if self._link else ""
        return Draft(
            "Copies from pageable memory cost"
            if self._pins
            else "Copies between host and device cost",
            [
                f"Summed over all lanes, bulk copies take {facts.each(time)} in "
                f"{units.counted(max(round(count), 1), 'call')}, mostly {units.shorten(name)}.",
                f"They move {units.size(round(size))} at "
                f"{units.bandwidth(size / time * 1e9)}{link}."
                if size and time
                else None,
            ],
            advice=self._advice(),
            window=window,
            bound="there is too little computation to hide the copies behind, and some are needed"
            if self._is_link_bound
            else None,
            name="pageable_copy" if "pageable" in name.lower() else None,
            caveat=(
                "The gain is that of pinning alone. Its upper end needs the copies on a stream "
                "of their own too."
            )
            if self._pins
            else "The gain assumes that the copies can run beside the step's computation."
            * (not self._is_link_bound),
        )
