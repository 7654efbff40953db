"""`profile_*.csv`: each timer's total for each `simulate()` call, at full precision."""

import re

import polars as pl

from stallmap.io import delimited, numbers
from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.model.units import NS_PER, counted
from stallmap.readers.base import Context
from stallmap.topics.timings.reader import timers
from stallmap.topics.timings.reader.samples import LONGEST
from stallmap.topics.timings.reader.timers import Config
from stallmap.topics.timings.reader.unit import TimerFacts

# Its share of itself is always 100%, however a spreadsheet spells that.
_OVERALL = re.compile(
    r"""^[,;\t| "]*overall[ "]*(?P<delimiter>[,;\t|])[,;\t| "]*[0-9][0-9.,eE+-]{0,40}[,;\t| "]+
        (?:100(?:[.,]0*)?|1(?:[.,]0*)?e\+?0*2)[%,;\t| "]*$""",
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)
_TIMER = r"^(?P<object>.+?)_(?P<function>post_event|[^_]+)$"
_NETWORK = {"overall": "step", "record": "record"}
_SCOPES = {"psp": "proj", "post_event": "proj", "rng": "pop", "spike": "pop", "delay": "pop"}


def is_csv(head: str) -> bool:
    return _OVERALL.search(head[:4000]) is not None


def named_config(name: str) -> Config:
    """Only the file's name says how it ran."""
    if threads := re.search(r"(?<![0-9])([1-9][0-9]{0,5})threads", name, re.IGNORECASE):
        return Config("openmp", int(threads[1]))
    return Config("cuda" if "cuda" in name.lower() else None)


def read_csv(source: Source, context: Context) -> Reading:
    rows, lost, cut = _rows(source)
    if rows.is_empty():
        raise source.error("it holds no measurements")
    unit = context.options.unit or "s"
    config = named_config(source.name)
    checks = {
        f"{counted(lost, 'line')} skipped as cut off or damaged": lost,
        f"it is read in {unit} as asked, though ANNarchy writes its CSV in seconds": unit != "s",
        "its name states no thread count, so scaling leaves it out": config.paradigm is None,
    }
    rows = _named(rows).with_columns(samples_ns=pl.concat_list(pl.col("time") * NS_PER[unit]))
    reason = "as given" if context.options.unit else "as ANNarchy's CSV always is"
    return Reading(
        source=source.path,
        tables={"timings": timers.timings(rows.drop("time"), config, "call", unit)},
        facts=TimerFacts(unit_reason=reason, cut_off=cut or None),
        warnings=tuple(warning for warning, holds in checks.items() if holds),
        skipped_records=lost,
    )


def _rows(source: Source) -> tuple[pl.DataFrame, int, bool]:
    """The sound rows, how many others there are, and whether the last is one of those."""
    cells = _cells(source)
    decimal = numbers.infer_decimal([cells["time"], cells["share"]]) or "."
    rows = cells.with_columns(numbers.parse(cells[name], decimal) for name in ("time", "share"))
    name = pl.col("label").str.to_lowercase()
    # However it was retyped, only `overall` belongs to no object and is all of the time.
    whole = (pl.col("share") == 100) & ~name.str.contains("_") & (name != "record")
    starts = (name == "overall") | whole.fill_null(False)
    # A title or a header can come first.
    rows = rows.filter((starts | pl.col("time").is_not_null()).cum_max()).with_columns(
        label=pl.when(starts).then(pl.lit("overall")).otherwise("label"),
        sound=(pl.col("time").is_between(0, LONGEST) & (pl.col("label") != "")).fill_null(False),
    )
    # The rows of a call whose `overall` is lost must not join the call before.
    tests = timers.number_tests(rows.select("label"), rows["label"] == "overall")
    kept = rows.with_columns(test=tests).filter("sound")
    return kept.drop("share", "sound"), rows.height - kept.height, not rows["sound"].last()


def _cells(source: Source) -> pl.DataFrame:
    """ANNarchy quotes a name with spaces, and doubles those in it, so a name can hold a comma."""
    first = _OVERALL.search(source.head)
    delimiter = first["delimiter"] if first else ","
    rows: list[tuple[str, str | None, str | None]] = []
    for line in source.lines():
        cells = [cell for cell in delimited.split_line(line, delimiter) if cell]
        if len(cells) > 2:
            name = delimiter.join(cells[:-2]).replace("  ", " ")
            rows.append((name, cells[-2], cells[-1].rstrip("%")))
        elif cells:
            rows.append((cells[0], None, None))
    schema = dict.fromkeys(("label", "time", "share"), pl.String)
    return pl.DataFrame(rows, schema=schema, orient="row")


def _named(rows: pl.DataFrame) -> pl.DataFrame:
    label, parts = pl.col("label"), pl.col("label").str.extract_groups(_TIMER).struct
    of_network = label.is_in(list(_NETWORK)) | parts.field("object").is_null()
    rows = rows.with_columns(
        object=pl.when(of_network).then(pl.lit("network")).otherwise(parts.field("object")),
        function=pl.when(of_network)
        .then(label.replace(_NETWORK))
        .otherwise(parts.field("function")),
        scope=pl.when(of_network).then(pl.lit("net")),
    )
    # Both kinds of object have `step`, and every projection has something else as well.
    told = pl.col("function").replace_strict(_SCOPES, default=None, return_dtype=pl.String)
    return rows.with_columns(
        scope=pl.coalesce("scope", told, told.max().over("object"), pl.lit("pop"))
    )
