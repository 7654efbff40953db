"""The kind of each span, from its category, its name and what it launched."""

import re

import numpy as np
from numpy.typing import NDArray

from stallmap.model.options import ReadOptions
from stallmap.model.tables.spans import DOWNLOAD, KINDS
from stallmap.readers.timeline.events import NONE, Events, Mask, Numbers, user_pattern

COMM_KERNEL = re.compile(
    r"""(?<![a-z])(?:nccl|rccl|msccl)                     # but not "SrcClamp"
      | (?:dpsk::ep|deep_ep)::(?:internode|intranode)     # DeepSeek's expert parallelism
      | cross_device_reduce|(?:one|two)_?shot_?all_?reduce  # vLLM and TensorRT-LLM
      | multimem_all_|allreduce_fusion
      | ^%?(?:all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)  # XLA on TPUs
    """,
    re.IGNORECASE | re.VERBOSE,
)
_HOST_COMM = re.compile(r"^gloo:(?!:)")
_INPUT = re.compile(r"^enumerate\(\w+\)(?:#|$)|^(?:Eager\w*Execute: )?IteratorGetNext")
LAUNCH = re.compile(r"Launch(?!HostFunc)")
BLOCKING = re.compile(
    r"[Ss]ynchronize|^(?:cuda|cu|hip)(?:Memcpy(?!\w*Async)|(?:Mem|Host)?Free(?!Async))"
)


def is_communication(kernel: str, options: ReadOptions) -> bool:
    """For readers that have a kernel's name and no timeline."""
    extra = options.comm_pattern
    return bool(
        COMM_KERNEL.search(kernel)
        or (extra and user_pattern("--comm-pattern", extra).search(kernel))
    )


def classify(
    events: Events, call: Numbers, markers: Numbers, comm_pattern: str | None
) -> NDArray[np.uint8]:
    """Indices into `KINDS`."""
    host, is_call = events.on_host, events.is_call
    is_range = host & ~is_call & ~events.is_frame
    is_wait = ~host & events.of_category("cuda_sync")
    is_copy = ~host & events.of_category("gpu_memcpy", "gpu_memset")
    is_comm = (~host & events.named(COMM_KERNEL)) | (is_range & events.named(_HOST_COMM))
    is_comm &= ~is_copy
    if comm_pattern is not None:
        # On a device the host only launches, so its ranges count only where there is none.
        eligible = is_range if events.hosts == len(events) else ~host
        is_comm |= eligible & events.named(user_pattern("--comm-pattern", comm_pattern))
    launched = _callers(events, call, ~is_wait)
    # Later entries win.
    rules = (
        ("annotation", host & events.of_category("user_annotation")),
        ("input", is_range & events.named(_INPUT)),
        ("launch", launched | (is_call & events.named(LAUNCH))),
        ("sync", (is_call & events.named(BLOCKING)) | _awaited_copies(events, call, is_copy)),
        ("compute", ~host),
        ("memory", is_copy),
        ("comm", is_comm),
        ("sync", is_wait),
    )
    kind = np.full(len(events), KINDS.index("host"), np.uint8)
    for name, chosen in rules:
        kind[chosen] = KINDS.index(name)
    kind[markers] = KINDS.index("annotation")
    return kind


def _callers(events: Events, call: Numbers, work: Mask) -> Mask:
    found = np.zeros(len(events), bool)
    found[call[work[events.hosts :] & (call != NONE)]] = True
    return found


def _awaited_copies(events: Events, call: Numbers, is_copy: Mask) -> Mask:
    """A copy to pageable host memory blocks its call, even one that is named asynchronous."""
    awaited = is_copy & events.named(re.compile(DOWNLOAD))
    awaited[events.hosts :] &= events.end[events.hosts :] <= events.end[call]
    return _callers(events, call, awaited)
