"""A device's peak rates: as the user states them, from its data sheet, or estimated."""

import math
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

import polars as pl

from stallmap.model.errors import UsageError
from stallmap.model.tables.facts import Facts

PRECISIONS = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8", "fp4")
_UNITS = dict.fromkeys(PRECISIONS, 1e12) | {
    "memory": 1e9,
    "link": 1e9,
    "pcie": 1e9,
    "attainable": 1,
}
_TWIN = {"fp16": "bf16", "bf16": "fp16"}
_ATTAINABLE_FLOPS, _ATTAINABLE_BANDWIDTH = 0.7, 0.85
LEAST_KERNEL_NS = 2_000
_ASSUMED_GHZ = 1.9
"""GPUs run at 1.4 to 2.5 GHz, and PyTorch does not record which."""


class PeakFacts(Facts, total=False):
    peaks: str | None
    """In the form of `--peaks`."""
    peaks_basis: str | None


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """What a file says of a device."""

    name: str | None = None
    capability: str | None = None
    """Such as `9.0`, or `AMD 9.4`."""
    units: int | None = None
    memory_bytes: int | None = None
    clock_ghz: float | None = None
    rates: Mapping[str, float] = field(default_factory=dict)
    """Those that the file states."""


@dataclass(frozen=True)
class Peaks:
    rates: Mapping[str, float]
    """In TFLOP/s and GB/s."""
    basis: str | None = None
    """Where they come from, as words that can follow "The peaks are"."""

    @classmethod
    def parse(cls, text: str | None, basis: str | None = None) -> "Peaks":
        rates = {}
        for item in filter(None, map(str.strip, (text or "").lower().split(","))):
            key, _, value = map(str.strip, item.partition("="))
            if key not in _UNITS:
                raise UsageError(f"--peaks has {key!r}; choose from {', '.join(_UNITS)}")
            rates[key] = _rate(key, value)
        return cls(rates, basis)

    @property
    def is_estimate(self) -> bool:
        return "estimate" in (self.basis or "")

    def facts(self) -> PeakFacts:
        text = ",".join(f"{key}={value:g}" for key, value in self.rates.items())
        return PeakFacts(peaks=text or None, peaks_basis=self.basis)

    def of(self, key: str | None) -> float | None:
        """In FLOP/s or bytes a second."""
        rate = self.rates.get(key or "") or self.rates.get(_TWIN.get(key or "", ""))
        return rate * _UNITS[key] if key and rate else None

    def floor_ns(self, precision: pl.Expr, flops: pl.Expr, moved: pl.Expr) -> pl.Expr:
        """The time that a good kernel takes. Null without the peak for the FLOPs, if it has any."""
        share = self.rates.get("attainable", _ATTAINABLE_FLOPS)
        rates = {key: rate * share / 1e9 for key in PRECISIONS if (rate := self.of(key))}
        computing = flops / precision.replace_strict(rates, default=None, return_dtype=pl.Float64)
        bandwidth = self.of("memory")
        moving = moved / pl.lit(bandwidth and bandwidth * _ATTAINABLE_BANDWIDTH / 1e9, pl.Float64)
        known = pl.when(flops == 0).then(moving).otherwise(computing).is_not_null()
        return pl.when(known).then(pl.max_horizontal(computing, moving, LEAST_KERNEL_NS))


def peaks_of(gpu: Gpu, stated: str | None = None) -> Peaks:
    """`stated` is the text of `--peaks`, which replaces the rates that it names."""
    own, found = Peaks.parse(stated).rates, _looked_up(gpu)
    if not own:
        return found
    rest = {key: rate for key, rate in found.rates.items() if key not in own}
    rest |= {twin: own[key] for key, twin in _TWIN.items() if key in own and twin in rest}
    basis = f"as you stated for {', '.join(own)}"
    return Peaks({**rest, **own}, f"{basis}, and otherwise {found.basis}" if rest else basis)


def _looked_up(gpu: Gpu) -> Peaks:
    if gpu.capability is None and gpu.rates:
        return Peaks(gpu.rates, "those that the profile states")
    name, models = gpu.name or "", _data()["models"]
    for model in models:
        if re.search(model["pattern"], name):
            if not gpu.units or gpu.units >= model["units"]:
                return Peaks(model["rates"], f"those of the {model['name']}'s data sheet")
            share = gpu.units / model["units"]
            whole = ("link", "pcie", "attainable")
            rates = {key: n if key in whole else n * share for key, n in model["rates"].items()}
            return Peaks(rates, f"an estimate for {share:.0%} of one {model['name']}")
    for model in models:
        if (model["capability"], model["units"]) == (gpu.capability, gpu.units) and any(
            math.isclose((gpu.memory_bytes or 0) / 2**30, gib, rel_tol=0.1)
            for gib in model["memory_gib"]
        ):
            alike = f"the {model['name']}, which has the same multiprocessors and memory"
            return Peaks(model["rates"], f"an estimate: those of {alike}")
    return _estimated(gpu)


def _estimated(gpu: Gpu) -> Peaks:
    per_cycle = _data()["per_cycle"].get(gpu.capability)
    if not per_cycle or not gpu.units:
        return Peaks(gpu.rates, "those that the profile states" if gpu.rates else None)
    name, ghz = gpu.name or "", gpu.clock_ghz or _ASSUMED_GHZ
    halved = "GeForce" in name and "tf32" in per_cycle
    rates = {
        key: float(f"{gpu.units * flops * ghz / (2000 if halved and key != 'fp32' else 1000):.3g}")
        for key, flops in per_cycle.items()
        if key == "fp32" or "GTX" not in name  # which has no tensor cores
    }
    clock = f"{ghz:.3g} GHz" if gpu.clock_ghz else f"an assumed {ghz} GHz, so may be off by a third"
    return Peaks({**rates, **gpu.rates}, f"an estimate from {gpu.units} multiprocessors at {clock}")


def _rate(key: str, text: str) -> float:
    most = 1 if key == "attainable" else 1e6
    try:
        if 1e-6 <= (rate := float(text)) <= most:
            return rate
    except ValueError:
        pass
    unit = {1e12: "TFLOP/s", 1e9: "GB/s", 1: "a share of the peak"}[_UNITS[key]]
    raise UsageError(f"--peaks has {key}={text}; give {unit}, above 0 and up to {most:,.0f}")


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("peaks.toml").read_text("utf-8"))
