"""A strategy's throughput, offline time and size, from the instrumented pass alone."""

import math
from dataclasses import dataclass
from mmap import PAGESIZE
from statistics import NormalDist
from typing import NamedTuple

from stallmap.tune.loading.pace import batch_units, is_quick, task_units
from stallmap.tune.search.costs import Costs
from stallmap.tune.search.grid import Storage, Strategy
from stallmap.tune.search.page_cache import Disk
from stallmap.tune.shards.file import INDEX_BYTES


@dataclass(frozen=True)
class Pass:
    """One pass over the measured items, predicted or really run."""

    strategy: Strategy
    online_ns: float
    offline_ns: float | None
    stored_bytes: float
    repeat: int = 0
    window_ns: tuple[int, int] | None = None
    """When it ran, since 1970."""


class _Load(NamedTuple):
    """Nanoseconds, for all the measured items."""

    cpu: float
    wall: float
    consumer: float
    transfer: float


@dataclass(frozen=True)
class Model:
    costs: Costs
    cores: int
    batch_size: int
    source_bytes: float | None
    """Of the measured items."""
    disk: Disk | None = None
    assist: bool = False

    def stored_bytes(self, storage: Storage) -> float:
        if not storage.split:
            return 0
        index = INDEX_BYTES * self.costs.total("outputs", storage.split)
        return self.costs.total(f"bytes {storage.compression}", storage.split) + index

    def predict(self, strategy: Strategy) -> Pass:
        storage = strategy.storage
        offline_ns = self._offline_ns(storage) if storage.split else 0
        return Pass(strategy, self._online_ns(strategy), offline_ns, self.stored_bytes(storage))

    def _offline_ns(self, storage: Storage) -> float:
        writing = self.costs.total(f"write {storage.compression}", storage.split)
        return (self.costs.over("wall", 0, storage.split + 1) + writing) / self.cores

    def _online_ns(self, strategy: Strategy) -> float:
        """The slowest of the workers, the cores, the consumer and the disk sets the pace."""
        costs, split, workers = self.costs, strategy.storage.split, strategy.workers
        here = self._load(strategy, handed_over=False)
        if not workers:
            return here.wall + here.consumer
        cpu, wall, consumer, transfer = self._load(strategy, handed_over=True)
        units = costs.units(split)
        stride = batch_units(self.batch_size, units, costs.samples)
        size = task_units(wall / units, costs.total("batch bytes") / units, in_trainer=self.assist)
        tasks = min(units / stride, units / size + workers)
        messages = costs.hand_off_ns * tasks
        making, taking = (wall + messages / 2) / workers, consumer + messages / 2
        own = 0.0
        has_a_core = self.assist and workers < self.cores
        if has_a_core and making > taking and is_quick(wall * stride / units):
            own = (making - taking) / (making - taking + here.wall + here.consumer)
        on_cores = (1 - own) * (cpu + consumer + messages) + own * (here.cpu + here.consumer)
        busiest = (1 - own) * making * self._unevenness(split, workers + bool(own))
        return max(busiest, on_cores / self.cores, taking, transfer)

    def _unevenness(self, split: int, makers: int) -> float:
        """The busiest process's work over its share. The stored parts of items are even."""
        costs = self.costs
        if costs.units(split) > len(costs.source):
            return 1
        spread = costs.variation(split + 1 if split else 0) * math.sqrt(makers / len(costs.source))
        return 1 + spread * NormalDist().inv_cdf((makers - 0.375) / (makers + 0.25))

    def _load(self, strategy: Strategy, *, handed_over: bool) -> _Load:
        costs, (split, compression, _) = self.costs, strategy.storage
        first = split + 1 if split else 0
        cpu, consumer = costs.over("cpu", first) + costs.total("batching"), costs.total("consuming")
        waiting = costs.over("wall", first) - costs.over("cpu", first)
        if (rehearsed := costs.rehearsed("worker" if handed_over else "inline", split)) is not None:
            cpu, consumer = rehearsed, (handed_over and costs.rehearsed("consumer", split)) or 0
        mapped = strategy.cache == "memory" or (strategy.cache == "warm" and compression == "none")
        if split and not mapped:
            cpu += costs.total(f"read {compression}", split)
        transfer = 0.0
        if strategy.cache == "cold" and self.disk:
            size = self.stored_bytes(strategy.storage) if split else self.source_bytes or 0
            transfer = size * self.disk.ns_per_byte
            reads = costs.total("outputs", split)
            # Small records share a page, which is read once.
            waiting += (
                transfer + (min(reads, size / PAGESIZE) if split else reads) * self.disk.seek_ns
            )
        return _Load(cpu, cpu + waiting, consumer, transfer)
