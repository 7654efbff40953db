"""What a device's plane says of the device."""

import math
from typing import Any

from stallmap.readers.work.peaks import Gpu
from stallmap.readers.xplane.lines import whole


def device_of(facts: dict[str, Any]) -> Gpu:
    name = facts.get("device_type_string") or facts.get("gpu_device_name")
    stated = {
        "bf16": _positive(facts.get("peak_teraflops_per_second")),
        "memory": _positive(facts.get("peak_hbm_bw_gigabytes_per_second"))
        or _positive(facts.get("memory_bandwidth"), 1e9),
    }
    vendor = "AMD " if facts.get("device_vendor") == "AMD" else ""
    major, minor = (whole(facts.get(f"compute_cap_{part}")) for part in ("major", "minor"))
    return Gpu(
        name=name[:200] if isinstance(name, str) and name.isprintable() else None,
        capability=f"{vendor}{major}.{minor or 0}" if major else None,
        units=whole(facts.get("core_count")),
        memory_bytes=whole(facts.get("memory_size")),
        clock_ghz=_positive(facts.get("clock_rate"), 1e6),
        rates={key: rate for key, rate in stated.items() if rate},
    )


def _positive(value: Any, unit: float = 1) -> float | None:
    usable = isinstance(value, int | float) and math.isfinite(value) and 1e-3 < value / unit < 1e6
    return value / unit if usable else None
