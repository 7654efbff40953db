"""Kernels that the model's arithmetic does not need."""

from collections.abc import Callable

import polars as pl

from stallmap.readers.work.table import IS_MATRIX
from stallmap.topics.efficiency.analysis.causes.base import Cause, Words, named, shaped_name
from stallmap.topics.efficiency.analysis.kernels import DOES_MATRIX_WORK

_XLA_COPY = r"^copy(-done|-start)?(\.\d+)?$"


class Copies(Cause):
    name, label = "copies", "No casts or copies within the device"

    def best_ns(self) -> pl.Expr:
        # Without operators, as in a CUDA graph, a copying kernel is all that shows of a conversion.
        explicit = named("operator", r"^aten::") & ~pl.col("converts")
        unasked = ((pl.col("kind") == "compute") & ~explicit) | named("name", _XLA_COPY)
        own = (pl.col("sort") == "copy") & (pl.col("converts") | unasked)
        return pl.when(own & ~IS_MATRIX.fill_null(False)).then(0)

    def describe(self, affected: pl.DataFrame, gain_of: Callable[[pl.Expr], float]) -> Words:
        longest = self.longest(affected, shaped_name())
        waits = affected.filter(named("name", "^copy-done"))
        if 2 * waits["duration_ns"].sum() > affected["duration_ns"].sum():
            return Words(
                "Waiting for copies between memories costs",
                [f"The device waits in copy-done for {self.time(waits)}.", longest],
                "Keep those arrays in the device's memory. If they are offloaded to the host to "
                "save memory, offload fewer, or recompute them with jax.checkpoint.",
                "the copies go away, or are hidden behind computation",
            )
        return Words(
            "Casts and copies on the device cost",
            [f"Kernels that only cast or copy a tensor take {self.time(affected)}.", longest],
            "Keep each tensor in the type and layout that its next operator needs, so that .to() "
            "and .contiguous() do nothing. torch.compile folds the rest into neighbouring kernels.",
            "every one of them can be avoided",
        )


class Recomputation(Cause):
    name, label, is_exclusive = "recomputation", "No recomputed activations", False

    def best_ns(self) -> pl.Expr:
        return pl.when(pl.col("phase") == "recomputation").then(0)

    def describe(self, affected: pl.DataFrame, gain_of: Callable[[pl.Expr], float]) -> Words:
        selective = gain_of(pl.when(DOES_MATRIX_WORK).then(self.best_ns()))
        policy = (
            "jax.checkpoint's policy=jax.checkpoint_policies.dots_saveable"
            if self.kernels.producer == "xla"
            else "torch.utils.checkpoint.create_selective_checkpoint_contexts"
        )
        return Words(
            "Recomputing activations costs",
            [
                f"The backward pass runs the forward pass again for {self.time(affected)}.",
                f"Keeping only the results of matrix work gains up to {selective:.0%}.",
            ],
            "If memory allows, checkpoint fewer layers, or keep the results of matrix products "
            f"with {policy}.",
            "every activation fits in memory",
        )
