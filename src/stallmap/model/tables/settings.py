"""The facts that `record` notes about each rank's job. docs/record.md describes them for users."""

from contextlib import suppress

import msgspec
import polars as pl

from stallmap.model.tables.facts import Facts


class Settings(Facts, total=False):
    """One that does not apply, or could not be read, is absent."""

    python_version: str
    torch_version: str
    cuda_version: str
    nccl_version: str
    transformers_version: str
    accelerate_version: str
    lightning_version: str
    deepspeed_version: str
    framework: str
    """`trainer` or `lightning`, where that runs the training loop."""
    gpu_memory_bytes: int

    intra_op_threads: int
    inter_op_threads: int
    allowed_cores: float
    """By the process's affinity and its control group's quota."""
    local_world_size: int

    loaders: str
    """A JSON list: the `loader_` facts of every DataLoader in use, without that prefix."""
    loader_dataset: str
    """The type's name. The `loader_` facts are of the loader that fed the most steps."""
    loader_iterable: bool
    loader_batch_size: int
    loader_batches: int
    loader_num_workers: int
    loader_persistent_workers: bool
    loader_prefetch_factor: int
    loader_pin_memory: bool
    loader_drop_last: bool
    loader_sampler: str
    loader_collate_fn: str
    loader_start_method: str
    padding_share: float

    optimizer: str
    optimizer_implementation: str
    """fused, foreach or for_loop."""
    optimizer_tensors: int
    optimizer_count: int
    parameter_count: int
    parameter_dtype: str
    parameter_device: str

    anomaly_mode: bool
    tf32_matmul: bool
    tf32_cudnn: bool
    cudnn_benchmark: bool
    autocast_dtype: str
    """`none` where the captured steps did without."""
    grad_scaler: bool
    torch_compile: bool
    cuda_graphs: bool
    gc_enabled: bool
    gc_frozen: bool

    data_parallel: str
    """ddp, fsdp1, fsdp2 or deepspeed."""
    ddp_bucket_bytes: int
    ddp_find_unused_parameters: bool
    ddp_gradient_as_bucket_view: bool
    ddp_static_graph: bool
    ddp_broadcast_buffers: bool
    fsdp_units: int
    fsdp_sharding_strategy: str
    fsdp_reshard_after_forward: bool
    fsdp_param_dtype: str
    fsdp_cpu_offload: bool
    fsdp_backward_prefetch: str
    fsdp_forward_prefetch: bool
    zero_stage: int
    backwards_per_step: float
    reductions_per_step: float
    """Backward passes that reduced gradients across ranks."""

    profiled_step_ns: int
    unprofiled_step_ns: int
    """Both are medians, by the same clock."""
    unprofiled_steps: int
    step_before_ns: int
    step_after_ns: int
    peak_memory_before_bytes: int
    peak_memory_after_bytes: int
    cupti_detached: bool


def settings_of(facts: pl.DataFrame, rank: int | None = None) -> Settings:
    """From one run's `facts`, in their types: those of `rank`, or else the first of each."""
    rows = facts if rank is None else facts.filter(pl.col("rank").fill_null(rank) == rank)
    found: Settings = {}
    for name, value in rows.unique("name", keep="first").select("name", "value").iter_rows():
        with suppress(msgspec.ValidationError):  # an export can have been edited
            found |= msgspec.convert({name: value}, Settings, strict=False)
    return found
