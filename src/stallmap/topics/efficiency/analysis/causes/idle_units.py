"""Kernels whose shapes keep them from using the whole device."""

from collections.abc import Callable

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.timeline.intervals import Intervals
from stallmap.topics.efficiency.analysis.causes.base import (
    DURATION,
    OF_CALL,
    Cause,
    Words,
    named,
    shaped_name,
)

_ON_TENSOR_CORES = pl.col("call_precision").is_in(["tf32", "fp16", "bf16"])
_UNSHAPED_SPEED_UP = 2
"""About what separates aligned products from misaligned ones of their size in real traces."""
_LEAST_FLOPS = 10**9
"""A smaller product is slow because it is small."""
_MOST_BLOCKS = 0.5
"""Persistent kernels take nearly every multiprocessor, and leave the rest to collectives."""
_WAITING = r"(?i)spin|sleep|wait|barrier|signal|sync|all_?reduce|all_?gather|all_?to_?all|scatter"


class Alignment(Cause):
    name, label = "alignment", "Aligned matrix products"

    def best_ns(self) -> pl.Expr:
        large = _ON_TENSOR_CORES & (pl.col("flops") >= _LEAST_FLOPS)
        peers = self.kernels.totals.filter(
            "aligned", _ON_TENSOR_CORES, pl.col("flops") / pl.col("calls") >= _LEAST_FLOPS
        ).drop_nulls("floor_ns")
        slack = peers.select(pl.sum("call_ns") / pl.sum("floor_ns")).item() if peers.height else 1
        by_shape = pl.when(large & ~pl.col("aligned")).then(pl.col("floor_ns") * slack * OF_CALL)
        by_name = pl.when("misaligned", pl.col("floor_ns").is_null()).then(
            DURATION / _UNSHAPED_SPEED_UP
        )
        return pl.coalesce(by_shape, by_name)

    def describe(self, affected: pl.DataFrame, gain_of: Callable[[pl.Expr], float]) -> Words:
        return Words(
            "Matrix products with misaligned shapes cost",
            [
                "Products with rows that are no multiple of 16 bytes use slower kernels. They take "
                f"{self.time(affected)}.",
                self.longest(affected, shaped_name()),
            ],
            "Pad those sizes to a multiple of 8, or better 64: a vocabulary of 50,257 to 50,304, "
            "for example.",
            "they become as fast as aligned products, which without shapes is twice as fast",
        )


class SmallGrid(Cause):
    name, label = "small_grid", "Small grids spread over the device"

    def best_ns(self) -> pl.Expr:
        frame, blocks = self.kernels.frame, pl.col("blocks_per_sm")
        small = ((blocks < _MOST_BLOCKS) & ~named("name", _WAITING)).fill_null(False)
        if frame["blocks_per_sm"].is_null().all():
            return pl.lit(None)
        # Where another stream computes meanwhile, the rest of the device is not idle.
        shared = np.zeros(frame.height, np.int64)
        rows = frame.select(
            "member", "device", "start_ns", "kind", small=small, end=pl.col("start_ns") + DURATION
        )
        for own in rows.with_row_index().filter(kind="compute").partition_by("member", "device"):
            start, end, chosen = (own[name].to_numpy() for name in ("start_ns", "end", "small"))
            busy = Intervals.of(start[~chosen], end[~chosen])
            shared[own["index"].to_numpy()[chosen]] = busy.within(start[chosen], end[chosen])
        alone = small & (2 * pl.lit(pl.Series(shared)) < DURATION)
        return pl.when(alone).then(
            pl.max_horizontal(DURATION * blocks, pl.col("floor_ns") * OF_CALL)
        )

    def describe(self, affected: pl.DataFrame, gain_of: Callable[[pl.Expr], float]) -> Words:
        used = affected.select((pl.col("blocks_per_sm") * DURATION).sum() / DURATION.sum()).item()
        return Words(
            "Kernels too small to fill the device cost",
            [
                f"Kernels with blocks for only {units.share(used)} of the multiprocessors take "
                f"{self.time(affected)}.",
                self.longest(affected, shaped_name()),
            ],
            "Give each call more to do: raise the batch size, or batch the calls of a loop into "
            "one. In a kernel of your own, launch more blocks.",
            "their work divides evenly among all multiprocessors",
        )
