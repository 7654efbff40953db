"""MindSpore's dataset pipeline profiles. docs/formats/mindspore.md describes the files."""

import re
from collections.abc import Callable
from dataclasses import replace

from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.model.tables.facts import Facts
from stallmap.readers.base import Context
from stallmap.topics.queues.reader import batches, cpu, operators, summary
from stallmap.topics.queues.reader.folder import combine

__all__ = ["combine", "read", "sniff"]

_Read = Callable[[Source, Context], Reading]
_LAYOUTS: tuple[tuple[Callable[[str], bool], _Read], ...] = (
    (cpu.is_cpu_use, cpu.read_cpu_use),
    (operators.is_json, operators.read_json),
    (operators.is_csv, operators.read_csv),
    (summary.is_summary, summary.read_summary),
    (batches.is_host_queue, batches.read_host_queue),
    (batches.is_device_queue, batches.read_device_queue),
)
# Only the name says which device wrote a file. A copy may add ` (1)` or a compression suffix.
_RANK = re.compile(r"(?:profiling|utilization|raw|summary|aicpu)_(\d{1,6})(?!\d)", re.IGNORECASE)


class _Facts(Facts, total=False):
    workers_option: str


def sniff(source: Source) -> bool:
    return any(matches(source.head) for matches, _ in _LAYOUTS)


def read(source: Source, context: Context) -> list[Reading]:
    reading = next(read(source, context) for matches, read in _LAYOUTS if matches(source.head))
    named = _RANK.search(source.name)
    rank = int(named[1]) if named else None
    facts = _Facts(workers_option="num_parallel_workers")
    return [replace(reading, rank=rank, facts=facts)]
