"""What the user wants from a strategy, and how large their data set is."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from stallmap.model.errors import UsageError

_BYTES = {
    "b": 1.0,
    **{f"{prefix}b": 1e3**power for power, prefix in enumerate("kmgtp", 1)},
    **{f"{prefix}ib": 1024.0**power for power, prefix in enumerate("kmgtp", 1)},
    **{prefix: 1e3**power for power, prefix in enumerate("kmgtp", 1)},
    "": 1e9,
}
_SECONDS = {"": 1.0, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_MOST_EPOCHS = 10**9


@dataclass(frozen=True)
class DataSet:
    """The whole data set, of which the trials processed a part. Either figure may be unknown."""

    samples: float | None = None
    sample_bytes: float | None = None
    """The mean size of a sample before any preprocessing."""


@dataclass(frozen=True)
class Goal:
    weights: tuple[float, float, float] = (0.0, 0.0, 1.0)
    """Of offline time, storage and throughput."""
    max_storage_bytes: float | None = None
    max_offline_ns: float | None = None
    epochs: int | None = None

    @classmethod
    def of(
        cls,
        weights: str | Sequence[float] = (0, 0, 1),
        max_storage: str | float | None = None,
        max_offline: str | float | None = None,
        epochs: int | None = None,
    ) -> Self:
        """Check what a user gave: text such as `500GB` and `2h`, or bytes and seconds."""
        if epochs is not None and not 1 <= epochs <= _MOST_EPOCHS:
            raise UsageError(f"--epochs must be from 1 to {_MOST_EPOCHS:,}, not {epochs}")
        storage = _limit("--max-storage", max_storage, _BYTES, "a size such as 500GB or 1.5TiB")
        seconds = _limit("--max-offline", max_offline, _SECONDS, "a time such as 90s, 30min or 2h")
        return cls(_weights(weights), storage, None if seconds is None else seconds * 1e9, epochs)


def _weights(given: str | Sequence[float]) -> tuple[float, float, float]:
    try:
        offline, storage, throughput = map(
            float, given.split(",") if isinstance(given, str) else given
        )
    except (TypeError, ValueError):
        raise UsageError(
            f"--weights takes three numbers, OFFLINE,STORAGE,THROUGHPUT, not {given!r}"
        ) from None
    weights = (offline, storage, throughput)
    if min(weights) < 0:
        raise UsageError(f"--weights cannot be negative, as in {given!r}; 0 ignores a measure")
    if not math.isfinite(sum(weights)):
        raise UsageError(f"--weights must be finite numbers, not {given!r}")
    if not any(weights):
        raise UsageError("--weights are all zero, so nothing can be ranked; raise at least one")
    return weights


def _limit(
    option: str, given: str | float | None, scales: Mapping[str, float], wanted: str
) -> float | None:
    if given is None:
        return None
    if not isinstance(given, str):
        if given >= 0:
            return float(given)
    elif parts := re.fullmatch(
        r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) *(\w*)", given.strip().lower()
    ):
        number, unit = parts.groups()
        if unit in scales:
            return float(number) * scales[unit]
    raise UsageError(f"{option} takes {wanted}, not {given!r}")
