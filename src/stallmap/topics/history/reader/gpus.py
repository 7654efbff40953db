"""The logs of `nvidia-smi --query-gpu`, `nvidia-smi dmon` and `dcgmi dmon`, as `counters`."""

import re
from collections.abc import Iterator

import polars as pl

from stallmap.io import numbers
from stallmap.io.console import COLOUR, without_launcher
from stallmap.io.delimited import DELIMITERS, Header, TextTable, split_line
from stallmap.io.source import Source
from stallmap.model import gpu_gauges
from stallmap.model.reading import Reading
from stallmap.readers.base import Context
from stallmap.topics.history import schema
from stallmap.topics.history.reader import clocks

_MIB = 2**20
_GAUGES = {
    gpu_gauges.UTILIZATION: ("utilization.gpu sm gputl", "percent", 1),
    gpu_gauges.CLOCK: ("clocks.current.sm clocks.sm pclk smclk", "MHz", 1),
    gpu_gauges.TEMPERATURE: ("temperature.gpu gtemp temp tmptr", "C", 1),
    gpu_gauges.POWER: ("power.draw power.draw.average power.draw.instant pwr power", "W", 1),
    gpu_gauges.MEMORY: ("memory.used fb fbusd", "bytes", _MIB),
    f"{gpu_gauges.REASON}sw_thermal_slowdown": ("tviol", None, 1),
}
"""Each gauge's names in the logs, its unit, and the factor to that. Others keep their names."""
_STAND_INS = {
    gpu_gauges.UTILIZATION: ("gract", 100),
    gpu_gauges.CLOCK: ("clocks.current.graphics clocks.gr", 1),
}
_REASONS = {
    "applications_clocks_setting": 0x2,
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sync_boost": 0x10,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
}
_IDENTITIES = ("index", "gpu", "entity", "uuid", "gpu_uuid", "pci.bus_id", "serial")
_LABELS = (*_IDENTITIES, "timestamp", "date", "time", "name", "gpu_name", "driver_version")
_QUERY = re.compile(
    r"(?im)^(?=.*[,;\t|])(?!.*--query).{0,2000}?(?<![^\s,;|\"])"
    r"(?:utilization\.gpu|temperature\.gpu|power\.draw"
    r"|clocks\.(?:current\.)?(?:sm|gr\w*)|memory\.used)"
    r"(?: \[.{1,4}\])?\"? *(?:[,;\t|].*)?$"
)
_MONITOR = re.compile(
    r"(?m)^ ?# ?((?:(?:Date|Time) +)*gpu +(?:pwr|sm|mclk|fb|pviol) .*|Entity +[A-Z]{4}.*)$"
)
_BARE = re.compile(r"\s*\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}, .*\d (?:%|MiB|W|MHz)")
_QUANTITY = r"^(.*?) ?(%|MHz|W|MiB)?$"
_READING = r"^(?:[-+\d.,eE ]+(?:%|MHz|W|MiB)?|\[.*\]|N/A)$"
_LEAST_SWEEPS = 3
"""A job's script may print the GPUs' state once, which is no log of them."""


def sniff(source: Source) -> bool:
    if not re.search(r"\.gpu|power\.draw|clocks\.|\.used|gpu  |Entity|/\d\d ", source.head, re.I):
        return False
    found = _cells(source.path, source.head.rpartition("\n")[0][:32_000])
    if found is None:
        return False
    least = _LEAST_SWEEPS * max(_devices(found[0]).n_unique(), 1)
    return found[0].height >= least and any(
        row.count() >= least / 2 for _, row, _ in _gauges(found[0])
    )


def read(source: Source, context: Context) -> list[Reading]:
    if (found := _cells(source.path, source.table_text())) is None:
        return []
    cells, damaged, warnings = found
    devices = _devices(cells)
    sweeps = pl.DataFrame({"device": devices, "time_ns": _times(cells)}).with_columns(
        sample=pl.int_range(pl.len()).over("device")
    )
    counters = [
        sweeps.with_columns(name=pl.lit(name), value=values, unit=pl.lit(unit, pl.String))
        for name, values, unit in _gauges(cells)
    ]
    if not counters:
        raise source.error("it has the header of a GPU log, but no readings")
    tables = {"counters": pl.concat(counters).drop_nulls(["value", "device"])}
    if "name" in cells.columns:
        models = pl.DataFrame(
            {"name": schema.MODEL + devices.cast(pl.String), "value": cells["name"]}
        )
        tables["facts"] = models.drop_nulls().unique("name", keep="first", maintain_order=True)
    return [
        Reading(
            source=source.path,
            tables=tables,
            warnings=warnings,
            skipped_records=damaged,
            companion=True,
        )
    ]


def _cells(path: str, text: str) -> tuple[pl.DataFrame, int, tuple[str, ...]] | None:
    """The whole rows as text under their lower-case names, how many are not whole, and warnings."""
    warnings: tuple[str, ...] = ()
    text = re.sub(f"{COLOUR}|\0", "", text).replace("\xa0", " ")
    if "Entity" in text or re.search("gpu  +[a-z]", text):
        bare = re.sub(
            r"(?m)^GPU(?:-I)? +(?=\d)",
            "",
            text if _MONITOR.search(text) else without_launcher(text),
        )
        if monitor := _MONITOR.search(bare):
            rows = re.findall(r"(?m)^ *\d[-\d .:N/Aex+]*$", bare[monitor.end() :])
            header = Header(0, ",", tuple(monitor[1].split()))
            return *_whole(path, header, [",".join(row.split()) for row in rows]), warnings
    if query := _QUERY.search(text):
        delimiter = max(DELIMITERS, key=query[0].count)
        header = Header(0, delimiter, tuple(split_line(query[0], delimiter)))
        lines = text[query.end() :].split("\n")
    elif _BARE.match(text):
        lines = text.strip().split("\n")
        header = Header(0, ",", tuple(_inferred([split_line(line, ",") for line in lines[:200]])))
        warnings = (f"it has no header, so its columns are taken to be {', '.join(header.names)}",)
    else:
        return None
    return *_whole(path, header, lines), warnings


def _whole(path: str, header: Header, lines: list[str]) -> tuple[pl.DataFrame, int]:
    table = TextTable(path, header, lines, range(len(lines)))
    count = len(table)
    table.keep(table.widths >= len(header.names))
    names = (re.sub(r" *\[.*", "", name).lower().replace(" ", "_") for name in header.names)
    # Polars would take a name such as `*` for a pattern.
    plain = ((at, name) for at, name in enumerate(names) if re.fullmatch(r"[\w.]+", name))
    cells = pl.DataFrame({name: table.text(at) for at, name in plain})
    known = {name for names, _, _ in _GAUGES.values() for name in names.split()}
    garbled = (~pl.col(name).str.contains(_READING) for name in known.intersection(cells.columns))
    return cells, count - len(table) + cells.filter(pl.any_horizontal(False, *garbled)).height


def _inferred(rows: list[list[str]]) -> Iterator[str]:
    """By each column's unit, in the order that queries usually have."""
    usual = {
        "%": ["utilization.gpu", "utilization.memory"],
        "MiB": ["memory.used"],
        "W": ["power.draw", "power.limit"],
        "MHz": ["clocks.sm"],
        "index": ["index"],
        "": ["temperature.gpu"],
    }
    columns = list(zip(*(row for row in rows if len(row) == len(rows[0])), strict=True))
    sizes = [{cell.split(" ")[0] for cell in c} for c in columns if c[0].endswith("MiB")]
    # Of used, free and total memory, the used one starts lowest and the total never changes.
    used = min(sizes, key=lambda seen: min(map(len, seen)), default=None)
    yield "timestamp"
    for place, cells in enumerate(columns[1:], 2):
        number, _, unit = cells[0].partition(" ")
        if not unit and all(cell.isdigit() and int(cell) < 16 for cell in cells):
            unit = "index"
        unused = unit == "MiB" and {cell.split(" ")[0] for cell in cells} != used
        known = usual.get(unit) if number[:1].isdigit() and not unused else None
        yield known.pop(0) if known else f"column_{place}"


def _times(cells: pl.DataFrame) -> pl.Series:
    if "timestamp" in cells.columns or {"date", "time"} <= set(cells.columns):
        text = pl.col("timestamp") if "timestamp" in cells else pl.format("{} {}", "date", "time")
        return cells.select(clocks.stamp(text)).to_series()
    return pl.repeat(None, cells.height, dtype=pl.Int64, eager=True)


def _devices(cells: pl.DataFrame) -> pl.Series:
    """Without a column that tells, the rows of a sweep follow each other within milliseconds."""
    for name in _IDENTITIES:
        if name in cells.columns:
            if name in _IDENTITIES[:3]:
                return cells[name].cast(pl.Float64, strict=False).cast(pl.Int32, strict=False)
            order = cells[name].drop_nulls().unique(maintain_order=True)
            return cells[name].replace_strict(
                order, range(len(order)), default=None, return_dtype=pl.Int32
            )
    waits = pl.DataFrame({"wait": _times(cells).diff()})
    wait = pl.col("wait")
    sweep = (wait > wait.quantile(0.95) / 4).fill_null(True).cum_sum()
    return waits.select(pl.int_range(pl.len(), dtype=pl.Int32).over(sweep)).to_series()


def _gauges(cells: pl.DataFrame) -> Iterator[tuple[str, pl.Series, str | None]]:
    shown = {n: cells[n].str.extract_groups(_QUANTITY).struct.unnest() for n in cells.columns}
    decimal = numbers.infer_decimal(parts["1"].head(2000).drop_nulls() for parts in shown.values())
    values = {
        n: numbers.parse(p["1"], decimal or ".") for n, p in shown.items() if n not in _LABELS
    }
    values = {name: column for name, column in values.items() if column.count()}
    for gauge, (names, unit, factor) in _GAUGES.items():
        others, scale = _STAND_INS.get(gauge, ("", 1))
        if name := next((name for name in names.split() if name in values), None):
            yield gauge, values.pop(name) * factor, unit
        elif name := next((name for name in others.split() if name in values), None):
            yield gauge, values[name] * scale, unit
    for name, column in values.items():
        yield f"gpu_{name}", column, next(iter(shown[name]["2"].drop_nulls()), None)
    flags = {name.rpartition(".")[2]: cells[name] for name in cells.columns if "_reasons." in name}
    for reason, bit in _REASONS.items():
        if reason in flags:
            states = {"active": 1.0, "not active": 0.0}
            active = flags[reason].str.to_lowercase().replace_strict(states, default=None)
            yield gpu_gauges.REASON + reason, active, None
        elif "active" in flags:
            mask = flags["active"].str.strip_prefix("0x").str.to_integer(base=16, strict=False)
            yield gpu_gauges.REASON + reason, (mask & bit > 0).cast(pl.Float64), None
