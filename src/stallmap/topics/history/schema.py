"""`history`: a row is one report of a job's progress."""

import polars as pl

TIMERS = {
    "input_ns": "data loading",
    "forward_ns": "forward",
    "backward_ns": "backward",
    "comm_ns": "gradient reduction",
    "optimizer_ns": "optimizer",
}
"""Means for one step, as the log prints them. They may nest."""
RATES = ("mfu", "flops_per_s", "tokens_per_s", "batch_size")
MENTIONS = ("evaluation", "checkpoint", "garbage_collection")
"""Whether the log speaks of one between the previous row and this."""

SCHEMA = pl.Schema(
    {
        "rank": pl.Int32,
        "attempt": pl.Int32,
        "step": pl.Int64,
        "steps": pl.Int64,  # since the previous row
        "timed_steps": pl.Int64,  # how many of them `step_ns` is the mean of
        "step_ns": pl.Float64,
        "end_ns": pl.Int64,  # by the log's own clock
        "profiled": pl.Boolean,  # null outside recordings
        **dict.fromkeys(MENTIONS, pl.Boolean),
        "evaluation_ns": pl.Float64,  # where the log times it
        **dict.fromkeys((*TIMERS, *RATES), pl.Float64),
    }
)

MODEL = "gpu_model_"
"""Begins the name of a fact, which the device's number ends."""
