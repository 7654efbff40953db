"""What happens around a backward pass: precision, anomaly mode, and the reduction of gradients."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import torch

from .cadence import BACKWARD, GRAD_SCALER
from .patches import Patches

if TYPE_CHECKING:
    from .patches import Observation

_FSDP2_GROUPS = ("torch.distributed.fsdp._fully_shard", "torch.distributed._composable.fsdp")
_DDP_FLAGS = ("find_unused_parameters", "gradient_as_bucket_view", "static_graph")


class Passes:
    def __init__(self, patches: Patches) -> None:
        self._seen: dict[str, object] = {"anomaly_mode": False, "grad_scaler": False}
        self._backwards = self._reductions = 0
        self._reduced = False
        self._units: weakref.WeakSet[Any] = weakref.WeakSet()
        patches.observe(BACKWARD, self._backward)
        patches.observe(GRAD_SCALER, self._scaler)
        patches.observe("torch.amp.autocast_mode:autocast.__enter__", self._autocast)
        patches.observe("torch.nn.parallel:DistributedDataParallel._post_forward", self._ddp)
        runtime = "torch.distributed.fsdp._runtime_utils"
        patches.observe(f"{runtime}:_post_backward_final_callback", self._fsdp1)
        for package in _FSDP2_GROUPS:
            patches.observe(
                f"{package}._fsdp_param_group:FSDPParamGroup.post_backward", self._fsdp2
            )
        patches.observe("deepspeed.runtime.engine:DeepSpeedEngine.allreduce_gradients", self._zero)

    def settings(self, steps: int) -> dict[str, object]:
        counts = {"backwards_per_step": self._backwards}
        if "data_parallel" in self._seen:
            counts["reductions_per_step"] = self._reductions
        return {**self._seen, **{name: round(n / steps, 2) for name, n in counts.items() if steps}}

    def _backward(self, *_: object, **options: object) -> Observation:
        # Neither `autograd.grad` nor the recomputation of a checkpoint is a pass of its own.
        if options.get("accumulate_grad", True) and torch._C._current_graph_task_id() == -1:
            if torch.is_anomaly_enabled():
                self._seen["anomaly_mode"] = True
            yield
            self._backwards += 1
            self._reductions += self._reduced
            self._reduced = False

    def _scaler(self, scaler: Any, *_: object, **__: object) -> Observation:
        self._seen["grad_scaler"] = bool(scaler.is_enabled())
        yield

    def _autocast(self, mode: Any) -> Observation:
        if mode._enabled:
            self._seen["autocast_dtype"] = dtype_name(mode.fast_dtype)
        yield

    def _ddp(self, ddp: Any, *_: object) -> Observation:
        if torch.is_grad_enabled():
            self._reduced = bool(ddp.require_backward_grad_sync)
            flags = {f"ddp_{name}": bool(getattr(ddp, name)) for name in _DDP_FLAGS}
            buffers = getattr(ddp, "forward_sync_buffers", getattr(ddp, "broadcast_buffers", None))
            self._seen.update(
                flags,
                data_parallel="ddp",
                ddp_bucket_bytes=ddp.bucket_bytes_cap,
                ddp_broadcast_buffers=buffers,
            )
        yield

    def _fsdp1(self, root: Any, *_: object) -> Observation:
        self._reduced = bool(root._sync_gradients)
        strategy = root.sharding_strategy.name
        self._seen.update(
            data_parallel="fsdp1",
            fsdp_units=len(root._all_handles),
            fsdp_sharding_strategy=strategy,
            fsdp_reshard_after_forward=strategy in ("FULL_SHARD", "HYBRID_SHARD"),
            fsdp_param_dtype=dtype_name(root.mixed_precision.param_dtype),
            fsdp_cpu_offload=bool(root.cpu_offload.offload_params),
            fsdp_backward_prefetch=getattr(root.backward_prefetch, "name", "none"),
            fsdp_forward_prefetch=bool(root.forward_prefetch),
        )
        yield

    def _fsdp2(self, group: Any, *_: object) -> Observation:
        self._reduced |= bool(group.reduce_grads)
        if group not in self._units:
            self._units.add(group)
            reshards = self._seen.get("fsdp_reshard_after_forward") or group._reshard_after_forward
            unit = group.modules[0] if hasattr(group, "modules") else group.module
            ahead = getattr(unit._get_fsdp_state(), "_states_to_forward_prefetch", None)
            self._seen.update(
                data_parallel="fsdp2",
                fsdp_forward_prefetch=bool(ahead or self._seen.get("fsdp_forward_prefetch")),
                fsdp_units=len(self._units),
                fsdp_sharding_strategy="HYBRID_SHARD" if group._is_hsdp else "FULL_SHARD",
                fsdp_reshard_after_forward=bool(reshards),  # the root never does
                fsdp_param_dtype=dtype_name(group.mp_policy.param_dtype),
                fsdp_cpu_offload=type(group.offload_policy).__name__ == "CPUOffloadPolicy",
            )
        yield

    def _zero(self, engine: Any, *_: object, **__: object) -> Observation:
        stage = int(engine.zero_optimization_stage())
        self._seen.update(data_parallel="deepspeed", zero_stage=stage)
        self._reductions += stage >= 2 or bool(engine.is_gradient_accumulation_boundary())
        yield


def dtype_name(dtype: object) -> str | None:
    return None if dtype is None else str(dtype).replace("torch.", "")
