"""How far each rank's clock is ahead, from the fact that a collective ends on all ranks at once."""

import numpy as np
import polars as pl

from stallmap.timeline.intervals import Times
from stallmap.timeline.matching import MAY_LEAVE_EARLY, POINT_TO_POINT
from stallmap.timeline.span_arrays import Mask

_FAR = 2**62
_LEAST_OFFSET_NS = 20_000


def clock_offsets(calls: pl.DataFrame, starts: Times) -> tuple[Times, Mask]:
    """Each member's offset from the first, and whether collectives tie the two together.

    Workers that nothing ties are lined up by `starts`, the beginnings of their first steps.
    """
    neighbours: list[list[tuple[bool, int, int]]] = [[] for _ in starts]
    for first, second, exact, ahead in _pairs(calls).iter_rows():
        neighbours[first].append((exact, second, ahead))
        neighbours[second].append((exact, first, -ahead))
    offsets, root = np.zeros(len(starts), np.int64), np.full(len(starts), -1)
    for origin in range(len(starts)):
        # Ties through collectives of a whole group are followed first, as they are more precise.
        precise = [(origin, int(starts[origin] - starts[0]))]
        rough: list[tuple[int, int]] = []
        while precise or rough:
            member, offset = (precise or rough).pop()
            if root[member] < 0:
                root[member], offsets[member] = origin, offset
                for exact, other, ahead in neighbours[member]:
                    (precise if exact else rough).append((other, offset + ahead))
    return offsets, root == 0


def _pairs(calls: pl.DataFrame) -> pl.DataFrame:
    """For each member and the first member of its meetings, how far its clock is ahead."""
    calls = calls.drop_nulls("meeting").with_columns(stays=~MAY_LEAVE_EARLY).sort("member")
    lead = pl.col("member", "start", "end", "stays").first().over("meeting").name.prefix("lead_")
    calls = calls.with_columns(lead).filter(pl.col("member") != pl.col("lead_member"))
    apart = pl.col("end") - pl.col("lead_end")
    pairs = calls.group_by("lead_member", "member", exact=pl.col("stays") & ~POINT_TO_POINT).agg(
        meetings=pl.len(),
        middle=apart.median().cast(pl.Int64),
        spread=(apart - apart.median()).abs().median(),
        # No rank that waits for all can finish before another has begun.
        least=(pl.col("start") - pl.col("lead_end")).filter("lead_stays").max().fill_null(-_FAR),
        most=(pl.col("end") - pl.col("lead_start")).filter("stays").min().fill_null(_FAR),
    )
    middle, least, most = pl.col("middle"), pl.col("least"), pl.col("most")
    clear = (pl.col("meetings") >= 3) & (middle.abs() > 4 * pl.col("spread") + _LEAST_OFFSET_NS)
    wrong = (pl.col("exact") & clear) | (least > _LEAST_OFFSET_NS) | (most < -_LEAST_OFFSET_NS)
    ahead = pl.when(least <= most).then(middle.clip(least, most)).otherwise(middle)
    return pairs.sort("meetings", "lead_member", "member", "exact").select(
        "lead_member", "member", "exact", ahead=pl.when(wrong).then(ahead).otherwise(0)
    )
