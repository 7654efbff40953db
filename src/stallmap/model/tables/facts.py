"""`facts`: a row is one thing that a file says about its recording, such as `world_size`.

Readers choose each fact by name. Metadata is never copied wholesale, since it can hold secrets.
"""

from typing import TypedDict

import polars as pl

SCHEMA = pl.Schema({"rank": pl.Int32, "name": pl.String, "value": pl.String})


class Facts(TypedDict, total=False):
    """The facts that several formats or topics share. One with facts of its own extends this."""

    producer: str | None
    """pytorch, xla or nsys."""
    world_size: int | None
    ranks_sampled: bool | None
    """Only some ranks were meant to be recorded."""
    backend: str | None
    gpu_name: str | None
    cut_off: bool | None
    device_unusable: bool | None
    """The device's events were left out, and the reader has said why."""
    timeline: str | None
    """`sequential` where spans without timestamps were laid end to end."""
    step_source: str | None
    setup_ns: int | None
    benchmark: str | None
    machine_cores: int | None
    machine_memory_bytes: int | None
