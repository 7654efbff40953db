"""Amdahl's law: a step's time is a serial part, plus a parallel part over the thread count."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stallmap.model.fitting import fit_two_terms

LEAST_POINTS = 3
"""Two thread counts fit any such law exactly, and so test nothing."""
GOOD_FIT = 0.15


@dataclass(frozen=True, kw_only=True)
class Amdahl:
    serial_share: float
    """Of the time on one thread."""
    limit: float | None
    """The speed-up over one thread that no thread count exceeds. None is no limit."""
    error: float
    """The largest relative gap between the law and a measurement."""
    one_thread_ns: float

    def time_ns(self, threads: float) -> float:
        return self.one_thread_ns * (self.serial_share + (1 - self.serial_share) / threads)


def fit(threads: Sequence[int], times_ns: Sequence[float]) -> Amdahl | None:
    if len(set(threads)) < LEAST_POINTS or min(times_ns) <= 0:
        return None
    parts, shares = fit_two_terms(times_ns, 1 / np.array(threads))
    serial = round(float(parts[0] / parts.sum()), 12)
    return Amdahl(
        serial_share=serial,
        limit=1 / serial if serial else None,
        error=float(np.abs(shares.sum(axis=1) - 1).max()),
        one_thread_ns=float(parts.sum()),
    )
