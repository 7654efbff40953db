"""Kernels that pass a tensor to each other through memory, where one kernel would not.

A trace does not record which tensor goes where. Neighbours on a stream are taken to pass one.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl

from stallmap.topics.efficiency.analysis.causes.base import (
    DURATION,
    OF_CALL,
    STREAM,
    Cause,
    Words,
    looked_up,
    named,
)

_MOST_BETWEEN = 12
"""Scaling, masking, casts and dropout lie between a softmax and its products."""
_FUSED_ATTENTION_SHARE = 0.5
"""Of the peak. FlashAttention is published to reach 35% to 75%."""
_WIDTHS = {"fp64": 8, "fp32": 4, "fp16": 2, "bf16": 2}
_ALIKE = 4
"""Without shapes, kernels whose times are within this factor are taken to be of one size."""


def _follows() -> pl.Expr:
    """Whether the row before is on the same stream, and of the same step."""
    same = (pl.col(name).eq_missing(pl.col(name).shift()) for name in (*STREAM, "step"))
    return pl.all_horizontal(same)


class Attention(Cause):
    name, label = "attention", "Fused attention"

    def best_ns(self) -> pl.Expr:
        if not self._within.any():
            return pl.lit(None)
        peaks, share = self.kernels.peaks, _FUSED_ATTENTION_SHARE
        rates = {
            key: rate * share / 1e9
            for key in ("fp32", "tf32", "fp16", "bf16")
            if (rate := peaks.of(key))
        }
        reached = looked_up("precision", rates)
        # The fused backward pass computes the scores again, beside its four products.
        flops = pl.col("flops") * pl.when(pl.col("phase") == "backward").then(1.25).otherwise(1)
        product = (flops / reached * OF_CALL).fill_null(DURATION)
        fused = pl.when(pl.lit(pl.Series(self._is_product))).then(product).otherwise(0)
        return pl.when(pl.lit(pl.Series(self._within))).then(fused)

    def describe(self, affected: pl.DataFrame, gain_of: Callable[[pl.Expr], float]) -> Words:
        whole = self.kernels.frame.filter(self._within)
        scores = whole.filter(sort="softmax").sort("duration_ns")["shapes"].drop_nulls().tail(1)
        return Words(
            "Attention that is not fused costs",
            [
                f"Batched products around a softmax, with what lies between them, take "
                f"{self.time(whole)}.",
                "Each writes or reads the whole matrix of scores"
                + "".join(f", which is up to {shape}" for shape in scores)
                + ".",
            ],
            "Call torch.nn.functional.scaled_dot_product_attention (in Transformers, "
            'attn_implementation="sdpa"). If you do, an argument sent it to its math backend; '
            "torch.nn.attention.sdpa_kernel with only the fused backends says which.",
            f"a fused kernel takes the model's mask and reaches {_FUSED_ATTENTION_SHARE:.0%} of "
            "the peak",
        )

    @cached_property
    def _is_product(self) -> np.ndarray:
        batched = named("operator", r"^aten::(bmm|baddbmm)$") & (pl.col("sort") != "copy")
        return self.kernels.frame.select(batched).to_series().to_numpy()

    @cached_property
    def _within(self) -> np.ndarray:
        """From the product before each softmax to the one after; in backward, two on each side."""
        frame = self.kernels.frame
        products = np.flatnonzero(self._is_product & (frame["kind"] == "compute").to_numpy())
        softmax = np.flatnonzero((frame["sort"] == "softmax").to_numpy())
        after = np.searchsorted(products, softmax)
        inside = (after > 0) & (after < len(products))
        softmax, after = softmax[inside], after[inside]
        # Other matrix work, or another stream or step, ends the pattern.
        other = (
            pl.col("sort").is_in(["matrix", "attention"]) & ~pl.Series(self._is_product)
        ) | ~_follows()
        stretch = frame.select(other.cum_sum()).to_series().to_numpy()

        def joined(first: np.ndarray, last: np.ndarray) -> np.ndarray:
            return np.asarray((stretch[first] == stretch[last]) & (last - first <= _MOST_BETWEEN))

        first, last = products[after - 1], products[after]
        elements = frame["elements"]
        same = (elements.gather(first) == elements.gather(softmax)).fill_null(True).to_numpy()
        backward = (frame["phase"].gather(softmax) == "backward").to_numpy()
        found = joined(first, softmax) & joined(softmax, last) & (same | backward)
        earlier, later = (products[at.clip(0, len(products) - 1)] for at in (after - 2, after + 1))
        first = np.where(backward & joined(earlier, first), earlier, first)
        last = np.where(backward & joined(last, later), later, last)
        edges = np.zeros(frame.height + 1, np.int64)
        np.add.at(edges, first[found], 1)
        np.add.at(edges, last[found] + 1, -1)
        return np.cumsum(edges[:-1]) > 0


class Fusion(Cause):
    name, label = "fusion", "Elementwise chains fused"

    def best_ns(self) -> pl.Expr:
        """A chain keeps its inputs and one result, and takes no less than its longest kernel."""
        width = looked_up("call_precision", _WIDTHS).fill_null(1)
        sizes = self.kernels.frame.select(
            DURATION, moved=pl.col("bytes") * OF_CALL, written=pl.col("elements") * width
        )
        duration, moved, written = (column.to_numpy() for column in sizes)
        chain = self._chain.to_numpy() - 1
        first = np.flatnonzero(np.diff(chain, prepend=-1))
        passed_on = np.add.reduceat(written, first) - written[np.roll(first, -1) - 1]
        with np.errstate(all="ignore"):
            by_bytes = 1 - 2 * passed_on / np.add.reduceat(moved, first)
            by_time = np.maximum.reduceat(duration, first) / np.add.reduceat(duration, first)
        return DURATION * pl.Series(np.fmax(by_bytes, by_time)[chain])

    def describe(self, affected: pl.DataFrame, gain_of: Callable[[pl.Expr], float]) -> Words:
        chains = affected.with_columns(chain=self._chain.gather(affected["row"]))
        step = pl.col("operator").cast(pl.String).str.extract(r"^aten::(\w+)$")
        listed = chains.group_by("chain").agg(DURATION.sum(), steps=step.head(8).str.join(" → "))
        top = self.longest(listed.filter(pl.col("steps") != ""), pl.col("steps"), 2)
        count = listed.height / self.kernels.device_steps
        in_optimizer = affected.filter(phase="optimizer")["saved_ns"].sum()
        advice = "Compile the model, or the functions with these chains, with torch.compile."
        if self.kernels.producer == "xla":
            advice = "Compile the step with tf.function(jit_compile=True) or jax.jit."
        elif 2 * in_optimizer > affected["saved_ns"].sum():
            advice = "Most are in the optimizer: create it with fused=True."
        return Words(
            "Elementwise kernels that could be fused cost",
            [
                f"Chains of elementwise kernels, about {count:,.0f} of them, take "
                f"{self.time(chains)}. Each kernel writes a tensor that the next reads again.",
                top,
            ],
            advice,
            "neighbouring kernels of one size pass a tensor on, which a trace does not record",
        )

    @cached_property
    def _chain(self) -> pl.Series:
        """A number that the kernels of a chain share, and no other has."""
        member = pl.col("sort").is_in(["elementwise", "copy"]) & (pl.col("kind") == "compute")
        member &= pl.col("family").is_in(["elementwise", "copy"]).fill_null(True)
        elements, name = pl.col("elements"), pl.col("name")
        alike = (DURATION / DURATION.shift()).is_between(1 / _ALIKE, _ALIKE)
        links = _follows() & member & member.shift() & (pl.col("phase") == pl.col("phase").shift())
        # One kernel many times over is a loop over tensors, such as the parameters.
        links &= (elements == elements.shift()).fill_null(alike) & (name != name.shift())
        return self.kernels.frame.select((~links.fill_null(False)).cum_sum()).to_series()
