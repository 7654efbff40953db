"""Traces of a simulated GPU, under operators that are written here or that PyTorch really ran."""

import json
from dataclasses import dataclass, field

import stallmap
from tests.kineto.events import call, host, kernel, label, text_of

A100 = {"id": 0, "name": "NVIDIA A100-SXM4-80GB", "computeMajor": 8, "numSms": 108}
FP32 = "ampere_sgemm_128x64_tn"
TF32 = "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_128x128_16x5_nt_align4>(Params)"
BF16 = "ampere_bf16_s16816gemm_bf16_256x128_ldg8_f2f_stages_64x3_tn"
COPY = "void at::native::unrolled_elementwise_kernel<at::native::direct_copy_kernel_cuda>(int)"
HALF = "c10::BFloat16"


def elementwise(functor):
    return f"void at::native::vectorized_elementwise_kernel<4, at::native::{functor}Functor>(int)"


@dataclass
class Op:
    name: str
    kernel: str
    us: float
    dims: list | None = None
    dtype: str = HALF
    inside: str | None = None
    kernel_args: dict = field(default_factory=dict)


def product(name, us, side=4096, dtype=HALF, depth=None):
    depth = depth or side
    return Op("aten::mm", name, us, side and [[side, depth], [depth, side]], dtype)


def events_of(ops, *, dispatch=10, steps=3, reduce_us=0):
    """The host takes `dispatch` µs for each operator, and waits for the device after each step."""
    events, now, free = [], 1000, 0
    for step in range(steps):
        began = now
        reduce = [Op("nccl:all_reduce", "ncclDevKernel_AllReduce", reduce_us)] * bool(reduce_us)
        for op in [*ops, *reduce]:
            shapes = {"Input Dims": op.dims, "Input type": [op.dtype] * len(op.dims or ())}
            if op.inside:
                events.append(host(op.inside, now + 0.5, dispatch - 1))
            events.append(host(op.name, now + 1, dispatch - 2, **shapes if op.dims else {}))
            now, number = now + dispatch, len(events)
            start = max(now, free)
            free = start + op.us
            events.append(call(now - 5, number))
            events.append(kernel(op.kernel, start, op.us, number, **op.kernel_args))
        events.append(call(now, len(events), "cudaDeviceSynchronize", free + 1 - now))
        now = free + 2
        events.append(label(f"ProfilerStep#{step}", began, now - began))
    return events


def profile_of(folder, events, gpu=A100, **options):
    (folder / "trace.json").write_bytes(text_of(events, deviceProperties=[gpu] if gpu else []))
    return stallmap.load(folder / "trace.json", cache=False, **options)


def gains(profile):
    return {f.cause: f.gain for f in stallmap.diagnose(profile) if f.kind == "efficiency"}


def recorded(folder, step, steps=1, **options):
    """The events of PyTorch running `step` on the CPU."""
    import torch

    with torch.profiler.profile(record_shapes=True, **options) as profiler:
        for number in range(steps):
            with torch.profiler.record_function(f"ProfilerStep#{number}"):
                step()
    profiler.export_chrome_trace(str(folder / "recorded.json"))
    return json.loads((folder / "recorded.json").read_text())["traceEvents"]


def with_kernels(events, kernels, us=10_000_000):
    """Each operator that is named in `kernels` launches one, which outlasts all the host does."""
    events, free = list(events), 0
    operators = [event for event in events if event["ph"] == "X" and event["name"] in kernels]
    for number, event in enumerate(sorted(operators, key=lambda event: event["ts"]), 1):
        thread = {"pid": event["pid"], "tid": event["tid"]}
        events.append(call(event["ts"] + 0.002, number, dur=0.002) | thread)
        start = max(free, event["ts"] + 1)
        free = start + us
        events.append(kernel(kernels[event["name"]], start, us, number))
    return events
