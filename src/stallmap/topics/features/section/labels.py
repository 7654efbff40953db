"""The tables and the chart that compare labels."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from stallmap.model import units
from stallmap.report.blocks import Axis, Block, Column, Heatmap, Table, Text
from stallmap.report.kernel_names import brief_names
from stallmap.topics.features.analysis.separation import label_traits
from stallmap.topics.features.analysis.table import FeatureTable, column_means
from stallmap.topics.features.names import OP_MEASURES, Group

GROUP_TITLES: dict[Group, str] = {
    "gpu": "Kernels and copies",
    "host": "Operators",
    "api": "API calls",
}
_MEASURES: dict[str, tuple[str, units.Unit]] = {
    "time_percent": ("share of time", "percent"),
    "time_ms": ("total time", "ns"),
    "num_calls": ("calls", "number"),
    "avg_us": ("mean call", "ns"),
    "min_us": ("shortest call", "ns"),
    "max_ms": ("longest call", "ns"),
}
_MOST_LABELS = 24
_MOST_KERNELS = 36
_TRAITS_EACH = 4


def overview(raw: FeatureTable) -> Table:
    group = _main_group(raw)
    names = raw.names(group)
    present = raw.presence(names)
    owners = sum(present[rows].any(axis=0).astype(int) for rows in raw.rows_of().values())
    times = raw.select(group, keep="time_ms_").values
    records = []
    for label, rows in raw.rows_of().items():
        has = present[rows].any(axis=0)
        records.append(
            {
                "label": label,
                "family": raw.families[rows[0]],
                "profiles": len(rows),
                "names": int(has.sum()),
                "own": int((has & (owners == 1)).sum()),
                "ns": float(np.median(np.nansum(times[rows], axis=1))) * 1e6 or None,
            }
        )
    columns = [
        Column("label", "Label"),
        *([Column("family", "Family")] if raw.families != raw.labels else []),
        Column("profiles", "Profiles", "count"),
        Column("names", GROUP_TITLES[group], "count"),
        Column("own", "In no other label", "count"),
        # Operators nest, so their times do not add up.
        *([Column("ns", "Median GPU time", "ns")] if group == "gpu" else []),
    ]
    frame = pl.DataFrame(records, infer_schema_length=None)
    return Table("Labels", frame, columns, html_rows=100, in_summary=True)


def traits(raw: FeatureTable) -> Iterator[Block]:
    if len(set(raw.labels)) < 2:
        return
    found = label_traits(raw)
    if found.is_empty():
        few = any(len(rows) < 2 for rows in raw.rows_of().values())
        why = " A label needs two profiles or more to be judged." if few else ""
        yield Text(f"No kernel or call sets a label apart from all the others.{why}")
        return
    # Each label's clearest come before any label's others.
    later = pl.int_range(pl.len()).over("label") >= _TRAITS_EACH
    found = found.sort(later, maintain_order=True)
    yield Table(
        "What sets each label apart",
        found.select(
            "label",
            "name",
            brief=pl.col("name").replace_strict(brief_names(found["name"])),
            how=pl.Series([_in_words(trait) for trait in found.to_dicts()]),
        ),
        [
            Column("label", "Label"),
            Column("how", "How"),
            Column("brief", "Kernel or call", whole="name"),
        ],
        note="Each label's clearest come first. "
        "Figures are set against the other profiles that have the name.",
        terminal_rows=16,
    )


def kernels(raw: FeatureTable) -> Iterator[Block]:
    group = _main_group(raw)
    names, groups = raw.names(group), list(raw.rows_of().items())
    if not names or len(groups) < 2:
        return
    present = raw.presence(names)
    cells = raw.with_columns([f"time_percent_{name}" for name in names]).values
    shown = groups[:_MOST_LABELS]
    shares = np.array([column_means(cells[rows]) for _, rows in shown])
    having = np.array([present[rows].mean(axis=0) for _, rows in shown])
    weight = np.nan_to_num(shares).max(axis=0)
    order = np.argsort(-weight, kind="stable")
    briefs = brief_names(names[place] for place in order)
    labels = [label for label, _ in shown]
    cut = f" These are the first {len(shown)} of {len(groups):,} labels." if shown != groups else ""
    if weight.any():
        top = order[:_MOST_KERNELS]
        biggest = (
            f" These are the {len(top)} biggest of {len(names):,}." if len(top) < len(names) else ""
        )
        yield Heatmap(
            f"{GROUP_TITLES[group]} of each label",
            labels,
            [briefs[names[place]] for place in top],
            [[None if np.isnan(v) else float(v) for v in shares[:, place]] for place in top],
            "Label",
            "",
            Axis("Share of time", "percent"),
            note=f"A blank cell is one that the label never runs.{biggest}{cut}",
            wide=True,
        )
    uneven = [place for place in order if having[:, place].min() < 1]
    yield Table(
        f"{GROUP_TITLES[group]} that not every profile has",
        pl.DataFrame(
            [(briefs[names[p]], _holders(labels, having[:, p]), names[p]) for p in uneven],
            schema={"brief": pl.String, "labels": pl.String, "name": pl.String},
            orient="row",
        ),
        [
            Column("brief", "Name", whole="name"),
            Column("labels", "Labels that have it"),
        ],
        note=cut.strip(),
        terminal_rows=0,
        html_rows=100,
    )


def _main_group(raw: FeatureTable) -> Group:
    return next((group for group in GROUP_TITLES if group in raw.groups.values()), "gpu")


def _holders(labels: list[str], fractions: np.ndarray) -> str:
    holders = [
        label if fraction == 1 else f"{label} ({fraction:.0%})"
        for label, fraction in zip(labels, fractions, strict=True)
        if fraction
    ]
    return units.listed(holders, 8)


def _in_words(trait: Mapping[str, Any]) -> str:
    if trait["measure"] is None:
        return "only this label runs it" if trait["trait"] == "only" else "only this label lacks it"
    title, unit = _MEASURES[trait["measure"]]
    scale = OP_MEASURES[f"{trait['measure']}_"][1]
    own, low, high = (
        units.show(trait[k] * scale, unit) for k in ("value", "others_min", "others_max")
    )
    return f"{title}: {own}, against {low if low == high else f'{low} to {high}'}"
