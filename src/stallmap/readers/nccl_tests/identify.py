"""Which collective a test ran, and on how many ranks. Older logs state neither."""

from collections import Counter

from stallmap.readers.nccl_tests.results import Result, Sweep

# A name that contains another comes before it.
_PROGRAMS = (
    "all_reduce",
    "all_gather",
    "reduce_scatter",
    "all_to_all",
    "send_recv",
    "broadcast",
    "hypercube",
    "reduce",
    "gather",
    "scatter",
)
_ROUNDING = 0.005
"""Bandwidths are printed with two decimals, and with fewer from 1,000 GB/s."""
_UNCHECKED_IN_PLACE = ("all_to_all", "send_recv")


def bus_factor(op: str, ranks: int) -> float:
    """Bus bandwidth over algorithm bandwidth, as nccl-tests defines it."""
    if op in ("broadcast", "reduce", "send_recv", "hypercube"):
        return 1
    return (2 if op == "all_reduce" else 1) * (ranks - 1) / ranks


def identify(sweep: Sweep) -> tuple[list[str], int | None]:
    """The collectives that fit the log, the likeliest first, and the size of the group."""
    pieces = _pieces(max(sweep.results, key=lambda result: result.bytes))
    ops = _named(sweep.name) or _fitting(sweep, pieces)
    ops = [op for op in ops if op in _named(sweep.command)] or ops
    best = max(sweep.results, key=lambda result: result.algbw)
    groups = set(Counter(device.group for device in sweep.devices.values()).values())
    listed = groups.pop() if len(groups) == 1 else None
    # A pasted rank list can be incomplete, so each guess has to agree with the bandwidths.
    for size in filter(None, (listed, pieces if pieces != 1 else None)):
        if fits := [op for op in ops if _agrees(best, bus_factor(op, size))]:
            return fits, size
    sizes = {op: [n for n in range(1, 4097) if _agrees(best, bus_factor(op, n))] for op in ops}
    found = {size for allowed in sizes.values() for size in allowed}
    return [op for op in ops if sizes[op]] or ops, found.pop() if len(found) == 1 else listed


def _named(program: str | None) -> list[str]:
    squeezed = (program or "").lower().replace("_", "")
    return [op for op in _PROGRAMS if op.replace("_", "") in squeezed][:1]


def _fitting(sweep: Sweep, pieces: int | None) -> list[str]:
    last, split = sweep.results[-1], (pieces or 1) > 1
    reduces = last.redop not in (None, "", "none")
    if last.root not in (None, -1):
        return ["reduce"] if reduces else ["gather", "scatter"] if split else ["broadcast"]
    if reduces:
        ops = ["reduce_scatter"] if split else ["all_reduce", "send_recv"]
    elif last.redop is None and "redop" in sweep.columns:
        ops = ["all_to_all"]
    elif last.redop is None and sweep.columns:
        ops = ["send_recv"] if pieces == 1 else ["all_gather"]
    else:
        ops = ["all_gather", "all_to_all"]
    if any(result.checked for result in sweep.results):
        return [op for op in ops if (op in _UNCHECKED_IN_PLACE) != last.checked] or ops
    return ops


def _pieces(result: Result) -> int | None:
    """How many times `count` goes into `size`: the ranks if the buffer is split, or else 1."""
    dtype = result.dtype.lower()
    widths = {"half": 2, "float": 4, "double": 8, "char": 1, "int": 4}
    bits = next((bits for bits in (64, 32, 16, 8) if str(bits) in dtype), 0)
    one = result.elements * (bits // 8 or widths.get(dtype, 0))
    return result.bytes // one if one and result.bytes % one == 0 else None


def _agrees(result: Result, factor: float) -> bool:
    slack = [_ROUNDING if value < 1000 else 0.5 for value in (result.busbw, result.algbw)]
    return abs(result.busbw - factor * result.algbw) <= slack[0] + factor * slack[1] + 1e-9
