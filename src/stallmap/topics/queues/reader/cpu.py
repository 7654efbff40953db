"""`minddata_cpu_utilization_N.json`: the machine's, the process's and each operator's CPU use."""

import re
from collections.abc import Iterator

import msgspec
import polars as pl

from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.model.units import NS_PER
from stallmap.readers.base import Context
from stallmap.topics.queues.reader import rows
from stallmap.topics.queues.reader.rows import Whole

_Gauges = dict[str, list[float | None]]
_CPU = {"user_utilization": "cpu_user", "sys_utilization": "cpu_system"}
_MACHINE = {
    **{key: (f"machine_{name}", "%") for key, name in _CPU.items()},
    "io_utilization": ("machine_cpu_io", "%"),
    "idle_utilization": ("machine_cpu_idle", "%"),
    "context_switch_count": ("context_switches", "count"),
    "runnable_process": ("runnable_processes", "count"),
    "runable_processes": ("runnable_processes", "count"),
}
_MEMORY = {
    "pss_mbytes": "process_pss",
    "rss_mbytes": "process_rss",
    "vss_mbytes": "process_vss",
    "total_sys_memory_mbytes": "machine_memory_total",
    "available_sys_memory_mbytes": "machine_memory_available",
    "used_sys_memory_mbytes": "machine_memory_used",
}


class _Operator(msgspec.Struct):
    op_id: Whole
    metrics: _Gauges | None = None


class _CpuUse(msgspec.Struct):
    cpu_processor_num: Whole | None = None
    time_stamp: list[float] = []
    device_info: _Gauges | None = None
    process_info: _Gauges | None = None
    op_info: list[_Operator] | None = None
    process_memory_info: _Gauges | None = None
    system_memory_info: _Gauges | None = None


def is_cpu_use(head: str) -> bool:
    samples = r'"(?:(?:idle|user|sys|io)_utilization|context_switch_count)"\s*:\s*\['
    opened = head.lstrip().startswith("{") and '"device_info"' in head
    return opened and re.search(samples, head) is not None


def read_cpu_use(source: Source, context: Context) -> Reading:
    use = rows.decode(source, _CpuUse)
    gauges = list(_gauges(use))
    if not any(gauge.height for gauge in gauges):
        raise source.error("it holds no CPU samples")
    stamps = (pl.Series(use.time_stamp, dtype=pl.Float64) * NS_PER["ms"]).cast(
        pl.Int64, strict=False
    )
    time = pl.lit(stamps).gather(pl.when(pl.col("sample") < len(stamps)).then("sample"))
    cores = rows.series("cpu_count", [use.cpu_processor_num], "cores")
    counters = pl.concat([pl.concat(gauges).with_columns(time_ns=time), cores])
    return Reading(source=source.path, tables={"counters": counters}, part="cpu")


def _gauges(use: _CpuUse) -> Iterator[pl.DataFrame]:
    # MindSpore 2.10 follows each machine sample with a filler. Its first sample has no interval
    # behind it: the process's lists leave it out, and the others hold a zero.
    doubled = _has_fillers(use)
    first, stride = (1, 2) if doubled else (0, 1)
    for key, values in (use.device_info or {}).items():
        if key in _MACHINE:
            name, unit = _MACHINE[key]
            yield rows.series(name, values[::stride][first:], unit, first=first)
    for key, name in _CPU.items():
        process = (use.process_info or {}).get(key, [])
        short = doubled or len(process) < len(use.time_stamp)
        yield rows.series(f"process_{name}", process, "%", first=int(short))
        for operator in use.op_info or ():
            if operator.op_id >= 0:
                values = (operator.metrics or {}).get(key, [])[first:]
                yield rows.series(f"stage_{name}", values, "%", operator.op_id, first)
    memory = (use.process_memory_info or {}) | (use.system_memory_info or {})
    for key, name in _MEMORY.items():
        mebibytes = pl.Series(memory.get(key, []), dtype=pl.Float64)
        yield rows.series(name, (mebibytes * 2**20).round(), "bytes")


def _has_fillers(use: _CpuUse) -> bool:
    idle = (use.device_info or {}).get("idle_utilization", [])
    return 0 < 2 * len(use.time_stamp) <= len(idle) and not any(idle[1::2])
