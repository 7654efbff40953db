"""What to do about exposed transfers, for the library in use and as far as it is not yet done."""

from typing import NamedTuple

from stallmap.topics.replay.evidence import Evidence


class TransferFix(NamedTuple):
    advice: str
    kept: float = 0
    """The share of each transfer that it leaves."""
    caveat: str = "The gain assumes that all of it can be hidden or avoided."
    only: tuple[str, ...] = ()
    """The operations that it changes, if not all."""


FUSE = TransferFix(
    "Send fewer, larger messages: flatten tensors that are ready together into one call (DDP: "
    "raise bucket_cap_mb; DeepSpeed: reduce_bucket_size)."
)
_COMPRESS = TransferFix(
    "Send half as much, if the gradients are fp32: `model.register_comm_hook(None, "
    "default_hooks.bf16_compress_hook)`.",
    0.5,
    "The gain assumes that transfers take half as long. Gradients are rounded to bf16.",
)
_HALF_AS_OFTEN = "Reduce half as often: add up the gradients of two batches, the first {}."
_NO_SYNC = "under `with model.no_sync():`"
_ACCUMULATE = TransferFix(
    _HALF_AS_OFTEN.format(_NO_SYNC),
    0.5,
    "The gain is for the same samples, with half the transfers. Each update gets twice the batch.",
)
_SHARDED = (
    "Overlap it with computation (Megatron: --overlap-param-gather and --overlap-grad-reduce), or "
    "keep each group within one host."
)
_PIPELINE = (
    "Overlap the sends with computation: interleave stages (Megatron: "
    "--num-layers-per-virtual-pipeline-stage), or use more micro-batches a step."
)
_BY_OPERATION = {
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
_INFERENCE = (
    "No backward pass is recorded, so these look like the all-reduces of tensor parallelism. Use "
    "fewer GPUs for each copy of the model, and keep each copy within one host."
)
_FSDP = {
    "fsdp1": (
        "Gather the next layer while this one computes: `FSDP(model, forward_prefetch=True)`.",
        "If memory allows, shard within a host only: "
        "`sharding_strategy=ShardingStrategy.HYBRID_SHARD`.",
    ),
    "fsdp2": (
        "Gather the next layer while this one computes: "
        "`layer.set_modules_to_forward_prefetch([next_layer])`.",
        "If memory allows, gather only once: `fully_shard(layer, reshard_after_forward=False)`.",
    ),
}
_LARGER_BATCHES = TransferFix(
    "Give each rank twice the batch, so that there is more computation to hide it.",
    0.5,
    "The gain is for the same samples, with half the transfers.",
)
_WITHOUT_SYNC = {"fsdp1": _NO_SYNC, "fsdp2": "after `model.set_requires_gradient_sync(False)`"}
_OVERLAP_COMM = 'Overlap it with computation: `"zero_optimization": {"overlap_comm": true}`.'
_REDUCTIONS = ("all_reduce", "reduce_scatter")
_HALF_PRECISION_KERNEL = r"(?i)AllReduce.*_(?:b?f16|bfloat16|half)"


def fix_for(op: str, facts: Evidence) -> TransferFix:
    if facts.sharding and op in ("all_reduce", "all_gather", "reduce_scatter"):
        return _for_sharding(op, facts)
    if op == "all_reduce" and facts.has_span("^DistributedDataParallel"):
        return _COMPRESS if _can_compress(facts) else _ACCUMULATE
    if op == "all_reduce" and facts.on_device and not _trains(facts):
        return TransferFix(_INFERENCE)
    return TransferFix(_BY_OPERATION.get(op, _OTHER))


def _trains(facts: Evidence) -> bool:
    return facts.has_span("(?i)backward|^Optimizer") or not facts.has_span("^aten::")


def _can_compress(facts: Evidence) -> bool:
    """DDP refuses the hook without a device."""
    is_half = facts.settings.get("parameter_dtype") in ("bfloat16", "float16")
    return facts.on_device and not (is_half or facts.has_span(_HALF_PRECISION_KERNEL))


def _for_sharding(op: str, facts: Evidence) -> TransferFix:
    settings, library = facts.settings, facts.sharding or ""
    if library == "deepspeed":
        return TransferFix(_OVERLAP_COMM)
    if op in _REDUCTIONS:
        caveat = f"{_ACCUMULATE.caveat} Whole gradients are kept in between, which takes memory."
        return TransferFix(_HALF_AS_OFTEN.format(_WITHOUT_SYNC[library]), 0.5, caveat, _REDUCTIONS)
    prefetch, gather_less = _FSDP[library]
    if library == "fsdp1":
        gathers_less = "HYBRID" in settings.get("fsdp_sharding_strategy", "")
    else:
        gathers_less = not settings.get("fsdp_reshard_after_forward", True)
    is_done = {prefetch: settings.get("fsdp_forward_prefetch"), gather_less: gathers_less}
    if not (advice := " ".join(advice for advice, done in is_done.items() if not done)):
        return _LARGER_BATCHES
    return TransferFix(advice, 0, "The gain assumes that all gathering is hidden.", ("all_gather",))
