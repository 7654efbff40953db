"""The data for the weight sliders, which `weights.js` draws."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from stallmap.model import units
from stallmap.report.blocks import Widget
from stallmap.topics.strategies.analysis import Ranking, wording

_MOST_ROWS = 1500
_MEASURES = ("offline time", "storage", "throughput")
_SCORES = ("offline_score", "storage_score", "throughput_score")


def widget(ranking: Ranking) -> Iterator[Widget]:
    table = ranking.table
    if table.height < 2:
        return
    # The winner at any weights is on the front, so a long list keeps the front first.
    kept = table.sort(~pl.col("pareto"), maintain_order=True).head(_MOST_ROWS)
    kept = kept.sort(
        -pl.col("throughput_sps"), "full_stored_bytes", nulls_last=True, maintain_order=True
    )
    rows = [
        {
            "label": units.shorten(row["label"], 160),
            "strategy": units.shorten(str(row["strategy"]), 160),
            "scores": [row[score] or 0 for score in _SCORES],
            "cells": [
                "none" if row["fully_online"] else units.show(row["full_offline_ns"], "ns"),
                wording.storage(row["full_stored_bytes"]),
                units.show(row["throughput_sps"], "/s"),
            ],
        }
        for row in kept.to_dicts()
    ]
    notes = ["Each measure counts from 0 (the worst that was measured) to 1 (the best)."]
    if table["storage_score"].null_count():
        notes.append(
            "An unknown size earns nothing; `stallmap strategies --sample-kb KB -o FILE.html` "
            "gives a fully online strategy the size of its source."
        )
    if kept.height < table.height:
        notes.append(f"It ranks {kept.height:,} of {table.height:,} rows, the front first.")
    data = {"measures": _MEASURES, "weights": ranking.goal.weights, "rows": rows}
    yield Widget(
        "Try other weights",
        Path(__file__).with_name("weights.js"),
        data,
        " ".join(notes),
        _MEASURES,
    )
