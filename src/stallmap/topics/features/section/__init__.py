"""Which kernels each label has, and what sets it apart."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.report.blocks import Block, Column, Section, Stat, Stats, Table, Text
from stallmap.topics.features.analysis.building import build_table
from stallmap.topics.features.analysis.gaps import attribute_classes
from stallmap.topics.features.analysis.labels import is_labelled
from stallmap.topics.features.analysis.table import FeatureTable
from stallmap.topics.features.analysis.validation import validate
from stallmap.topics.features.names import INDICATOR
from stallmap.topics.features.section import labels

_TITLE = "Workloads"


def sections(profile: Profile) -> list[Section]:
    if not is_labelled(profile):
        return []
    built = build_table(profile)
    raw = built.table
    if not raw.files or not raw.columns:
        return []
    doubts = (Text(f"Note: {doubt}.", "note") for doubt in (*built.warnings, *validate(raw)))
    more = Text(
        "`stallmap features` writes these as one table, and classifies new profiles.", "note"
    )
    return [Section("features", _TITLE, [Stats(list(_stats(raw))), *doubts, *_views(raw), more])]


def section(raw: FeatureTable, table: FeatureTable, train: FeatureTable | None = None) -> Section:
    """The section of `stallmap features`, which also describes the table that it made."""
    rows, columns = table.shape
    flags = sum(column.startswith(INDICATOR) for column in table.columns)
    detail = f"{units.counted(flags, 'indicator')}; {rows:,} × {raw.shape[1]:,} raw"
    stats = [*_stats(raw), Stat("Table", f"{rows:,} × {columns:,}", detail)]
    if train is not None:
        tested = units.counted(rows - len(train.files), "test row")
        stats.append(Stat("Training rows", f"{len(train.files):,}", tested))
    return Section("features", _TITLE, [Stats(stats), *_views(raw), _classes(raw)])


def _stats(raw: FeatureTable) -> Iterator[Stat]:
    yield Stat(
        "Profiles", f"{len(raw.files):,}", f"under {units.counted(len(set(raw.labels)), 'label')}"
    )
    for group, title in labels.GROUP_TITLES.items():
        if names := raw.names(group):
            shared = int(raw.presence(names).all(axis=0).sum())
            yield Stat(title, f"{len(names):,}", f"{shared:,} in every profile")
    gaps = np.isnan(raw.values)
    yield Stat("Empty cells", f"{int(gaps.sum()):,}", units.share(float(gaps.mean())))


def _views(raw: FeatureTable) -> Iterator[Block]:
    yield labels.overview(raw)
    yield from labels.traits(raw)
    yield from labels.kernels(raw)


def _classes(raw: FeatureTable) -> Table:
    classes = attribute_classes(raw)
    rows = [
        ("Complete", len(classes.complete), "never missing; counts the three text columns"),
        ("No data", len(classes.no_data), "always missing"),
        (
            "Partial",
            len(set().union(*classes.partial.values())),
            "in only some of a label's profiles",
        ),
        (
            "Mutually exclusive",
            sum(map(len, classes.mutually_exclusive.values())),
            "complete in one label, absent from the rest",
        ),
        (
            "Partially exclusive",
            len(classes.partially_exclusive),
            "complete in some label, absent from another",
        ),
    ]
    return Table(
        "Classes of raw columns",
        pl.DataFrame(rows, schema=["class", "columns", "meaning"], orient="row"),
        [
            Column("class", "Class"),
            Column("columns", "Columns", "count"),
            Column("meaning", "Meaning"),
        ],
        note="--json lists them, with each label's missing fractions.",
    )
