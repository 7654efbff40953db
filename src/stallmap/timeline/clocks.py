"""How far each rank's clock is ahead, from the fact that a collective ends on all ranks at once."""

import numpy as np
import polars as pl

from stallmap.timeline.intervals import Times
from stallmap.timeline.matching import MAY_LEAVE_EARLY, POINT_TO_POINT
from stallmap.timeline.span_arrays import Mask, Rows

_FAR = 2**62
_LEAST_OFFSET_NS = 20_000
_LEAST_FOR_DRIFT = 8
_LEAST_DRIFT = 0.01
"""Of a step, over the whole recording. Less than that could change no finding."""


class Clocks:
    """Each member's `offsets` from the first at its `starts`, and its drift, in `rates`.

    Members that collectives have not `tied` to the first are lined up by their starts.
    """

    def __init__(self, calls: pl.DataFrame, starts: Times, step_ns: float) -> None:
        self._starts = starts
        calls = calls.drop_nulls("meeting").with_columns(stays=~MAY_LEAVE_EARLY).sort("member")
        member = calls["member"].to_numpy()
        parts_per_billion, _ = _spread(_drifts(_beside_lead(calls), step_ns), np.zeros_like(starts))
        self.rates = parts_per_billion / 1e9
        even = {name: self._even(calls[name].to_numpy(), member) for name in ("start", "end")}
        self.offsets, self.tied = _spread(_pairs(_beside_lead(calls.with_columns(**even))), starts)

    def aligned(self, times: Times, member: Rows) -> Times:
        """On the first member's clock, from its start."""
        return np.asarray(self._even(times, member) - self.offsets[member] - self._starts[0])

    def _even(self, times: Times, member: Rows) -> Times:
        if not self.rates.any():
            return times
        rates = self.rates[member]
        return times - ((times - self._starts[member]) * rates / (1 + rates)).astype(np.int64)


def _spread(pairs: pl.DataFrame, starts: Times) -> tuple[Times, Mask]:
    """Each member's difference from the first, summed along the pairs that lead to it."""
    neighbours: list[list[tuple[bool, int, int]]] = [[] for _ in starts]
    for first, second, exact, ahead in pairs.iter_rows():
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


def _beside_lead(calls: pl.DataFrame) -> pl.DataFrame:
    """Each call, with that of the first member of its meeting."""
    lead = pl.col("member", "start", "end", "stays").first().over("meeting").name.prefix("lead_")
    return calls.with_columns(lead).filter(pl.col("member") != pl.col("lead_member"))


def _drifts(calls: pl.DataFrame, step_ns: float) -> pl.DataFrame:
    """The median slope between the calls of a pair's first half and of its second, where clear."""
    pair = ("lead_member", "member")
    calls = calls.filter("stays", ~POINT_TO_POINT, pl.len().over(pair) >= _LEAST_FOR_DRIFT)
    apart, time = pl.col("end") - pl.col("lead_end"), pl.col("lead_end")
    calls = calls.sort(*pair, "lead_end").with_columns(
        apart=(apart - apart.first().over(pair)).cast(pl.Float64),
        time=(time - time.first().over(pair)).cast(pl.Float64),
    )
    apart, time, half = pl.col("apart"), pl.col("time"), pl.len() // 2
    slope = ((apart.tail(half) - apart.head(half)) / (time.tail(half) - time.head(half))).median()
    calls = calls.with_columns(slope=slope.over(pair).fill_nan(0).clip(-0.1, 0.1))
    rest = apart - pl.col("slope") * time
    noise = 8 * (rest - rest.median()).abs().median() + max(
        _LEAST_OFFSET_NS, _LEAST_DRIFT * step_ns
    )
    found = calls.group_by(pair, maintain_order=True).agg(
        pl.col("slope").first(), clear=(pl.col("slope").abs() * time).max() > noise
    )
    ahead = pl.when("clear").then(pl.col("slope") * 1e9).otherwise(0).cast(pl.Int64)
    return found.select(*pair, exact=True, ahead=ahead)


def _pairs(calls: pl.DataFrame) -> pl.DataFrame:
    """For each member and the first member of its meetings, how far its clock is ahead."""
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
