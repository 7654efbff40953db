"""The causes of slowness, a file each, in order of blame.

A slow loader also leaves a device idle and its peers waiting, so a later cause counts only for the
time that the earlier ones leave.
"""

CAUSES = (
    "cold_start:ColdStart",
    "loader:Loader",
    "pause:Pause",
    "straggler:Straggler",
    "imbalance:Imbalance",
    "transfer:Transfer",
    "sync:Sync",
    "host_code:HostCode",
    "launch:Launch",
    "communication:Communication",
    "layout:Layout",
)
