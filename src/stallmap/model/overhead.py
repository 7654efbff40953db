"""When what `record` cost a job is worth a warning, from the figures that it measured."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stallmap.model import units

if TYPE_CHECKING:
    from stallmap.model.tables.settings import Settings

MOST_INSIDE, _MOST_AFTER, _MOST_MEMORY = 1.10, 1.05, 1.3
_FEWEST_STEPS = 5


def overhead_warnings(ranks: Sequence[Settings]) -> list[str]:
    """Each for the rank on which it is worst."""
    timed = [own for own in ranks if own.get("unprofiled_steps", 0) >= _FEWEST_STEPS]
    attached = [own for own in ranks if own.get("cupti_detached") is False]
    warnings = []
    if pair := _worst(timed, "unprofiled_step_ns", "profiled_step_ns", MOST_INSIDE):
        warnings.append(
            f"the captured steps were {pair[1] / pair[0] - 1:.0%} slower than the others: "
            f"{units.duration(pair[1])} against {units.duration(pair[0])}. Unless the machine's "
            "speed changed, that is the profiler, and the host's share looks larger than it is"
        )
    if pair := _worst(attached, "step_before_ns", "step_after_ns", _MOST_AFTER):
        warnings.append(
            f"steps were {pair[1] / pair[0] - 1:.0%} slower after the capture than before it. "
            "CUPTI could not safely be detached, so restart a long job without `record`"
        )
    if pair := _worst(ranks, "peak_memory_before_bytes", "peak_memory_after_bytes", _MOST_MEMORY):
        warnings.append(
            f"during the capture the process's peak memory rose from {units.size(pair[0])} to "
            f"{units.size(pair[1])}. Fewer steps take less"
        )
    return warnings


def _worst(
    ranks: Sequence[Settings], without: str, with_it: str, most: float
) -> tuple[int, int] | None:
    figures = ((own.get(without), own.get(with_it)) for own in ranks)
    pairs = [(a, b) for a, b in figures if isinstance(a, int) and isinstance(b, int) and a > 0]
    return max(((a, b) for a, b in pairs if b > most * a), key=lambda p: p[1] / p[0], default=None)
