"""How completely a rank's kernels and their launches were recorded."""

import numpy as np

from stallmap.timeline.span_arrays import NONE, SpanArrays


def count_launches(spans: SpanArrays) -> dict[str, int]:
    """`kernels`, those `linked` to a call, `launches`, those `lost`, and spans `on_host`."""
    is_kernel = ~spans.of_kind("memory")[spans.work]
    calls = spans.calls[is_kernel & (spans.calls != NONE)]
    launches = spans.named(spans.of_kind("launch"), lambda name: "LaunchKernel" in name)
    # A runtime call can enclose the driver call that the kernel is linked to.
    unanswered = launches.copy()
    unanswered[calls] = False
    outer = spans.parent[calls]
    unanswered[outer[outer != NONE]] = False
    lost = 0
    if len(calls):
        # A recording's two ends always cut some launches off from their kernels.
        times, answered = spans.start[unanswered], spans.start[calls]
        lost = int(np.count_nonzero((times > answered.min()) & (times < answered.max())))
    counts = {"kernels": is_kernel.sum(), "linked": len(calls), "launches": launches.sum()}
    counts |= {"lost": lost, "on_host": spans.on_host.sum()}
    return {name: int(count) for name, count in counts.items()}
