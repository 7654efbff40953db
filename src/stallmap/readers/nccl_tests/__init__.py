"""nccl-tests and rccl-tests output. Each test in a file is a run of benchmarked collectives."""

from collections.abc import Iterator

import polars as pl

from stallmap.io.console import streams, without_launcher
from stallmap.io.source import Source
from stallmap.io.text import split_lines
from stallmap.model import tables
from stallmap.model.reading import Reading
from stallmap.model.tables.facts import Facts
from stallmap.model.units import counted, listed
from stallmap.model.units import size as size_of
from stallmap.readers.base import Context
from stallmap.readers.nccl_tests import document, text
from stallmap.readers.nccl_tests.identify import bus_factor, identify
from stallmap.readers.nccl_tests.results import Sweep

_MOST_DEBUG_BYTES = 64 * 2**20
"""How far to look past `NCCL_DEBUG=INFO` messages, which can fill megabytes before the table."""


class _Facts(Facts, total=False):
    test_name: str | None
    hosts: int | None
    reported_avg_busbw_gbps: float | None


def sniff(source: Source) -> bool:
    if document.is_document(source.head) or text.is_log(without_launcher(source.head)):
        return True
    if " NCCL INFO " not in source.head:
        return False
    with source.open_utf8() as stream:
        start = stream.read(_MOST_DEBUG_BYTES)
    return b" out-of-place " in start and b" busbw " in start


def read(source: Source, context: Context) -> list[Reading]:
    is_json = document.is_document(source.head)
    found = [document.parse(source)] if is_json else _parse_log(source.text())
    sweeps = [sweep for sweep in found if sweep.results]
    if not sweeps:
        raise source.error("this nccl-tests log has no complete result row; did the test fail?")
    sweeps[-1].skipped += sum(sweep.skipped for sweep in found if not sweep.results)
    return [
        _reading(source, sweep, str(number) if len(sweeps) > 1 else None)
        for number, sweep in enumerate(sweeps, 1)
    ]


def _parse_log(log: str) -> list[Sweep]:
    """Tests that ran at once, as under pdsh, are told apart by their labels."""
    tests = [stream for stream in streams(log) if text.is_log("\n".join(stream.lines))]
    if len(tests) < 2:
        # The command that names the test is often echoed without a label.
        return text.parse(enumerate(split_lines(without_launcher(log)), 1))
    numbered = (zip(test.numbers, test.lines, strict=True) for test in tests)
    return [sweep for lines in numbered for sweep in text.parse(lines)]


def _reading(source: Source, sweep: Sweep, part: str | None) -> Reading:
    ops, size = identify(sweep)
    # A guess is harmless where it leaves the bus bandwidth as it is.
    op = ops[0] if len({bus_factor(op, size or 3) for op in ops}) == 1 else "unknown"
    rows = pl.DataFrame(
        [
            {
                "op": op,
                "group_size": size,
                "bytes": result.bytes,
                "count": 1,
                "duration_ns": result.duration_ns(),
                "label": result.label,
                "line": result.line,
                # hypercube_perf prints its bus bandwidth in both columns.
                "reported_algbw_gbps": None if op == "hypercube" else result.algbw,
                "reported_busbw_gbps": result.busbw,
            }
            for result in sweep.results
        ],
        schema=tables.SCHEMAS["collectives"],
    )
    devices = sweep.devices.values()
    whole_list = len(devices) >= (size or 0)
    guess = f"it does not name its collective, which fits {listed(ops)}; it is listed as {op}"
    return Reading(
        source=source.path,
        part=part,
        tables={"collectives": rows},
        facts=_Facts(
            benchmark="nccl-tests",
            backend=sweep.backend,
            test_name=sweep.name,
            world_size=(len(devices) or None) if whole_list else None,
            hosts=(len({device.host for device in devices}) or None) if whole_list else None,
            gpu_name=next((device.model for device in devices), None),
            reported_avg_busbw_gbps=sweep.average_busbw,
        ),
        warnings=(*[guess] * (len(ops) > 1), *_faults(sweep, size)),
        skipped_records=sweep.skipped,
    )


def _faults(sweep: Sweep, size: int | None) -> Iterator[str]:
    damaged = f"{counted(sweep.skipped, 'result row')} cut off or damaged, and left out"
    last = sweep.results[-1].bytes
    # A pasted table often lacks its footer, and is whole if it reaches its largest size.
    unfinished = sweep.skipped or last < 0.9 * (sweep.more_above or 0)
    if sweep.average_busbw is None and sweep.wrong is None and unfinished:
        yield (
            f"it ends without its footer, after the row for {size_of(last)}: "
            "the test or its log was cut off, so larger sizes and the peak may be missing"
        ) + f" ({damaged})" * bool(sweep.skipped)
    elif sweep.skipped:
        yield damaged
    if sweep.wrong:
        yield f"the test reports {counted(sweep.wrong, 'wrong value')}: its results were incorrect"
    if size == 1:
        yield "it ran on one rank, so nothing crossed a link and its bandwidths mean nothing"
    if len({(device.host, device.bus) for device in sweep.devices.values()}) < len(sweep.devices):
        yield "several ranks share one GPU, so it does not measure the links between GPUs"
    mean = sum(result.busbw for result in sweep.results) / len(sweep.results)
    footer = sweep.average_busbw
    if footer is not None and abs(mean - footer) > 0.01 * footer + 0.01:
        yield (
            f"its rows average {mean:.2f} GB/s of bus bandwidth and its footer says {footer:.2f}, "
            "so some rows are missing"
        )
