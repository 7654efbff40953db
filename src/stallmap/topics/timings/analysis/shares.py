"""Where a step's time goes: by phase, by object, and by each object's part in each phase."""

import polars as pl

OVERHEAD = "overhead"
CONFIG = ("run", "config")
TIMER = (*CONFIG, "scope", "object", "function")
MEAN = pl.coalesce("trimmed_mean_ns", "mean_ns")
"""A test's mean: trimmed, unless trimming was not asked for or left nothing."""
_IS_TOTAL = pl.col("role") == "total"


def configurations(tests: pl.DataFrame) -> pl.DataFrame:
    """A row for each, with the count and mean of its steps if it times them."""
    steps = pl.col("samples").filter(_IS_TOTAL).sum()
    return tests.group_by(CONFIG, maintain_order=True).agg(
        pl.col("source", "rank", "threads", "file_unit", "resolution_ns").first(),
        per=pl.col("per").first().fill_null("step"),
        tests=pl.col("test").n_unique().cast(pl.Int64),
        samples=steps,
        mean_ns=pl.when(steps > 0).then((MEAN * pl.col("samples")).filter(_IS_TOTAL).sum() / steps),
    )


def per_step(tests: pl.DataFrame) -> pl.DataFrame:
    """Each timer's time over the number of steps, so one that runs in some steps counts less."""
    steps = pl.col("samples").filter(_IS_TOTAL).sum()
    counted = tests.filter(_IS_TOTAL.any().over(*CONFIG, "test"))
    return (
        counted.with_columns(steps=steps.over(CONFIG))
        .group_by(TIMER, maintain_order=True)
        .agg(
            pl.col("role", "phase").first(),
            mean_ns=(MEAN * pl.col("samples")).sum() / pl.col("steps").first(),
        )
        .with_columns(step_ns=pl.col("mean_ns").filter(_IS_TOTAL).first().over(CONFIG))
    )


def without_total(tests: pl.DataFrame) -> pl.DataFrame:
    """The runs that have tests which `per_step` must leave out, and how many."""
    roles = tests.select(*CONFIG, "test", "role")
    timed = roles.group_by(*CONFIG, "test", maintain_order=True).agg(timed=_IS_TOTAL.any())
    return timed.filter(~pl.col("timed")).group_by("run", maintain_order=True).len()


def by_phase(times: pl.DataFrame) -> pl.DataFrame:
    """A phase without a timer of its own is the sum of its parts."""
    own = pl.col("role") == "phase"
    phases = (
        times.filter(pl.col("phase").is_not_null())
        .group_by(*CONFIG, "phase", maintain_order=True)
        .agg(
            pl.when(own.any())
            .then(pl.col("mean_ns").filter(own).sum())
            .otherwise(pl.col("mean_ns").sum()),
            pl.col("step_ns").first(),
        )
    )
    return _shared(phases, _remainder(phases, CONFIG, "step_ns", "phase"))


def by_object(times: pl.DataFrame) -> pl.DataFrame:
    """A phase that has no parts, such as recording, stands beside the objects under its name."""
    part = pl.col("role") == "part"
    whole = (pl.col("role") == "phase") & ~part.any().over(*CONFIG, "phase")
    objects = (
        times.filter(part | whole, part.any().over(CONFIG))
        .with_columns(object=pl.when(part).then("object").otherwise("phase"))
        .group_by(*CONFIG, "scope", "object", maintain_order=True)
        .agg(pl.col("mean_ns").sum(), pl.col("step_ns").first())
    )
    return _shared(objects, _remainder(objects, CONFIG, "step_ns", "object"))


def by_part(times: pl.DataFrame, phases: pl.DataFrame) -> pl.DataFrame:
    """`phase_share` is the share of the phase, and `share` that of the step."""
    within = (*CONFIG, "phase")
    parts = times.filter(pl.col("role") == "part").join(
        phases.select(*within, phase_ns="mean_ns"), on=within, maintain_order="left"
    )
    timed = times.filter(pl.col("role") == "phase")
    rest = _remainder(parts.join(timed, on=within, how="semi"), within, "phase_ns", "object")
    rows = _shared(parts.select(*within, *TIMER[2:], "mean_ns", "step_ns", "phase_ns"), rest)
    return rows.with_columns(phase_share=ratio("mean_ns", "phase_ns")).drop("phase_ns")


def ratio(above: str, below: str) -> pl.Expr:
    """Null where rounding has left nothing to divide by."""
    return pl.when(pl.col(below) > 0).then(pl.col(above) / pl.col(below))


def _remainder(rows: pl.DataFrame, within: tuple[str, ...], whole: str, name: str) -> pl.DataFrame:
    """Rounding and trimming can make the parts exceed the whole, and then nothing remains."""
    return rows.group_by(within, maintain_order=True).agg(
        pl.col(list({whole, "step_ns"})).first(),
        pl.lit(OVERHEAD).alias(name),
        mean_ns=(pl.col(whole).first() - pl.col("mean_ns").sum()).clip(0),
    )


def _shared(rows: pl.DataFrame, rest: pl.DataFrame) -> pl.DataFrame:
    """Configurations in their order; in each, the largest first and the remainder last."""
    both = pl.concat([rows.with_columns(last=False), rest.with_columns(last=True)], how="diagonal")
    return (
        both.with_columns(share=ratio("mean_ns", "step_ns"), place=pl.int_range(pl.len()))
        .sort(pl.col("place").min().over(CONFIG), "last", -pl.col("mean_ns"), "place")
        .drop("step_ns", "last", "place")
    )
