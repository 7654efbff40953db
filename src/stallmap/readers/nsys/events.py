"""An export's kernels, copies, calls and NVTX ranges, as the events that a timeline is built of."""

import polars as pl

from stallmap.readers.nsys.database import STRINGS, Database

_ID_BITS = 2**24
"""A global id packs the thread into its low 24 bits, and the process into the next 24."""
_LATEST_NS = 2**60
_ON_DEVICE = ("start", "end", "deviceId", "streamId", "correlationId", "globalPid")
_NVTX_RANGES = (59, 60, 70, 71)
_NO_STREAM = (-1, 2**32 - 1)
# In the words of PyTorch's profiler, so that one rule serves both.
_COPIES = dict(enumerate(("HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD"), 1)) | {
    9: "HtoH",
    10: "PtoP",
    11: "unified HtoD",
    12: "unified DtoH",
    13: "unified DtoD",
}
_MEMORY = dict(enumerate(("Pageable", "Pinned", "Device", "Array", "Managed", "Device", "Managed")))
_WAITS = {1: "Event Sync", 2: "Stream Wait Event", 3: "Stream Sync", 4: "Context Sync"}
# PyTorch's emit_nvtx() makes every range unique: `aten::mm, seq = 7, op_id = 12, sizes = [...]`.
_SERIAL = r"(?s), (?:seq|op_id|sizes|stashed seq) = .*$"
_OPERATOR = r"^\w+::[a-z_]|^autograd::|Backward\d*$"


def pid_of(process: pl.Expr) -> pl.Expr:
    return process % _ID_BITS


def process_of(global_id: str) -> pl.Expr:
    return pl.col(global_id) // _ID_BITS


def lane_of(global_id: str) -> pl.Expr:
    return pl.format("thread {}", pl.col(global_id).fill_null(0) % _ID_BITS)


def read_events(database: Database) -> tuple[pl.DataFrame, int]:
    """The events, with their `process`, and how many rows had no usable time or device."""
    # The environment is among the strings too, so a string is used only where an event names it.
    strings = database.select(STRINGS, ["id"], ["value"]).drop_nulls().unique("id")
    parts = [
        *_device_rows(database, strings),
        _calls(database, strings),
        _ranges(database, strings),
        _overhead(database, strings),
    ]
    rows = pl.concat(parts, how="diagonal")
    start, end = pl.col("start"), pl.col("end")
    sound = rows.filter(
        start.is_between(-_LATEST_NS, end), end < _LATEST_NS, pl.col("lane").is_not_null()
    )
    events = sound.select(
        pl.exclude("start", "end", "process"),
        process=pl.col("process").fill_null(0),
        start_ns=start,
        duration_ns=end - start,
    )
    return events, rows.height - events.height


def _text(column: str, strings: pl.DataFrame) -> pl.Expr:
    return _word(column, dict(zip(strings["id"], strings["value"], strict=True)))


def _word(column: str, words: dict[int, str]) -> pl.Expr:
    return pl.col(column).replace_strict(words, default=None, return_dtype=pl.String)


def _device_rows(database: Database, strings: pl.DataFrame) -> list[pl.DataFrame]:
    def rows(kind: str, columns: list[str], category: str, name: pl.Expr) -> pl.DataFrame:
        table = database.select(f"CUPTI_ACTIVITY_KIND_{kind}", [*_ON_DEVICE, *columns])
        stream, device = pl.col("streamId"), pl.col("deviceId")
        lane = pl.format("stream {}", pl.when(~stream.is_in(_NO_STREAM)).then(stream))
        return _event(
            table,
            *(["bytes"] if "bytes" in columns else []),
            name=name,
            category=pl.lit(category),
            lane=pl.when(device.is_between(0, 2**16)).then(lane.fill_null("all streams")),
            device=device.cast(pl.Int32, strict=False),
            process=process_of("globalPid"),
        )

    names = ["demangledName", "shortName"]
    route = pl.format(" ({} -> {})", _word("srcKind", _MEMORY), _word("dstKind", _MEMORY))
    copy = pl.concat_str(pl.lit("Memcpy "), _word("copyKind", _COPIES), route, ignore_nulls=True)
    graph = pl.format("CUDA graph {}", "graphId").fill_null("CUDA graph")
    return [
        rows("KERNEL", names, "kernel", pl.coalesce(_text(name, strings) for name in names)),
        rows("GRAPH_TRACE", ["graphId"], "kernel", graph),
        rows("MEMCPY", ["bytes", "copyKind", "srcKind", "dstKind"], "gpu_memcpy", copy),
        rows("MEMSET", ["bytes"], "gpu_memset", pl.lit("Memset (Device)")),
        rows("SYNCHRONIZATION", ["syncType"], "cuda_sync", _word("syncType", _WAITS)),
    ]


def _calls(database: Database, strings: pl.DataFrame) -> pl.DataFrame:
    columns = ["start", "end", "globalTid", "correlationId", "nameId"]
    # The suffix is the version of the call's signature: `cudaLaunchKernel_v7000`.
    plain = strings.with_columns(pl.col("value").str.replace(r"(?:_v\d+|_pt[sd][zs])+$", ""))
    name = _text("nameId", plain)
    driver = name.str.contains("^cu[A-Z]")
    category = pl.when(driver).then(pl.lit("cuda_driver")).otherwise(pl.lit("cuda_runtime"))
    return _on_thread(database.select("CUPTI_ACTIVITY_KIND_RUNTIME", columns), name, category)


def _ranges(database: Database, strings: pl.DataFrame) -> pl.DataFrame:
    columns = ["start", "end", "globalTid", "eventType", "textId"]
    ranges = (
        database.select("NVTX_EVENTS", columns, ["text"])
        .filter(pl.col("eventType").is_in(_NVTX_RANGES).fill_null(pl.col("end").is_not_null()))
        .with_columns(text=pl.coalesce("text", _text("textId", strings)).str.replace(_SERIAL, ""))
        .with_columns(correlationId=pl.lit(None, pl.Int64))
    )
    operator = pl.col("text").str.contains(_OPERATOR)
    category = pl.when(operator).then(pl.lit("cpu_op")).otherwise(pl.lit("user_annotation"))
    return _on_thread(ranges, pl.col("text"), category)


def _overhead(database: Database, strings: pl.DataFrame) -> pl.DataFrame:
    columns = ["start", "end", "globalTid", "nameId", "correlationId"]
    rows = database.select("CUPTI_ACTIVITY_KIND_OVERHEAD", columns)
    return _on_thread(rows.drop_nulls("nameId"), _text("nameId", strings), pl.lit("overhead"))


def _on_thread(rows: pl.DataFrame, name: pl.Expr, category: pl.Expr) -> pl.DataFrame:
    lane = lane_of("globalTid")
    return _event(rows, name=name, category=category, lane=lane, process=process_of("globalTid"))


def _event(rows: pl.DataFrame, *kept: str, **columns: pl.Expr) -> pl.DataFrame:
    correlation = pl.col("correlationId")
    named = rows.select(
        "start",
        "end",
        *kept,
        # Unified memory moves pages without a call, and gives them the id 0.
        correlation=pl.when(correlation.is_between(1, 2**32)).then(correlation),
        **columns,
    )
    return named.with_columns(pl.col("name").fill_null("unnamed")).with_columns(
        pl.col("name", "category", "lane").cast(pl.Categorical)
    )
