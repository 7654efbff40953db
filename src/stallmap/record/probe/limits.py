"""What the process's control group, and those above it, allow."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_CGROUPS = "/sys/fs/cgroup"


def core_quotas() -> list[float]:
    limits = _limits("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return [quota / period for quota, period in limits if quota > 0]


def memory_quotas() -> list[int]:
    return [size for (size,) in _limits("memory", ["memory.limit_in_bytes"], ["memory.max"])]


def _limits(controller: str, v1: Sequence[str], v2: Sequence[str]) -> Iterator[list[int]]:
    with suppress(OSError), open("/proc/self/cgroup", encoding="utf-8") as groups:
        for line in groups:
            _, controllers, path = line.strip().split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            parts = path.split("/")
            for depth in range(len(parts)):
                folder = Path(os.path.join(_CGROUPS, controllers, *parts[: depth + 1]))
                with suppress(OSError, ValueError):  # "max" is no number
                    texts = ((folder / name).read_text() for name in (v1 if controllers else v2))
                    yield [int(word) for text in texts for word in text.split()]
