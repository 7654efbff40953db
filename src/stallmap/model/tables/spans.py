"""`spans`: a row is something that ran."""

import polars as pl

KINDS = ("compute", "comm", "memory", "host", "launch", "sync", "input", "annotation")

# Text is dictionary-encoded here, where a rank can have millions of rows. `Profile.spans` hands
# users plain strings.
SCHEMA = pl.Schema(
    {
        "id": pl.Int64(),  # unique within one rank of one run
        "parent": pl.Int64(),  # the enclosing span; for device work, the operator that launched it
        "rank": pl.Int32(),
        "device": pl.Int32(),  # null on the host
        "lane": pl.Categorical(),  # a stream or thread
        "kind": pl.Enum(KINDS),
        "name": pl.Categorical(),
        "start_ns": pl.Int64(),
        "duration_ns": pl.Int64(),
        "step": pl.Int64(),  # for device work, the step that launched it
        "iteration": pl.Int32(),  # micro-batch within the step
        "depth": pl.Int16(),  # nesting level on its lane, from 0
        "launch_id": pl.Int64(),  # for device work, the host call that launched it
        "bytes": pl.Int64(),  # copies and fills
        "stage": pl.Int32(),  # pipeline-parallel stage
        "category": pl.Categorical(),  # the producer's own class, such as python_function
    }
)

UPLOAD = r"(?i)Hto[DA]|H2D|host.?to.?device"
DOWNLOAD = r"(?i)[DA]toH|D2H|device.?to.?host"
"""The names of copies to and from a device, for Python's `re` and for Polars alike."""
