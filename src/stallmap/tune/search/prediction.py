"""A strategy's throughput, offline time and size, from the instrumented pass alone."""

from dataclasses import dataclass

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


@dataclass(frozen=True)
class Model:
    costs: Costs
    cores: int
    batch_size: int
    source_bytes: float | None
    """Of the measured items."""
    disk: Disk | None = None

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
        costs, (split, compression, _) = self.costs, strategy.storage
        first = split + 1 if split else 0
        extra = costs.total("batching")
        if split:
            extra += costs.total(
                f"read {'none' if strategy.cache == 'memory' else compression}", split
            )
        wall, cpu = costs.over("wall", first) + extra, costs.over("cpu", first) + extra
        transfer = 0.0
        if strategy.cache == "cold" and self.disk:
            size = self.stored_bytes(strategy.storage) if split else self.source_bytes or 0
            transfer = size * self.disk.ns_per_byte
            wall += transfer + costs.total("outputs", split) * self.disk.seek_ns
        consumer = costs.total("consuming")
        if not strategy.workers:
            return wall + consumer
        messages = costs.hand_off_ns * costs.samples / self.batch_size
        return max(
            (wall + messages / 2) / strategy.workers,
            (cpu + consumer + messages) / self.cores,
            consumer + messages / 2,
            transfer,
        )
