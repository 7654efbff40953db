"""Pipeline-parallel operation traces: Parquet, with a row for each coarse operation of a worker.

The layout is that of "Understanding Stragglers in Large Model Training Using What-if Analysis"
(OSDI 2025).
"""

import polars as pl

from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.model.tables.facts import Facts
from stallmap.model.units import counted, listed
from stallmap.readers.base import Context

_WHOLE = ("dp_rank", "stage", "rank", "step")
_SECONDS = ("start_ts", "duration")
_REQUIRED = (*_WHOLE, "optype", *_SECONDS)
_LONGEST_STEP_S = 1e6
_DAMAGE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
# By the end of an operation's type. Clipping is mostly the wait for a norm over all stages.
_COLLECTIVES = {
    "send": "send",
    "recv": "recv",
    "all-gather": "all_gather",
    "reduce-scatter": "reduce_scatter",
    "all-reduce": "all_reduce",
    "clip-main-grad": "all_reduce",
}


class _Facts(Facts, total=False):
    pipeline_stages: int
    data_parallel: int


def sniff(source: Source) -> bool:
    if not source.head_bytes.startswith(b"PAR1"):
        return False
    try:
        with source.local_file() as path, path.open("rb") as stream:
            return {"optype", "start_ts"} <= set(map(str.lower, pl.read_parquet_schema(stream)))
    except _DAMAGE:
        # The schema is at the end, so a file that is cut off is known only by its values.
        return b"forward-compute" in source.head_bytes


def read(source: Source, context: Context) -> list[Reading]:
    recorded = _columns(source)
    sound = [pl.col(*_WHOLE) >= 0, pl.col(*_SECONDS).is_between(-1, _LONGEST_STEP_S)]
    rows = recorded.filter(
        pl.all_horizontal(*sound), pl.col("duration") >= 0, pl.col("name").is_not_null()
    )
    if rows.is_empty():
        raise source.error("it has no complete operation")
    rows = _in_groups(_on_one_clock(rows))
    skipped = recorded.height - rows.height
    warning = f"left out {counted(skipped, 'operation')} with a missing or impossible value"
    steps = rows.select("rank", "step", start_ns="step_start_ns", duration_ns="step_ns")
    tables = {
        "spans": _spans(rows),
        "steps": steps.unique(maintain_order=True),
        "collectives": _collectives(rows),
    }
    facts = _Facts(
        pipeline_stages=rows["stage"].n_unique(),
        ranks_sampled=True,  # one tensor-parallel rank of each worker
        data_parallel=rows["dp_rank"].n_unique(),
    )
    return [
        Reading(
            source=source.path,
            tables=tables,
            facts=facts,
            warnings=(warning,) if skipped else (),
            skipped_records=skipped,
        )
    ]


def _columns(source: Source) -> pl.DataFrame:
    try:
        with source.local_file() as path, path.open("rb") as stream:
            frame = pl.read_parquet(stream).rename(str.lower)
        if missing := [name for name in _REQUIRED if name not in frame.columns]:
            raise source.error(f"it has no column named {listed(missing, 10)}")
        batch = (pl.col("mb_id") if "mb_id" in frame.columns else pl.lit(-1)).cast(pl.Int32)
        return frame.select(
            pl.col("dp_rank", "stage", "rank").cast(pl.Int32),
            pl.col("step").cast(pl.Int64),
            pl.col(*_SECONDS).cast(pl.Float64),
            name=pl.col("optype").cast(pl.String),
            iteration=pl.when(batch >= 0).then(batch),
        )
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0]
        raise source.error(f"it is cut off or damaged ({cause})") from error


def _on_one_clock(rows: pl.DataFrame) -> pl.DataFrame:
    """Starts count from each step's beginning, and steps are sampled: lay them end to end."""
    start, duration = ((pl.col(name) * 1e9).round().cast(pl.Int64) for name in _SECONDS)
    rows = rows.with_columns(start_ns=start - start.min().over("step"), duration_ns=duration)
    end, length = pl.col("start_ns") + pl.col("duration_ns"), pl.col("step_ns")
    steps = rows.group_by("step").agg(step_ns=end.max()).sort("step")
    return (
        rows.join(steps.with_columns(step_start_ns=length.cum_sum() - length), on="step")
        .with_columns(pl.col("start_ns") + pl.col("step_start_ns"))
        .sort("rank", "start_ns", "duration_ns", "name", descending=[False, False, True, False])
        .with_columns(id=pl.int_range(pl.len()).over("rank"))
    )


def _in_groups(rows: pl.DataFrame) -> pl.DataFrame:
    """Name each transfer's operation, and the workers that it joins."""
    name, stage, replica = pl.col("name"), pl.col("stage"), pl.col("dp_rank")
    op = name.str.extract(f"({'|'.join(_COLLECTIVES)})$").replace(_COLLECTIVES)
    forward = name.str.starts_with("forward")
    # Interleaved schedules pass from the last stage back to the first.
    origin = pl.when(op == "recv").then(stage + pl.when(forward).then(-1).otherwise(1))
    sender = origin.otherwise(stage) % (stage.max() + 1)
    direction = pl.when(forward).then(pl.lit("forward")).otherwise(pl.lit("backward"))
    group = (
        pl.when(op.is_in(["send", "recv"]))
        .then(pl.format("{} from stage {}, replica {}", direction, sender, replica))
        .when(name.str.starts_with("layernorm"))
        .then(pl.format("within rank {}", "rank"))
        .when(name.str.starts_with("embedding"))
        .then(pl.format("embedding, replica {}", replica))
        .when(name.str.starts_with("optimizer"))
        .then(pl.format("pipeline, replica {}", replica))
        .otherwise(pl.format("stage {}", stage))
    )
    return rows.with_columns(op=op, group_name=group)


def _spans(rows: pl.DataFrame) -> pl.DataFrame:
    op = pl.col("op")
    on_host = pl.col("name") == "gc"
    work = pl.when(on_host).then(pl.lit("host")).when(op.is_null()).then(pl.lit("compute"))
    return rows.select(
        *("id", "rank", "stage", "name", "start_ns", "duration_ns", "step", "iteration"),
        device=pl.when(~on_host).then(0),
        lane=work.when(op.is_in(["send", "recv"])).then("name").otherwise(pl.lit("collectives")),
        kind=work.otherwise(pl.lit("comm")),
        depth=0,
    )


def _collectives(rows: pl.DataFrame) -> pl.DataFrame:
    # A worker's tensor-parallel ranks are not recorded, so their number is unknown.
    members = pl.col("rank").n_unique().over("group_name")
    return rows.drop_nulls("op").select(
        *("rank", "step", "op", "group_name", "duration_ns"),
        group_size=pl.when(members > 1).then(members),
        count=1,
        span_id="id",
        label="name",
    )
