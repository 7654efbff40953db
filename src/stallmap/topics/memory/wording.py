"""A failed allocation in words."""

from collections.abc import Iterator, Mapping
from typing import Any

from stallmap.model.units import listed, share, size
from stallmap.timeline.stacks import describe, location_in
from stallmap.topics.memory.analysis.failures import Failure
from stallmap.topics.memory.analysis.usage import ORIGIN, shares

EXPANDABLE = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
_SHRINK = {
    "activations": "Most of it is activations: use a smaller micro-batch with gradient "
    "accumulation, or activation checkpointing.",
    "optimizer state": "Most of it is optimizer state, which a smaller batch does not shrink: "
    "shard it (FSDP or ZeRO), or use an 8-bit optimizer.",
    "weights": "Most of it is weights, which a smaller batch does not shrink: shard them (FSDP), "
    "or keep them in lower precision.",
    "gradients": "Most of it is gradients, which a smaller batch does not shrink: shard them (FSDP "
    "or ZeRO), and call `zero_grad(set_to_none=True)`.",
}
_SHRINK_ANY = (
    "The job needs less memory: use a smaller micro-batch, activation checkpointing or lower "
    "precision, or shard the model and its optimizer."
)


def origin(row: Mapping[str, Any]) -> str:
    """Where some allocations come from."""
    place = location_in(row)
    return describe(place) if place else row["site"] or "no Python line"


def title(failure: Failure) -> str:
    device = f"GPU {failure.device}" + f" of rank {failure.rank}" * (failure.rank is not None)
    if failure.cause == "outside_memory":
        holder = "something other than PyTorch" if _others(failure) is None else "other processes"
        holder = "this process, outside PyTorch" if _mostly_own(failure) else holder
        return f"{device} ran out of memory: {size(failure.outside or 0)} went to {holder}"
    if failure.cause == "fragmentation":
        return f"{device} ran out of memory through fragmentation"
    if failure.capped:
        return f"{device} reached the {size(failure.allowed or 0)} that the process is allowed"
    if failure.total is not None and failure.requested > failure.total:
        return f"One tensor of {size(failure.requested)} is larger than all of {device}"
    return f"{device} is full" if failure.allocated is not None else f"{device} ran out of memory"


def _others(failure: Failure) -> int | None:
    if failure.process is None or failure.total is None or failure.free is None:
        return None
    return max(0, failure.total - failure.free - failure.process)


def _mostly_own(failure: Failure) -> bool:
    others = _others(failure)
    return others is not None and 2 * others < (failure.outside or 0)


def evidence(failure: Failure) -> Iterator[str]:
    at = f" at {describe(failure.place)}" if failure.place else ""
    of = "" if failure.total is None else f" of {size(failure.total)}"
    free = "" if failure.free is None else f", with {size(failure.free)}{of} free"
    yield f"A request for {size(failure.requested)} failed{at}{free}."
    if failure.allocated is None:
        return
    pools = f" ({size(failure.private)} in private pools)" if failure.private else ""
    idle = "" if failure.idle is None else f", and {size(failure.idle)} reserved but idle"
    yield f"PyTorch had {size(failure.allocated)} in tensors{pools}{idle}."
    if failure.cause == "outside_memory":
        yield from _outside(failure)
    elif failure.cause == "fragmentation":
        together = size(failure.room + (failure.idle or 0))
        yield f"Free and idle memory come to {together}, but no one piece of it was large enough."
    elif (short := failure.requested - failure.room - (failure.idle or 0)) > 0:
        yield f"Even with every idle byte it was {size(short)} short, so this is no fragmentation."
    if failure.usage is not None:
        alive = failure.usage.alive(failure.event)
        roles = shares(alive, "role").drop_nulls("role").iter_rows(named=True)
        if parts := [f"{size(row['bytes'])} of {row['role']}" for row in roles]:
            yield f"The tensors include {listed(parts)}."
        sites = shares(alive, *ORIGIN).head(3).iter_rows(named=True)
        if parts := [f"{origin(row)} ({size(row['bytes'])})" for row in sites]:
            yield f"The most came from {listed(parts)}."


def _outside(failure: Failure) -> Iterator[str]:
    outside, total = failure.outside or 0, failure.total or 1
    yield f"{size(outside)}, or {share(outside / total)} of the GPU, was not PyTorch's to give."
    if failure.others:
        yield f"Other processes on it: {failure.others}."
    if _mostly_own(failure):
        yield f"This process held {size(failure.process or 0)} in all."
    if failure.requested + (failure.allocated or 0) > total:
        yield "The request would not have fitted on an otherwise empty GPU either."


def advice(failure: Failure) -> str:
    if failure.cause == "outside_memory":
        own = (
            "Look for another library that takes GPU memory in this process, such as TensorFlow, "
            "JAX or DALI, and for many process groups, each with its NCCL buffers."
        )
        others = (
            "Find the other processes with `nvidia-smi`. End those left from an earlier job, and "
            "check that each rank calls `torch.cuda.set_device` with a GPU of its own."
        )
        return own if _mostly_own(failure) else others
    if failure.cause == "fragmentation":
        blocks = failure.usage.blocks if failure.usage else None
        rest = "Keep shapes the same from step to step, and make long-lived tensors first."
        if blocks is not None and blocks["expandable"].any():
            return f"Expandable segments are already on. {rest}"
        return f"Set {EXPANDABLE}. {rest}"
    if failure.capped:
        return "Raise or remove `torch.cuda.set_per_process_memory_fraction`: the GPU had room."
    if failure.total is not None and failure.requested > failure.total / 2:
        return (
            "Check the shapes in that call, and compute it in pieces: this one tensor is too big."
        )
    if failure.usage is None:
        return f"{_SHRINK_ANY} `stallmap record --memory` shows what fills it, and any leak."
    roles = shares(failure.usage.alive(failure.event), "role").head(1).rows(named=True)
    most = next((row["role"] for row in roles if row["share"] > 0.5), "")
    return _SHRINK.get(most, _SHRINK_ANY)


def caveat(failure: Failure) -> str | None:
    if failure.allocated is None:
        return "The message is cut short, so other processes and fragmentation cannot be ruled out."
    if failure.total is None:
        return (
            "A snapshot does not show other processes. Put the job's log beside it to have them "
            "ruled out."
        )
    if failure.private:
        return (
            "Idle memory in private pools, such as those of CUDA graphs, serves no other request."
        )
    if failure.cause == "fragmentation" and failure.room >= failure.requested + 20 * 2**20:
        return (
            "The driver reported enough free memory, so a limit on the process, or another process "
            "that let go at that moment, may be the cause."
        )
    return None
