"""What ANNarchy's timers mean, and the rows that its XML and its CSV have in common."""

from dataclasses import dataclass

import polars as pl

_PHASE_OF_PART = {
    "proj psp": "psp",
    "proj step": "proj_step",
    "proj post_event": "proj_post_event",
    "pop step": "neur_step",
    "pop spike": "neur_step",
    "pop rng": "rng",
    # The network has no timer for this one, so the phase is known only through its parts.
    "pop delay": "delay",
}
IS_STEP = (pl.col("scope") == "net") & (pl.col("function") == "step")


@dataclass(frozen=True)
class Config:
    paradigm: str | None = None
    threads: int | None = None
    rank: int | None = None

    @property
    def key(self) -> str:
        """As ANNarchyProfiler names it, but without the thread count that it makes up for CUDA."""
        rank = "" if self.rank is None else self.rank
        threads = "" if self.threads is None else f"-{self.threads}"
        return f"{self.paradigm or 'unknown'}{rank}{threads}"


def timings(rows: pl.DataFrame, config: Config, per: str, unit: str) -> pl.DataFrame:
    """Packed `timings` rows, from ones whose times are in nanoseconds already."""
    is_phase = (pl.col("scope") == "net") & ~IS_STEP
    part_of = pl.format("{} {}", "scope", "function").replace_strict(
        _PHASE_OF_PART, default=None, return_dtype=pl.String
    )
    return rows.with_columns(
        phase=pl.when(is_phase).then("function").otherwise(part_of)
    ).with_columns(
        role=pl.when(IS_STEP)
        .then(pl.lit("total"))
        .when(is_phase)
        .then(pl.lit("phase"))
        .when(pl.col("phase").is_not_null())
        .then(pl.lit("part")),
        config=pl.lit(config.key),
        threads=pl.lit(config.threads, pl.Int32),
        rank=pl.lit(config.rank, pl.Int32),
        per=pl.lit(per),
        file_unit=pl.lit(unit),
    )


def number_tests(keys: pl.DataFrame, starts: pl.Series | None = None) -> pl.Series:
    """Nothing encloses a test, so a timer that comes again starts one, as does any of `starts`."""
    test, numbers = 0, []
    seen: set[int] = set()
    forced = [False] * keys.height if starts is None else starts.to_list()
    for timer, start in zip(keys.hash_rows().to_list(), forced, strict=True):
        if timer in seen or (start and seen):
            test += 1
            seen.clear()
        seen.add(timer)
        numbers.append(test)
    return pl.Series(numbers, dtype=pl.Int64)
