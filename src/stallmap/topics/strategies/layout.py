"""The columns of PRESTO's two CSV files, which its reader and its writer share."""

from typing import NamedTuple

from stallmap.model.tables.facts import Facts

MB = 1e6
FULLY_ONLINE = "0-fully-online"

RUN_COLUMNS = (
    "offline_processing_and_save_time_s",
    "shard_count",
    "thread_count",
    "shard_cum_size_MB",
    "sample_count",
    "online_processing_time_s",
    "throughput_sps",
    "runs_count",
    "runs_total",
    "ueid",
    "split_name",
    "creation_timestamp",
)
OPTIONAL_SETTINGS = (
    "compression_type",
    "storage_type",
    "application_cache_enabled",
    "system_cache_enabled",
    "batch_count",
    "prefetch_count",
)
ACTIVITY_SETTINGS = ("shard_count", "thread_count", "ueid", "split_name", "creation_timestamp")
SETTINGS_FACT = "presto_settings"
"""A fact that holds, as JSON, the settings of activity whose run table is not beside it."""


class Gauge(NamedTuple):
    name: str
    """In `counters`."""
    unit: str
    scale: float = 1.0


TRAFFIC = {
    "disk_read_mbs": Gauge("disk_read", "bytes/s", MB),
    "disk_write_mbs": Gauge("disk_write", "bytes/s", MB),
    "net_read_mbs": Gauge("network_read", "bytes/s", MB),
    "net_write_mbs": Gauge("network_write", "bytes/s", MB),
}
OPTIONAL_GAUGES = {
    "cpu_usr_in_percent": Gauge("cpu_user", "%"),
    "cpu_sys_in_percent": Gauge("cpu_system", "%"),
    "cpu_idle_in_percent": Gauge("cpu_idle", "%"),
    "cpu_wait_in_percent": Gauge("cpu_iowait", "%"),
    "system_interrupts_per_s": Gauge("interrupts", "/s"),
    "system_context_switches_per_s": Gauge("context_switches", "/s"),
    "memory_free_mb": Gauge("memory_free", "bytes", MB),
    "memory_buffered_mb": Gauge("memory_buffered", "bytes", MB),
    "memory_used_mb": Gauge("memory_used", "bytes", MB),
    "memory_cached_mb": Gauge("memory_cached", "bytes", MB),
    "vm_major_pagefaults": Gauge("major_page_faults", "/s"),
    "vm_minor_pagefaults": Gauge("minor_page_faults", "/s"),
    # Despite their names, these two are millions of pages.
    "vm_allocated_mb": Gauge("pages_allocated", "/s", 1e6),
    "vm_free_mb": Gauge("pages_freed", "/s", 1e6),
    "filesystem_files": Gauge("open_files", "count"),
    "filesystem_inodes": Gauge("inodes", "count"),
    "filelocks_posix": Gauge("posix_locks", "count"),
    "filelocks_lock": Gauge("flock_locks", "count"),
    "filelocks_read": Gauge("read_locks", "count"),
    "filelocks_write": Gauge("write_locks", "count"),
}
GAUGES = TRAFFIC | OPTIONAL_GAUGES


class TrialFacts(Facts, total=False):
    presto_optional_settings: int
    """How many of them a file has, so that it is saved as it came."""
    dataset_samples: float | None
    sample_bytes: float | None
    cpu_count: int
    search: str
