"""Transfers between ranks that no computation hides."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.topics.replay.causes.base import Cause, Draft
from stallmap.topics.replay.causes.transfer_fixes import FUSE, TransferFix, fix_for
from stallmap.topics.replay.evidence import Evidence
from stallmap.topics.replay.graph.tasks import COMMUNICATION, Task
from stallmap.topics.replay.job import arrivals, curve
from stallmap.topics.replay.job.job import State

_MOST_UNSPLIT = 0.1
_REPAIR = (
    "The cluster can do better. Run with NCCL_DEBUG=INFO and compare the transport and algorithm "
    "with the benchmark's, then NCCL_SOCKET_IFNAME, NCCL_IB_HCA, NCCL_P2P_DISABLE and which hosts "
    "the ranks are on."
)


class Communication(Cause):
    kind, name, label = "communication", "exposed", "No time for transfers"
    spread = (0.5, 1)

    @cached_property
    def _operations(self) -> pl.DataFrame:
        return arrivals.by_operation(self.job)

    @cached_property
    def _fix(self) -> TransferFix:
        top = self._operations.row(0, named=True)
        is_small = 0 < (top["bytes"] or 0) <= arrivals.SMALL_BYTES
        if is_small and top["calls"] >= arrivals.MANY_CALLS:
            return FUSE
        return fix_for(top["op"], self.facts)

    def applies(self, fixed: State, won: float) -> bool:
        if self._operations.is_empty():
            return False
        what = "Gathers" if self._fix.only == ("all_gather",) else "Reductions"
        what = what if self._fix.only else "Transfers"
        self.label = f"{what} half as long" if self._fix.kept else f"No time for {what.lower()}"
        return True

    def change(self, state: State) -> State:
        least = self.removed(state).durations
        kept = np.full(len(least), self._fix.kept, float)
        if only := self._fix.only:
            others = self.job.calls.filter(~pl.col("op").is_in(only).fill_null(False))
            kept[others["transfer"]] = kept[others["arrival"]] = 1
        return state.lasting(least + kept * (state.durations - least))

    def removed(self, state: State) -> State:
        """Ranks still wait for each other, and then exchange their data in no time."""
        job = self.job
        durations, calls = job.without(state, *COMMUNICATION).durations, arrivals.jittery_calls(job)
        # The jitter of small messages is waiting for a core, and stays.
        transfer, arrival = (calls[name].to_numpy() for name in ("transfer", "arrival"))
        durations[transfer] = np.minimum(state.durations[transfer], calls["jitter_ns"].to_numpy())
        durations[arrival] = state.durations[arrival]
        # So does the time to wake up, in steps that have no other collectives.
        others = job.of_kind(Task.TRANSFER)
        others[transfer] = False
        waking = np.flatnonzero(job.of_kind(Task.COMM_WAIT))
        counts = job.by_step(np.ones(len(others)), others)
        waking = waking[counts[job.member[waking], job.step[waking]] == 0]
        durations[waking] = state.durations[waking]
        return state.lasting(durations)

    def describe(self) -> Draft:
        facts, job, operations = self.facts, self.job, self._operations
        top, advice = operations.row(0, named=True), self._fix.advice
        unsplit = operations.select(
            pl.sum("unsplit_ns") > _MOST_UNSPLIT * pl.sum("transfer_ns")
        ).item()
        judged = curve.judge(job, facts.curves)
        if slow := bool(judged and judged.ratio >= curve.SLOW_RATIO):
            advice = f"{_REPAIR} Then: {advice[0].lower()}{advice[1:]}"
        if unsplit:
            advice = f"First record every rank, to rule out a late one. {advice}"
        led = "" if top["op"] == "unknown" else f", led by {top['op']},"
        return Draft(
            f"Exposed communication{led} costs",
            [
                " ".join(_sentences(facts, operations)),
                _verdict(facts, judged) if judged else None,
                arrivals.latecomer(job),
            ],
            advice=advice,
            caveat=self._fix.caveat,
            name="slow_link" if slow else None,
            window=facts.longest(job.of_kind(Task.TRANSFER), job.recorded.durations),
            bound="it includes waiting for ranks that are not recorded, or cannot be matched"
            if unsplit
            else None,
        )


def _sentences(facts: Evidence, operations: pl.DataFrame) -> Iterator[str]:
    worth = pl.col("transfer_ns") >= pl.col("transfer_ns").max() / 4
    for row in operations.filter(worth).head(3).to_dicts():
        size = f", mostly of {units.size(row['bytes'])}" if row["bytes"] else ""
        calls = f"{units.number(round(row['calls'], 1))} call{'s' * (row['calls'] != 1)}{size}"
        name = "Unnamed collectives" if row["op"] == "unknown" else row["op"]
        if row["transfer_ns"] + (row["wait_ns"] or 0) > facts.job.timeline.step_ns:
            calls += ", summed over calls that run side by side"
        if row["wait_ns"] is None:
            yield f"{name}: {facts.each(row['transfer_ns'])} in {calls}."
        else:
            yield (
                f"{name}: {facts.each(row['transfer_ns'])} of transfer in {calls}, beside "
                f"{units.duration(row['wait_ns'])} of waiting."
            )


def _verdict(facts: Evidence, judged: curve.Judgement) -> str:
    row = judged.messages.row(0, named=True)
    scaled = row["benchmark_ranks"] not in (None, row["ranks"])
    example = (
        f"{row['op']} of {units.size(row['bytes'])} takes {units.duration(row['transfer_ns'])}, "
        f"against {units.duration(row['expected_ns'])}"
        + (f", scaled from {row['benchmark_ranks']} ranks to {row['ranks']}" if scaled else "")
    )
    gloo = " The run uses gloo, and the log is of NCCL." * (
        facts.run.stated.get("backend") == "gloo"
    )
    if judged.ratio < curve.SLOW_RATIO:
        return (
            f"The transfers are as fast as the cluster's nccl-tests curve allows ({example}).{gloo}"
        )
    return (
        f"The transfers take {judged.ratio:,.1f} times as long as on the cluster's nccl-tests "
        f"curve ({example}). Reaching it would gain {units.share(judged.gain)}.{gloo}"
    )
