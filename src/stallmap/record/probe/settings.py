"""How the process is set up. model/tables/settings.py defines the names."""

from __future__ import annotations

import gc
import os
import platform
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import torch

from .limits import core_quotas
from .parallel import dtype_name
from .stacks import Frame

_LIBRARIES = {
    "transformers": "transformers",
    "accelerate": "accelerate",
    "pytorch_lightning": "lightning",
    "lightning": "lightning",
    "deepspeed": "deepspeed",
}
_LOOPS = {
    "transformers.trainer": "trainer",
    "lightning.pytorch.loops": "lightning",
    "pytorch_lightning.loops": "lightning",
}
_LOCAL_SIZES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")


def versions() -> dict[str, object]:
    found = {
        f"{name}_version": str(getattr(sys.modules[module], "__version__", "")) or None
        for module, name in _LIBRARIES.items()
        if module in sys.modules
    }
    return {
        **found,
        "python_version": platform.python_version(),
        "torch_version": str(torch.__version__),
        "cuda_version": torch.version.cuda,
    }


def framework(stack: Iterable[Frame]) -> dict[str, object]:
    """Whose training loop it is, from the stack where a step ends."""
    modules = [str(frame.f_globals.get("__name__")) for frame in stack]
    found = (name for own, name in _LOOPS.items() if any(m.startswith(own) for m in modules))
    return {"framework": next(found, None)}


def gpu() -> dict[str, object]:
    if not torch.cuda.is_initialized():
        return {}
    device = torch.cuda.get_device_properties(torch.cuda.current_device())
    found = {"gpu_name": device.name, "gpu_memory_bytes": device.total_memory}
    with suppress(AttributeError, RuntimeError):  # a build without NCCL
        found["nccl_version"] = ".".join(map(str, torch.cuda.nccl.version()))
    return found


def cores() -> dict[str, object]:
    affinity = getattr(os, "sched_getaffinity", None)
    allowed = len(affinity(0)) if affinity else os.cpu_count() or 1
    sizes = (os.environ.get(name, "") for name in _LOCAL_SIZES)
    return {
        "intra_op_threads": torch.get_num_threads(),
        "inter_op_threads": torch.get_num_interop_threads(),
        "allowed_cores": float(min([allowed, *core_quotas()])),
        "local_world_size": next((int(size) for size in sizes if size.isdecimal()), None),
    }


def modes() -> dict[str, object]:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return {
        "tf32_matmul": _tf32(torch.backends.cuda.matmul, torch.backends.cuda.matmul),
        "tf32_cudnn": _tf32(torch.backends.cudnn, getattr(torch.backends.cudnn, "conv", None)),
        "cudnn_benchmark": bool(torch.backends.cudnn.benchmark),
        "torch_compile": bool(counters.get("stats", {}).get("unique_graphs")),
        "gc_enabled": gc.isenabled(),
        "gc_frozen": gc.get_freeze_count() > _FROZEN_AT_START,
    }


_FROZEN_AT_START = 1000
"""Python 3.12 counts a few hundred immortal objects as frozen. Importing torch makes far more."""


def _tf32(older: Any, newer: Any) -> bool:
    """PyTorch has two switches, and refuses to read the older once the newer has been used."""
    with suppress(AttributeError, AssertionError):  # a release with only the older
        return bool(newer.fp32_precision == "tf32")
    return bool(older.allow_tf32)


def optimizers(used: Iterable[Any]) -> dict[str, object]:
    """The kind, and the parameters' type and device, are those with the most elements."""
    tensors: dict[int, Any] = {}
    kinds: Counter[tuple[str, str | None]] = Counter()
    count = 0
    for optimizer in used:
        count += 1
        for group in optimizer.param_groups:
            own = {id(tensor): tensor for tensor in group["params"] if tensor.requires_grad}
            kind = type(optimizer).__name__, _implementation(optimizer, group)
            kinds[kind] += sum(tensor.numel() for tensor in own.values())
            tensors.update(own)
    if not tensors:
        return {}
    places: Counter[tuple[object, str]] = Counter()
    for tensor in tensors.values():
        places[tensor.dtype, tensor.device.type] += tensor.numel()
    (name, implementation), (dtype, device) = (
        kinds.most_common(1)[0][0],
        places.most_common(1)[0][0],
    )
    return {
        "optimizer": name,
        "optimizer_implementation": implementation,
        "optimizer_tensors": len(tensors),
        "optimizer_count": count,
        "parameter_count": sum(places.values()),
        "parameter_dtype": dtype_name(dtype),
        "parameter_device": device,
    }


def _implementation(optimizer: Any, group: dict[str, Any]) -> str | None:
    if group.get("fused") or "Fused" in type(optimizer).__name__:
        return "fused"
    if "foreach" not in group:
        return None
    foreach = group["foreach"]
    if foreach is None and group.get("fused") is None:
        choose = sys.modules["torch.optim.optimizer"]._default_to_fused_or_foreach
        _, foreach = choose(group["params"], group.get("differentiable", False), False)
    return "foreach" if foreach else "for_loop"
