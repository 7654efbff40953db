"""A benchmark of collectives, against the links of its hardware."""

from collections.abc import Iterator

import polars as pl

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.model.profile import Profile
from stallmap.readers.work.peaks import Gpu, peaks_of
from stallmap.topics.comms.analysis import rated_calls

LARGE_BYTES = 64 * 2**20
"""Smaller messages may not reach a link's rate."""
_OLDEST_PCIE = 16e9
_OF_PCIE, _OF_DIRECT_LINK = 0.1, 0.25
"""Traffic through host memory, across sockets, still reaches more than this share of PCIe."""
_SLOWEST_NETWORK = 1e9
"""Below 10 Gbit Ethernet."""


def slow_link(run: Profile) -> Iterator[Finding]:
    calls = run.memo(rated_calls).filter(pl.col("bytes") >= LARGE_BYTES, pl.col("group_size") > 1)
    if not (best := calls.select(pl.col("busbw").max()).item()):
        return
    gpu, hosts = run.stated.get("gpu_name"), int(run.fact("hosts") or 0)
    peaks = peaks_of(Gpu(name=gpu))
    pcie, direct = peaks.of("pcie") or _OLDEST_PCIE, peaks.of("link")
    if hosts != 1:
        least, link = _SLOWEST_NETWORK, "Even 10 Gbit Ethernet carries 1.25 GB/s."
        advice = (
            "Check that NCCL uses the fast network, not sockets on the management one: "
            "`NCCL_DEBUG=INFO`, then `NCCL_IB_HCA` or `NCCL_SOCKET_IFNAME`."
        )
    else:
        # AMD's figure is for one pair of GPUs, and is less than their total.
        least = max(_OF_PCIE * pcie, _OF_DIRECT_LINK * (direct or 0))
        link = f"PCIe alone carries {units.bandwidth(pcie)} each way"
        link += f", and the direct links of this GPU {units.bandwidth(direct)}." if direct else "."
        advice = (
            "Check that NCCL copies between the GPUs directly: unset `NCCL_P2P_DISABLE` and "
            "`NCCL_SHM_DISABLE`, look at `nvidia-smi topo -m`, and run with `NCCL_DEBUG=INFO`."
        )
    if best < least:
        yield Finding(
            kind="communication",
            cause="slow_link",
            title=f"Collectives peak at {units.bandwidth(best)} of bus bandwidth, far below "
            + ("the links between these GPUs" if hosts == 1 else "any fast link"),
            run=run.runs[0],
            basis="measured",
            evidence=(
                f"That is the best of the messages of {units.size(LARGE_BYTES)} or more, on "
                f"{calls['group_size'][0]} "
                f"ranks{f' of {gpu}' if gpu else ''}{' in one host' * (hosts == 1)}.",
                link,
            ),
            advice=advice,
            section="comms",
        )
