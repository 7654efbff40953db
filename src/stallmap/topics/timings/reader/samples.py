"""The numbers inside `raw_data`, which are nearly all of a big file."""

from collections.abc import Sequence
from itertools import accumulate

import polars as pl

LONGEST = 1e9
"""In any unit. A larger figure is damage, and would overflow as nanoseconds."""


def parse_samples(bodies: Sequence[bytes]) -> tuple[pl.Series, int]:
    """A list of durations for each body, and how many words were something else."""
    values, counts = _parse(bodies)
    # As ANNarchy writes them, one space follows each number. Any other layout shows as a misfit.
    if values.has_nulls() or not all(body.endswith(b" ") for body in bodies):
        values, counts = _parse([_tidied(body) for body in bodies])
    lists = _cut(values, counts)
    if not values.has_nulls() and values.is_between(0, LONGEST).all():
        return lists, 0
    lists = lists.list.filter(pl.element().is_between(0, LONGEST))
    return lists, len(values) - int(lists.list.len().sum())


def _parse(bodies: Sequence[bytes]) -> tuple[pl.Series, list[int]]:
    """Polars' CSV reader is the fastest parser of floats at hand, so a space ends a "row"."""
    counts = [body.count(b" ") for body in bodies]
    # The number in front keeps the reader from taking the start for a compression header.
    joined = b"".join([b"0 ", *bodies])
    if not any(mark in joined for mark in (b"\n", b"\r", b"\t", b"\0")):
        values = pl.read_csv(
            joined,
            has_header=False,
            eol_char=" ",
            separator="\0",
            quote_char=None,
            schema={"value": pl.Float64},
            ignore_errors=True,
        )["value"][1:]
        if len(values) == sum(counts):
            return values.rechunk(), counts
    return pl.repeat(None, sum(counts), dtype=pl.Float64, eager=True), counts


def _cut(values: pl.Series, counts: list[int]) -> pl.Series:
    if len(set(counts)) == 1 and counts[0]:
        return values.reshape((-1, counts[0])).arr.to_list()
    pieces = map(values.slice, accumulate(counts, initial=0), counts)
    return pl.Series("value", list(pieces), dtype=pl.List(pl.Float64))


def _tidied(body: bytes) -> bytes:
    """A locale can have put in decimal commas. ANNarchy never groups digits."""
    words = body.replace(b",", b".").replace(b"\0", b"?").decode("ascii", "replace").split()
    return "".join(f"{word} " for word in words).encode("ascii", "replace")
