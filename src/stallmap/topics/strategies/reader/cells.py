"""What PRESTO's two tables have in common: their rows' shape, and the columns of settings."""

from collections.abc import Collection

import polars as pl

from stallmap.io import delimited
from stallmap.io.delimited import TextTable
from stallmap.io.source import Source
from stallmap.topics.strategies.layout import OPTIONAL_SETTINGS, TrialFacts

_MOST_INT32 = 2**31 - 1
_OFTEN_EMPTY = {delimited.column_key(name) for name in ("batch_count", "prefetch_count", "")}


def whole_rows(source: Source, required: Collection[str]) -> tuple[TextTable, tuple[str, ...]]:
    """The table without a last row that is cut off, and a warning for that row if there is one."""
    table = delimited.read_table(source, required)
    names = table.header.names
    least = 1 + max(i for i, n in enumerate(names) if delimited.column_key(n) not in _OFTEN_EMPTY)
    warnings: tuple[str, ...] = ()
    if len(table) and (table.widths[-1] < least or _ends_inside_a_cell(source, table)):
        warnings = (f"line {table.lines[-1]} is cut off, and is left out",)
        table.keep(table.lines != table.lines[-1])
    uneven = (table.widths < least) | table.text(len(names)).is_not_null()
    if uneven.any():
        row = uneven.arg_true()[0]
        cause = f"the row has {table.widths[row]} cells, and the header has {len(names)}"
        raise source.error(cause, table.lines[row])
    return table, warnings


def _ends_inside_a_cell(source: Source, table: TextTable) -> bool:
    """Without a final line end, `GZ` under `GZIP` is a cut and not a new setting."""
    *earlier, last = table.text(table.widths[-1] - 1).fill_null("")
    begun = last not in earlier and any(cell.startswith(last) for cell in earlier)
    return begun and not source.text().endswith("\n")


def count(table: TextTable, column: str, least: int = 0, *, needed: bool = True) -> pl.Series:
    values = table.integer(column)
    if needed:
        table.reject(column, values.is_null(), "is not a number")
    table.reject(column, values < least, f"is below {least}")
    table.reject(column, values > _MOST_INT32, "is too large")
    return values


def amount(table: TextTable, column: str, scale: float) -> pl.Series:
    """A time or size in its base unit. An empty cell is unknown."""
    values = table.number(column) * scale
    table.reject(column, values < 0, "is negative")
    table.reject(column, values >= 2.0**62, "is too large")
    return values.round().cast(pl.Int64)


def settings(table: TextTable) -> pl.DataFrame:
    """The columns that describe a strategy, under PRESTO's names."""
    ueid = table.text("ueid")
    table.reject("ueid", ueid.is_null(), "is empty")
    # A spreadsheet takes `028025` for a number: it drops the zero, and may mark the thousands.
    digits = ueid.str.replace(r"^(\d{1,3})\W(\d{3})$", "${1}${2}")
    spelled = table.text("compression_type").fill_null("none").to_frame()
    # `gzip` under `GZIP` is the same setting.
    usual = pl.first().mode().min().over(pl.first().str.to_lowercase())
    compression = spelled.select(usual).to_series()
    return pl.DataFrame(
        {
            "shard_count": count(table, "shard_count"),
            "thread_count": count(table, "thread_count"),
            "ueid": digits.str.zfill(6).zip_with(digits.str.contains(r"^\d+$"), ueid),
            "split_name": table.text("split_name"),
            "creation_timestamp": table.text("creation_timestamp"),
            "compression_type": compression.set(compression.str.to_lowercase() == "none", "none"),
            "storage_type": table.text("storage_type"),
            "application_cache_enabled": table.flag("application_cache_enabled"),
            "system_cache_enabled": table.flag("system_cache_enabled"),
            "batch_count": count(table, "batch_count", needed=False),
            "prefetch_count": count(table, "prefetch_count", -1, needed=False),  # -1 is AUTOTUNE
        }
    )


def layout(table: TextTable) -> TrialFacts:
    stated = [place for place, name in enumerate(OPTIONAL_SETTINGS, 1) if table.has(name)]
    return TrialFacts(presto_optional_settings=max(stated, default=0))


def trial_id(run: pl.Expr) -> pl.Expr:
    """What the two tables are joined on."""
    return pl.concat_str("ueid", "sample_count", run, separator="/")
