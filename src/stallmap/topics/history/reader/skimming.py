"""A block with far more step lines than are kept, read without parsing most of them."""

from collections.abc import Callable

import numpy as np
import polars as pl

from stallmap.topics.history.reader.scan import clock_of, slowest


def skimmed(
    lines: pl.DataFrame,
    stride: int,
    parse: Callable[[pl.DataFrame], pl.DataFrame],
    stated: Callable[[pl.DataFrame], pl.Series | None],
) -> pl.DataFrame:
    """One line in `stride`, and all between two of those that are unusually far apart or close.

    `stated` gives each line's own time, where lines have one. A row then gets the mean of the
    lines that it stands for.
    """
    numbers, kept = lines["line"].to_numpy(), np.zeros(lines.height, bool)
    kept[::stride] = kept[-1] = True
    rows = parse(lines.filter(pl.Series(kept)))
    if rows.height < 3:
        return parse(lines)
    at = np.searchsorted(numbers, rows["line"].to_numpy())
    rises = np.diff(rows["step"].to_numpy())
    odd = (rises <= np.median(rises) / 2) | (rises > 2 * np.median(rises))
    if (own := stated(lines)) is None:
        pace = np.diff(rows[clock_of(rows)].to_numpy()) / np.maximum(rises, 1)
        odd |= (pace < 0) | slowest(pace, 2 * stride)
    more = np.ones(lines.height, bool)
    more[at[0] : at[-1]] = np.repeat(odd, np.diff(at))
    if own is not None:
        slow = slowest(times := own.fill_null(0).to_numpy(), stride)
        more |= slow | np.append(slow[1:], False)
    rows = pl.concat([rows, parse(lines.filter(pl.Series(more & ~kept)))]).sort("line")
    if own is None:
        return rows
    at = np.searchsorted(numbers, rows["line"].to_numpy())
    starts = np.append(0, at[:-1] + 1)
    sums, counts = (np.add.reduceat(v[: at[-1] + 1], starts) for v in (times, (times > 0) * 1))
    return rows.with_columns(own_ns=sums / np.maximum(counts, 1))
