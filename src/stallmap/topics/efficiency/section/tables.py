"""The section's tables. Each is None where the trace gives it nothing to say."""

from collections.abc import Sequence

import polars as pl

from stallmap.model import units
from stallmap.model.profile import plain_text
from stallmap.report.blocks import Column, Table
from stallmap.report.columns import filled
from stallmap.report.kernel_names import brief_names
from stallmap.topics.efficiency.analysis.experiments import Experiment
from stallmap.topics.efficiency.analysis.kernels import DOES_MATRIX_WORK, Kernels
from stallmap.topics.efficiency.analysis.totals import LEAST_COPY_BYTES, copy_rates, totals

_MEASURES = (
    Column("time_ns", "Time", "ns"),
    Column("share", "Of kernel time", "share"),
    Column("tflops", "Matrix TFLOP/s", "number"),
    Column("bandwidth", "Memory traffic", "bytes/s"),
    Column("efficiency", "Efficiency", "share"),
)
_COVERAGE = Column("coverage", "Work known for", "share")
_MOST_OPERATORS = 100


def what_ifs(kernels: Kernels, tried: Sequence[Experiment]) -> Table | None:
    rows = [
        (own.cause.label, own.affected["saved_ns"].sum() / kernels.device_steps, own.gain)
        for own in sorted(tried, key=lambda own: -own.gain)
    ]
    columns = [
        Column("change", "Change"),
        Column("saved_ns", "Kernel time saved", "ns"),
        Column("gain", "Gain, at most", "share"),
    ]
    frame = pl.DataFrame(rows, [column.key for column in columns], orient="row")
    note = "Where the device waits for its host or for other ranks, shorter kernels gain less."
    return Table("What better kernels would gain", frame, columns, note) if rows else None


def behind(tried: Experiment) -> Table:
    """The kernels that a finding is about."""
    each = tried.cause.kernels.device_steps
    frame = (
        plain_text(tried.affected.select("name", "call_name", "shapes", "duration_ns", "saved_ns"))
        .group_by(pl.col("name").fill_null("unnamed"), "call_name", "shapes", maintain_order=True)
        .agg(pl.sum("duration_ns", "saved_ns") / each, calls=pl.len() / each)
        .sort("saved_ns", descending=True, maintain_order=True)
    )
    frame = frame.with_columns(kernel=pl.col("name").replace_strict(brief_names(frame["name"])))
    columns = [
        Column("kernel", "Kernel", whole="name"),
        Column("saved_ns", "Could save", "ns"),
        Column("duration_ns", "Time", "ns"),
        Column("calls", "Calls", "number"),
        Column("call_name", "Operator"),
        Column("shapes", "Shapes"),
    ]
    title, note = f"{tried.cause.label}: the kernels", _each(tried.cause.kernels)
    return Table(title, frame, columns, note, terminal_rows=0, evidence_for=(tried.cause.name,))


def _each(kernels: Kernels) -> str:
    return f"Figures are for {'one step of ' * kernels.job.steps.marked}one device."


def by_phase(kernels: Kernels) -> Table | None:
    if (kernels.frame["phase"] == "unknown").all():
        return None
    note = (
        f"{_each(kernels)} Efficiency is the time that good kernels would take in the same "
        "precision, as a share of the time taken."
    )
    frame = totals(kernels, phase=pl.col("phase").cast(pl.String))
    return _table("By phase", frame, [Column("phase", "Phase")], note)


def by_precision(kernels: Kernels) -> Table | None:
    used = pl.when(DOES_MATRIX_WORK).then(pl.col("precision").fill_null("unknown"))
    frame = totals(kernels, precision=used).drop_nulls("precision")
    note = "Matrix products, convolutions and attention. fp32 does not use tensor cores."
    return _table("Matrix work by precision", frame, [Column("precision", "Precision")], note)


def by_operator(kernels: Kernels) -> Table | None:
    keys = {
        "name": pl.col("call_name"),
        "shapes": pl.col("shapes"),
        "type": pl.col("call_precision"),
    }
    frame = totals(kernels, **keys).drop_nulls("name").drop("coverage")
    columns = [
        Column("name", "Operator"),
        Column("shapes", "Shapes"),
        Column("type", "Precision"),
        Column("calls", "Calls", "number"),
    ]
    return _table("By operator and shape", frame, columns, _each(kernels))


def by_module(kernels: Kernels) -> Table | None:
    if kernels.frame["module"].is_null().all():
        return None
    frame = totals(kernels, module=pl.col("module")).drop_nulls("module")
    note = "A kernel counts for the innermost module that was running when it was launched."
    return _table("By module", frame, [Column("module", "Module")], note)


def copies(kernels: Kernels) -> Table | None:
    frame = copy_rates(kernels)
    columns = [
        Column("name", "Copy"),
        Column("bytes", "Size", "bytes"),
        Column("time_ns", "Time", "ns"),
        Column("bandwidth", "Rate", "bytes/s"),
        Column("peak", "Link", "bytes/s"),
        Column("used", "Of the link", "share"),
    ]
    note = f"Copies of {units.size(LEAST_COPY_BYTES)} or more."
    if frame["peak"].count():
        note += " The host's link is taken to be 16 lanes of the card's PCIe."
    return (
        Table("Copies against their links", frame, filled(frame, columns), note)
        if frame.height
        else None
    )


def _table(title: str, frame: pl.DataFrame, keys: list[Column], note: str = "") -> Table | None:
    if frame.is_empty():
        return None
    covered = "coverage" in frame.columns and frame["efficiency"].count()
    columns = filled(frame, [*keys, *_MEASURES, *([_COVERAGE] if covered else [])])
    return Table(title, frame, columns, note, html_rows=_MOST_OPERATORS)
