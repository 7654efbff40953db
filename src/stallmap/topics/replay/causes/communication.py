"""Transfers between ranks that no computation hides."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.topics.replay.causes.base import Cause, Draft
from stallmap.topics.replay.evidence import Evidence
from stallmap.topics.replay.graph.tasks import COMMUNICATION, Task
from stallmap.topics.replay.job import arrivals, curve
from stallmap.topics.replay.job.job import State

_MOST_UNSPLIT = 0.1
_SHARDED = (
    "Overlap it with computation (Megatron: --overlap-param-gather and --overlap-grad-reduce), or "
    "keep each group within one host."
)
_BY_SHARDING = {
    "fsdp1": "Overlap it with computation, or shard within a host only: `FSDP(model, "
    "forward_prefetch=True, sharding_strategy=ShardingStrategy.HYBRID_SHARD)`.",
    "fsdp2": "Gather the next layer while this one computes: "
    "`layer.set_modules_to_forward_prefetch([next_layer])`. If memory allows, gather only once: "
    "`fully_shard(layer, reshard_after_forward=False)`.",
    "deepspeed": 'Overlap it with computation: `"zero_optimization": {"overlap_comm": true}`.',
}
_PIPELINE = (
    "Overlap the sends with computation: interleave stages (Megatron: "
    "--num-layers-per-virtual-pipeline-stage), or use more micro-batches a step."
)
_ADVICE = {
    "all_reduce": "Start it earlier, so that it runs beside the backward pass with "
    "`async_op=True`, or reduce less often, with gradient accumulation.",
    "all_gather": _SHARDED,
    "reduce_scatter": _SHARDED,
    "all_to_all": "Keep each group inside one host (Megatron: --expert-model-parallel-size), send "
    "bf16, or overlap it with async_op=True.",
    "broadcast": "If these are DDP's buffers, set broadcast_buffers=False. Otherwise overlap it "
    "with async_op=True.",
    "send": _PIPELINE,
    "recv": _PIPELINE,
}
_OTHER = "Overlap it with computation (async_op=True), or send less, for example in bf16."
_DDP = (
    "Send half as much, if the gradients are fp32: `model.register_comm_hook(None, "
    "default_hooks.bf16_compress_hook)`."
)
_INFERENCE = (
    "No backward pass is recorded, so these look like the all-reduces of tensor parallelism. Use "
    "fewer GPUs for each copy of the model, and keep each copy within one host."
)
_FUSE = (
    "Send fewer, larger messages: flatten tensors that are ready together into one call (DDP: "
    "raise bucket_cap_mb; DeepSpeed: reduce_bucket_size)."
)
_REPAIR = (
    "The cluster can do better. Run with NCCL_DEBUG=INFO and compare the transport and algorithm "
    "with the benchmark's, then NCCL_SOCKET_IFNAME, NCCL_IB_HCA, NCCL_P2P_DISABLE and which hosts "
    "the ranks are on."
)


class Communication(Cause):
    kind, name, label = "communication", "exposed", "No time for transfers"
    spread = (0.5, 1)
    caveat = "The gain assumes that all of it can be hidden or avoided."

    def change(self, state: State) -> State:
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

    def _for_the_library(self, op: str) -> str | None:
        facts = self.facts
        if facts.sharding:
            return _BY_SHARDING.get(facts.sharding)
        if op != "all_reduce":
            return None
        if facts.has_span("^DistributedDataParallel"):
            return _DDP
        trains = facts.has_span("(?i)backward|^Optimizer") or not facts.has_span("^aten::")
        return _INFERENCE if facts.on_device and not trains else None

    def describe(self) -> Draft:
        facts = self.facts
        job = facts.job
        operations = arrivals.by_operation(job)
        top = operations.row(0, named=True)
        unsplit = operations.select(
            pl.sum("unsplit_ns") > _MOST_UNSPLIT * pl.sum("transfer_ns")
        ).item()
        small = (
            top["calls"] >= arrivals.MANY_CALLS and 0 < (top["bytes"] or 0) <= arrivals.SMALL_BYTES
        )
        advice = _FUSE if small else _ADVICE.get(top["op"], _OTHER)
        if not small and top["op"] in ("all_reduce", "all_gather", "reduce_scatter"):
            advice = self._for_the_library(top["op"]) or advice
        judged = curve.judge(job, facts.curves)
        if slow := bool(judged and judged.ratio >= curve.SLOW_RATIO):
            advice = f"{_REPAIR} Then: {advice[0].lower()}{advice[1:]}"
        if unsplit:
            advice = f"First record every rank, to rule out a late one. {advice}"
        led = "" if top["op"] == "unknown" else f", led by {top['op']},"
        return Draft(
            f"Exposed communication{led} costs",
            [
                " ".join(_operations(facts, operations)),
                _verdict(facts, judged) if judged else None,
                arrivals.latecomer(job),
            ],
            advice=advice,
            name="slow_link" if slow else None,
            window=facts.longest(job.of_kind(Task.TRANSFER), job.recorded.durations),
            bound="it includes waiting for ranks that are not recorded, or cannot be matched"
            if unsplit
            else None,
        )


def _operations(facts: Evidence, operations: pl.DataFrame) -> Iterator[str]:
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
