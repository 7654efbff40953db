"""The causes of slowness, a file each, in order of blame.

A slow loader also leaves a device idle and its peers waiting, so a later cause counts only for the
time that the earlier ones leave.
"""

CAUSES = (
    "cold_start:ColdStart",
    "threads:Threads",
    "labelled:Evaluation",
    "labelled:Checkpoint",
    "labelled:Recompile",
    "labelled:WorkerRestart",
    "labelled:GarbageCollection",
    "loader:Loader",
    "pause:Pause",
    "anomaly_mode:AnomalyMode",
    "straggler:Straggler",
    "imbalance:Imbalance",
    "gradient_sync:GradientSync",
    "allocator:Allocator",
    "transfer:Transfer",
    "sync:Sync",
    "optimizer:Optimizer",
    "scattered_code:ScatteredCode",
    "host_code:HostCode",
    "launch:Launch",
    "communication:Communication",
    "layout:Layout",
    "padding:Padding",
)
