"""TensorBoard event files: length-prefixed records, each a protocol buffer."""

import struct
from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import polars as pl

from stallmap.io.source import Source
from stallmap.topics.history.reader.scan import Scan, thinned

_TAGS = {
    "time_metrics/end_to_end(s)": ("own_ns", 1e9),
    "perf/step_time_seconds": ("own_ns", 1e9),
    "iteration-time": ("own_ns", 1e9),
    "time_metrics/data_loading(s)": ("input_ns", 1e9),
    "mfu(%)": ("mfu", 0.01),
    "tflops": ("flops_per_s", 1e12),
    "throughput(tps)": ("tokens_per_s", 1.0),
    "batch-size": ("batch_size", 1.0),
}
_EVALUATION = r"(?i)^(?:eval|val|test)|validation"
_LARGEST_SCALARS = 1 << 16
"""A longer record holds an image or a graph."""
_DAMAGE = (IndexError, ValueError, TypeError, OverflowError, struct.error)


def fits(source: Source) -> bool:
    return b"brain.Event:" in source.head_bytes[:64] and _is_header(source.head_bytes[:12])


def scan(source: Source) -> Scan:
    series: dict[bytes, array[float]] = defaultdict(lambda: array("d"))
    times: list[float] = []
    damaged = 0
    for record in _records(source):
        try:
            event = dict(_fields(record or b"\xff"))
            (time,) = struct.unpack("<d", event[1])
            times[1:] = [time]
            step = _varint(event.get(2, b"\0"), 0)[0]
            for _, value in _fields(event.get(5, b"")):
                parts = dict(_fields(value))
                if (number := _scalar(parts)) is not None:
                    series[parts[1]].extend((time, step, number))
        except (*_DAMAGE, KeyError):
            damaged += 1
    if not series:
        raise source.error("it is a TensorBoard file without scalars, so it has no step times")
    frames = {tag.decode(errors="replace"): _frame(values) for tag, values in series.items()}
    start, last = pl.Series([times[0] * 1e9, times[-1] * 1e9]).cast(pl.Int64, strict=False)
    rows = thinned(_rows(frames), 1)
    return Scan(rows, {"log_dialect": "TensorBoard", "log_start_ns": start}, True, last, damaged)


def _frame(values: "array[float]") -> pl.DataFrame:
    time, step, value = np.frombuffer(values).reshape(-1, 3).T
    frame = pl.DataFrame({"end_ns": time * 1e9, "step": step, "value": value})
    return frame.cast({"end_ns": pl.Int64, "step": pl.Int64}, strict=False).drop_nulls()


def _rows(frames: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """Those of a tag with step times, or else of the commonest. Some count samples, not steps."""
    evaluates = dict(zip(frames, pl.Series(list(frames)).str.contains(_EVALUATION), strict=True))
    timed = [tag for tag in frames if _TAGS.get(tag, ("",))[0] == "own_ns"]
    lead = min(timed or frames, key=lambda t: (evaluates[t], -frames[t].height, " vs " in t, t))
    rows = frames[lead].drop("value")
    visit = pl.int_range(pl.len()).over("step").alias("visit")
    for tag in frames.keys() & _TAGS.keys():
        name, scale = _TAGS[tag]
        values = frames[tag].select(
            "step", visit, (pl.col("value") * scale).fill_nan(None).alias(name)
        )
        if name not in rows.columns:
            rows = rows.with_columns(visit).join(
                values, on=("step", "visit"), how="left", maintain_order="left"
            )
    evaluated = [frames[tag]["end_ns"] for tag in frames if evaluates[tag] and tag != lead]
    after = np.searchsorted(rows["end_ns"], pl.concat(evaluated)) if evaluated else np.zeros(0)
    rows = rows.with_columns(evaluation=pl.Series(np.isin(np.arange(rows.height), after)))
    return rows.drop_nulls(["own_ns"] if timed else [])


def _records(source: Source) -> Iterator[bytes | None]:
    """None stands for the rest of a file that is damaged or cut off."""
    with source.open() as stream:
        while (header := stream.read(12)).strip():
            length = int.from_bytes(header[:8], "little")
            whole = _is_header(header) and length <= source.limits.max_bytes
            if not whole or len(data := stream.read(length + 4)) < length + 4:
                yield None
                return
            if length <= _LARGEST_SCALARS:
                yield data[:length]


@lru_cache(maxsize=4096)
def _is_header(header: bytes) -> bool:
    """A length, and its CRC-32C, rotated and offset."""
    crc = 0xFFFFFFFF
    for byte in header[:8]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return header[8:] == (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def _fields(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        if key & 7 == 2:
            length, at = _varint(data, at)
        else:
            length = _varint(data, at)[1] - at if key & 7 == 0 else {1: 8, 5: 4}[key & 7]
        yield key >> 3, data[at : at + length]
        at += length


def _scalar(value: dict[int, bytes]) -> float | None:
    """TensorFlow 2 writes a tensor, with its content as bytes, floats or doubles."""
    packed = value.get(2, b"")
    if 8 in value:
        tensor = dict(_fields(value[8]))
        if tensor.get(1) in (b"\x01", b"\x02"):
            packed = tensor.get(4) or tensor.get(5) or tensor.get(6, b"")
    code = {4: "<f", 8: "<d"}.get(len(packed))
    return float(struct.unpack(code, packed)[0]) if code else None
