"""Readings of the machine's CPU, memory, disk and network, taken on a background thread."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import psutil

if TYPE_CHECKING:
    import polars as pl

UNITS = {
    "cpu_busy": "%",
    "cpu_iowait": "%",
    "job_cpu": "cores",
    "memory_used": "bytes",
    "job_memory": "bytes",
    "disk_read": "bytes/s",
    "disk_write": "bytes/s",
    "network_read": "bytes/s",
    "network_write": "bytes/s",
}
"""`job_` gauges cover one process and its descendants, and the others the whole machine."""

_THINNING = 1 / 600
"""The interval is at least this share of the time so far, so days give thousands of samples."""
_SHORTEST_S = 0.03
"""The system counts in ticks of 10 ms, so a rate over less time would be noise."""
_LISTING_S = 1.0
_LISTING_SHARE = 1 / 400
"""Finding descendants reads every process on the machine, so it is rationed in both ways."""


@dataclass(frozen=True)
class Sample:
    time_ns: int
    """Since 1970. Rates are means over the interval that ends here."""
    values: Mapping[str, float]
    """Keyed as `UNITS`, without the gauges that the system does not offer."""


class Sampler:
    """Gives `receive` a sample each interval while it is entered, and a last one on exit."""

    def __init__(
        self, receive: Callable[[Sample], None], interval_s: float = 0.25, pid: int | None = None
    ) -> None:
        self._receive = receive
        self._interval_s = interval_s
        self._job = _Job(pid)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="stallmap-sampler", daemon=True)

    def __enter__(self) -> Self:
        self._started = time.monotonic()
        self._before = self._totals()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _run(self) -> None:
        stopped = False
        while not stopped:
            thinned = (time.monotonic() - self._started) * _THINNING
            stopped = self._stop.wait(max(self._interval_s, thinned))
            self._receive(self._sample())

    def _totals(self) -> dict[str, tuple[float, float]]:
        """Each with its own time: a busy interpreter can hold this thread up between them."""
        totals = {}
        for read in (_cpu_totals, _disk_totals, _network_totals, self._job.totals):
            values, now = read(), time.monotonic()
            totals.update({name: (total, now) for name, total in values.items()})
        return totals

    def _sample(self) -> Sample:
        before, self._before = self._before, self._totals()
        grown = {
            name: (max(0.0, total - before[name][0]), now - before[name][1])
            for name, (total, now) in self._before.items()
            if name in before
        }
        ticks, _ = grown.pop("cpu_all")
        values = {"memory_used": float(psutil.virtual_memory().used), **self._job.levels()}
        for name, (growth, seconds) in grown.items():
            if UNITS[name] == "%" and ticks:
                values[name] = min(100.0, 100 * growth / ticks)
            elif UNITS[name] != "%" and seconds >= _SHORTEST_S:
                values[name] = growth / seconds
        return Sample(time.time_ns(), values)


def counter_rows(samples: Sequence[Sample]) -> "pl.DataFrame":
    """Rows for the `counters` table: `name`, `time_ns`, `value` and `unit`."""
    import polars as pl

    rows = [
        (name, sample.time_ns, value, UNITS.get(name))
        for sample in samples
        for name, value in sample.values.items()
    ]
    schema = {"name": pl.String, "time_ns": pl.Int64, "value": pl.Float64, "unit": pl.String}
    return pl.DataFrame(rows, schema=schema, orient="row")


class _Job:
    """A process and its descendants, which come and go."""

    def __init__(self, pid: int | None) -> None:
        self._pid = pid
        self._members: list[psutil.Process] = []
        self._next_listing = float("-inf")
        self._cpu_s: dict[psutil.Process, float] = {}
        self._total_s = 0.0
        self._resident = 0

    def totals(self) -> dict[str, float]:
        if time.monotonic() >= self._next_listing:
            began = time.thread_time()
            with suppress(psutil.Error):
                root = psutil.Process(self._pid)
                self._members = [root, *root.children(recursive=True)]
            cost = time.thread_time() - began
            self._next_listing = time.monotonic() + max(_LISTING_S, cost / _LISTING_SHARE)
        before, self._cpu_s, self._resident = self._cpu_s, {}, 0
        for member in self._members:
            with suppress(psutil.Error):
                spent = self._cpu_s[member] = sum(member.cpu_times()[:2])
                # What a process used before it was listed belongs to earlier intervals.
                self._total_s += spent - before.get(member, spent)
                self._resident += member.memory_info().rss
        return {"job_cpu": self._total_s} if self._resident else {}

    def levels(self) -> dict[str, float]:
        return {"job_memory": float(self._resident)} if self._resident else {}


def _cpu_totals() -> dict[str, float]:
    times = psutil.cpu_times()._asdict()
    # Linux counts guest time inside user time as well.
    everything = sum(spent for name, spent in times.items() if not name.startswith("guest"))
    waiting = {"cpu_iowait": times["iowait"]} if "iowait" in times else {}
    busy = everything - times["idle"] - times.get("iowait", 0)
    return {"cpu_all": everything, "cpu_busy": busy, **waiting}


def _disk_totals() -> dict[str, float]:
    try:
        disks = psutil.disk_io_counters(perdisk=True)
    except (OSError, NotImplementedError, RuntimeError, ValueError):  # sandboxes hide the table
        return {}
    physical = [disk for name, disk in disks.items() if _is_physical(name)]
    if not physical:
        return {}
    return {
        "disk_read": sum(disk.read_bytes for disk in physical),
        "disk_write": sum(disk.write_bytes for disk in physical),
    }


def _is_physical(disk: str) -> bool:
    """Linux also lists partitions, RAID sets and volumes, which repeat their drives' bytes."""
    drives = Path("/sys/block")
    return not drives.is_dir() or (drives / disk / "device").exists()


def _network_totals() -> dict[str, float]:
    try:
        links = psutil.net_io_counters(pernic=True)
    except OSError:
        return {}
    outward = [link for name, link in links.items() if name not in ("lo", "lo0")]
    return {
        "network_read": sum(link.bytes_recv for link in outward),
        "network_write": sum(link.bytes_sent for link in outward),
    }
