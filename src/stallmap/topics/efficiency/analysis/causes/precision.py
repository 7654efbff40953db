"""Matrix products and convolutions in 32 bits, on a device that is much faster in 16."""

from collections.abc import Callable
from functools import cached_property

import polars as pl

from stallmap.readers.work.peaks import Peaks
from stallmap.readers.work.table import IS_MATRIX
from stallmap.topics.efficiency.analysis.causes.base import (
    DURATION,
    OF_CALL,
    Cause,
    Words,
    looked_up,
    named,
)

# Without the GPU's model, the libraries' kernels still name its generation. These are the ratios
# of the data-centre GPU of each.
_GENERATIONS = {
    r"^ampere_|_ampere_|sm[89]\d_|sm1[02]\d_|cutlass_80": {"fp32": 1, "tf32": 8, "bf16": 16},
    r"volta_|turing_|sm7[05]_|cutlass_7[05]": {"fp32": 1, "fp16": 8},
}
_TF32 = (
    "torch.backends.cuda.matmul.allow_tf32 = True and torch.backends.cudnn.allow_tf32 = True turn "
    "on TF32"
)


class Precision(Cause):
    name, label, is_exclusive = "precision", "Matrix work in 16 bits", False

    def best_ns(self) -> pl.Expr:
        return self._at("bf16") if self._is_used else pl.lit(None)

    def describe(self, affected: pl.DataFrame, gain_of: Callable[[pl.Expr], float]) -> Words:
        kernels, ratios = self.kernels, self._ratios
        plain, tf32 = (affected.filter(precision=used) for used in ("fp32", "tf32"))
        is_plain = plain["duration_ns"].sum() >= tf32["duration_ns"].sum()
        half = "bf16" if "bf16" in ratios.rates else "fp16"
        times = [
            f"in {kind} for {self.time(rows)}"
            for kind, rows in (("plain fp32", plain), ("TF32", tf32))
            if rows.height
        ]
        speed = ratios.rates[half] / ratios.rates["fp32" if is_plain else "tf32"]
        device = kernels.gpu if kernels.peaks.rates and kernels.gpu else "GPU's generation"
        offers_tf32 = is_plain and self._speed_up("fp32", "tf32") > 1
        unshaped = affected.filter(pl.col("floor_ns").is_null())["duration_ns"].sum()
        guessed = 2 * unshaped > affected["duration_ns"].sum()
        halved = pl.when(pl.col("precision").is_in(["fp32", "tf32"])).then(DURATION / min(2, speed))
        return Words(
            f"Matrix work in {'plain fp32' if is_plain else 'TF32'} instead of {half} costs",
            [
                f"Matrix products and convolutions run {', and '.join(times)}. The {device} is "
                f"{speed:.2g}× as fast in {half}.",
                self.longest(affected, pl.col("name")),
                f"TF32 alone gains up to {gain_of(self._at('tf32')):.0%}." if offers_tf32 else None,
                f"Their shapes are unknown. If memory bounds them, they only double in speed, and "
                f"the gain is {gain_of(halved):.0%}. Record with record_shapes=True to tell."
                if guessed and speed > 2
                else None,
            ],
            self._advice(half, offers_tf32),
            f"those kernels {'speed up as the peak does' if guessed else 'become good ones'}, and "
            "casts are free. Other kernels may gain too, which is not counted. Check that the loss "
            "is unharmed",
        )

    def _advice(self, half: str, offers_tf32: bool) -> str:
        dtype = {"bf16": "bfloat16", "fp16": "float16"}[half]
        if self.kernels.producer == "xla":
            return (
                f"Compute in {dtype}: pass dtype=jnp.{dtype} to the layers, or in Keras call "
                f'set_global_policy("mixed_{dtype}").'
            )
        advice = f'Run the forward pass under torch.autocast("cuda", dtype=torch.{dtype})'
        advice += ", with a torch.amp.GradScaler" * (half == "fp16")
        return f"{advice}." + f" For a smaller change, {_TF32}." * offers_tf32

    def _at(self, target: str) -> pl.Expr:
        """No faster than a good kernel of its shapes, nor than the ratio of the peaks allows."""
        speeds = {used: self._speed_up(used, target) for used in ("fp32", "tf32")}
        speed = looked_up("precision", speeds)
        moved = pl.col("bytes") / (1 if target == "tf32" else 2)
        floor = self.kernels.peaks.floor_ns(pl.lit(target), pl.col("flops"), moved)
        return pl.max_horizontal(
            DURATION / speed, pl.when(IS_MATRIX & (speed > 1)).then(floor * OF_CALL)
        )

    def _speed_up(self, used: str, target: str) -> float:
        before, after = self._ratios.of(used), self._ratios.of(target)
        return max(after / before, 1) if before and after else 1

    @property
    def _is_used(self) -> bool:
        return self.kernels.frame["precision"].is_in(["fp32", "tf32"]).any()

    @cached_property
    def _ratios(self) -> Peaks:
        if self.kernels.peaks.of("fp32"):
            return self.kernels.peaks
        matrix = self.kernels.frame.filter(sort="matrix")
        for pattern, rates in _GENERATIONS.items():
            if matrix.select(named("name", pattern).any()).item():
                return Peaks(rates)
        return Peaks({})
