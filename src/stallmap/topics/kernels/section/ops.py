"""The section on kernels, operators and API calls, for any input that fills `ops`."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from stallmap.api.runs import section_per_run
from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.report.blocks import (
    Axis,
    Block,
    Chart,
    Column,
    Section,
    Series,
    Stat,
    Stats,
    Table,
    Text,
)
from stallmap.report.kernel_names import brief_names
from stallmap.topics.kernels.analysis.top_ops import top_ops, with_every_launcher

_MOST_BARS = 10
_MOST_SUMMARIES = 3
"""More runs than this, with totals only, share one section."""
_NAME_LENGTH = 90


class _Kind(NamedTuple):
    title: str
    top: str
    whole: str


_KINDS = {
    "device": _Kind("Kernels and copies", "Top on the device", "kernel and copy time"),
    "host": _Kind("Operators and ranges on the host", "Top on the host", "host time"),
    "api": _Kind("API calls", "Top API call", "the time in API calls"),
}
_COLUMNS = (
    Column("calls", "Calls", "count"),
    Column("runs", "Runs", "count"),
    Column("share", "Share", "share"),
    Column("total_ns", "Total", "ns"),
    Column("self_ns", "Self", "ns"),
    Column("device_ns", "On device", "ns"),
    Column("avg_ns", "Mean", "ns"),
    Column("median_ns", "Median", "ns"),
    Column("p90_ns", "p90", "ns"),
    Column("p99_ns", "p99", "ns"),
    Column("max_ns", "Longest", "ns"),
    Column("bytes", "Moved", "bytes"),
    Column("launched_by", "Launched by"),
)


def sections(profile: Profile) -> list[Section]:
    stated = profile.stored("ops")
    if not profile.ranks and stated["run"].n_unique() > _MOST_SUMMARIES:
        return [_section(profile)]
    return section_per_run(profile, _applies, _section)


def _applies(run: Profile) -> bool:
    # A log without timestamps has its operations in the communication section.
    return run.has_timeline or not run.stored("ops").is_empty()


def _section(profile: Profile) -> Section:
    ops = with_every_launcher(top_ops(profile.ops), profile).with_columns(
        pl.col("name").fill_null("unnamed"), time_ns=pl.coalesce("self_ns", "total_ns")
    )
    kinds = {kind: _labelled(rows) for kind in _KINDS if (rows := ops.filter(kind=kind)).height}
    tables = [_table(kind, rows) for kind, rows in kinds.items()]
    blocks: list[Block] = [Stats(list(_stats(kinds))), *_notes(profile, ops), *_charts(kinds)]
    blocks += [*tables[:2], *_owners(ops), *tables[2:]]
    return Section("ops", "Kernels and operators", blocks)


def _labelled(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows of one kind, each with a `label` of its own."""
    name = pl.col("name")
    label = name.replace_strict(brief_names(rows["name"])) if rows["kind"][0] == "device" else name
    apart = pl.when(name.is_duplicated()).then(pl.format(" ({})", "category"))
    return rows.with_columns(label=pl.concat_str(label, apart, ignore_nulls=True))


def _stats(kinds: dict[str, pl.DataFrame]) -> Iterator[Stat]:
    for kind, rows in kinds.items():
        if (share := rows["share"][0]) is not None:
            detail = f"of {_KINDS[kind].whole}: {units.shorten(rows['label'][0], _NAME_LENGTH)}"
            yield Stat(_KINDS[kind].top, units.share(share), detail)


def _notes(profile: Profile, ops: pl.DataFrame) -> Iterator[Text]:
    if not profile.ranks:
        yield Text(
            "The input has totals and no timeline, so it cannot show idle time or overlap. Shares "
            "are of the listed total, not of elapsed time."
        )
    if len(profile.runs) > 1:
        runs = units.counted(profile.ops["run"].n_unique(), "run")
        yield Text(f"Totals are summed over {runs}. Name a run's path to see it alone.")
    elif (ops["parts"] > 1).any():
        yield Text(
            "Totals are summed over ranks and devices. The median is the median of theirs, and "
            "p90 and p99 are those of the worst.",
            "note",
        )


def _charts(kinds: dict[str, pl.DataFrame]) -> Iterator[Chart]:
    for kind, rows in list(kinds.items())[:2]:
        nested = kind != "device" and not rows["self_ns"].is_null().all()
        if rows.height > 1:
            yield _chart(_KINDS[kind].title, rows, "self time" if nested else "summed time")


def _owners(ops: pl.DataFrame) -> Iterator[Chart]:
    owners = ops.drop_nulls("device_ns").sort("device_ns", descending=True, maintain_order=True)
    if owners.height > 1:
        owners = owners.with_columns(label="name", time_ns="device_ns", category=pl.lit("compute"))
        yield _chart("Operators by the device work that they launch", owners, "time on the device")


def _chart(title: str, rows: pl.DataFrame, measure: str) -> Chart:
    bars = [
        Series(
            row["category"] or row["kind"],
            [row["time_ns"]],
            [f"{place}. {row['label']}"],
            hover=[row["name"] if row["name"] != row["label"] else ""],
            colour=row["category"] or ("compute" if row["kind"] == "device" else "host"),
            in_legend=False,
        )
        for place, row in enumerate(rows.head(_MOST_BARS).to_dicts(), 1)
    ]
    title = f"{title}: the top {len(bars)}" if rows.height > len(bars) else title
    return Chart(title, bars, Axis(measure, "ns"), Axis(unit="text"), stacked=True, horizontal=True)


def _table(kind: str, rows: pl.DataFrame) -> Table:
    unused = {column.key for column in _COLUMNS if rows[column.key].is_null().all()}
    if rows["runs"].max() == 1:
        unused.add("runs")
    if kind != "host":
        unused.add("self_ns")
    if "launched_by" not in unused:
        unused |= {"avg_ns", "p90_ns"}  # There is no room for them beside a second name.
    notes = {
        "self_ns": "Self time leaves out what an operator encloses, and the share is of that.",
        "device_ns": "On device is the work that it launched itself.",
    }
    said = [note for column, note in notes.items() if column not in unused]
    if rows["share"].sum() > 1.5:
        said.append("Ranges enclose the other rows, so their shares are of the ranges alone.")
    if rows["name"].is_duplicated().any():
        said.append(
            "A name that served in several ways, as to launch and to wait, has a row for each."
        )
    if rows["label"].str.contains(r" #[0-9a-f]{4,}$").any():
        said.append("A tag after # comes from the whole name, so it is the same on every page.")
    columns = [Column("label", "Name", whole="name"), *(c for c in _COLUMNS if c.key not in unused)]
    title, note = _KINDS[kind].title, " ".join(said)
    if kind != "api":
        return Table(title, rows, columns, note, evidence_for=("kernel",) * (kind == "device"))
    launches = pl.col("name").str.contains("Launch")
    rows = rows.with_columns(cause=pl.when(launches).then(pl.lit("launch")).otherwise("category"))
    return Table(
        title, rows, columns, note, evidence_for=("gpu/launch", "gpu/sync"), cause_key="cause"
    )
