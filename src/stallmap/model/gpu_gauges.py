"""The names of a GPU's gauges in `counters`, from `record` and from health logs alike."""

UTILIZATION, CLOCK, TEMPERATURE = "gpu_utilization", "gpu_clock", "gpu_temperature"
POWER, MEMORY, MEMORY_CLOCK = "gpu_power", "gpu_memory_used", "gpu_memory_clock"
REASON = "gpu_limited_by_"
"""Begins the name of a gauge that is 1 while one reason holds the clock down."""
