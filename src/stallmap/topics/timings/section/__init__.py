"""The section on repeated timers."""

from collections.abc import Iterator

import polars as pl

from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.report.blocks import Block, Section, Stat, Stats, Text
from stallmap.topics.timings.analysis import Analysis, Scaling, recorded
from stallmap.topics.timings.analysis.amdahl import GOOD_FIT, LEAST_POINTS
from stallmap.topics.timings.section import charts, tables
from stallmap.topics.timings.section.explorer import explorer
from stallmap.topics.timings.section.view import View, view_of

MOST_SCALINGS = 3
_UNITS = {"ns": "nanoseconds", "us": "microseconds", "ms": "milliseconds", "s": "seconds"}


def sections(profile: Profile) -> list[Section]:
    analysis = profile.memo(recorded)
    return [] if analysis is None else [section(analysis)]


def section(
    analysis: Analysis, chosen: pl.DataFrame | None = None, *, draw: bool = True
) -> Section:
    """`chosen` are the rows of `analysis.tests` that a user has picked, if they have."""
    view = view_of(analysis, chosen)
    blocks: list[Block] = [*_headline(view)]
    if chosen is None:
        blocks += [charts.phases(view), charts.objects(view)] if draw else []
        blocks += [*tables.breakdown(view)]
    if draw:
        # One test makes a poor chart, but the widget has Plotly only on a page with a chart.
        needed = (
            chosen is not None or analysis.phases.is_empty() or view.tests["test"].n_unique() > 1
        )
        blocks += [*([charts.over_tests(view)] if needed else []), explorer(view)]
    blocks.append(tables.timers(view))
    if chosen is not None:
        blocks.append(tables.tests(view))
    for scaling in analysis.scaling[:MOST_SCALINGS]:
        blocks += [charts.speedup(scaling), charts.speedup_over_tests(scaling)] if draw else []
        blocks += [*tables.scaling(view, scaling, chosen is not None), *_law(scaling)]
    if left := analysis.scaling[MOST_SCALINGS:]:
        more = units.counted(len(left), "more series", "more series")
        blocks.append(
            Text(f"Scaling leaves out {more}; `stallmap timings --json` has all.", "note")
        )
    return Section("timings", "Timers", blocks)


def _headline(view: View) -> Iterator[Block]:
    configs = view.analysis.configs
    if configs.height > 1:
        yield tables.configurations(view)
    else:
        yield Stats(list(_stats(view)))
    read = configs.drop_nulls("file_unit").group_by("file_unit", "unit_reason", maintain_order=True)
    for (unit, reason), rows in read:
        which = (
            f" of {units.listed(view.labelled(rows)['name'])}"
            if rows.height < configs.height
            else ""
        )
        why = f", {reason}" if reason else ""
        hint = " --unit overrides this." if "inferred" in why else ""
        yield Text(f"The times{which} are read as {_UNITS.get(unit, unit)}{why}.{hint}")
    rounded = view.tests["resolution_ns"].filter(view.tests["mean_ns"] == 0).drop_nulls()
    if len(rounded):
        yield Text(f"The file rounds, so 0 is anything under {units.duration(rounded[0] / 2)}.")
    if "call" in configs["per"]:
        yield Text("A call is many steps, and only their total is recorded.", "note")
    if trim := view.analysis.trim:
        tests = view.analysis.tests
        count = int(tests["samples"].sum())
        cut = count - int(tests["kept"].sum())
        yield Text(f"Means keep what is within {trim}: {cut:,} of {count:,} samples are left out.")
    if view.names.height > view.shown.height:
        counts = f"{view.shown.height} of {view.names.height:,}"
        yield Text(f"What follows shows {counts} configurations; choose with --config.", "note")


def _stats(view: View) -> Iterator[Stat]:
    config = view.analysis.configs.row(0, named=True)
    yield Stat("Configuration", config["config"], units.counted(config["tests"], "test"))
    if view.analysis.models:
        per = config["per"]
        yield Stat(
            f"Mean {per}", units.duration(config["mean_ns"]), units.counted(config["samples"], per)
        )
    for label, rows, key in (
        ("Largest phase", view.analysis.phases, "phase"),
        ("Largest object", view.analysis.objects, "object"),
    ):
        if rows.height:
            yield Stat(
                label, units.shorten(rows[key][0], 40), units.show(rows["share"][0], "share")
            )


def _law(scaling: Scaling) -> Iterator[Text]:
    if (law := scaling.amdahl) is None:
        yield Text(f"An Amdahl fit needs {LEAST_POINTS} thread counts.", "note")
    elif law.error > GOOD_FIT:
        yield Text(f"Amdahl's law does not fit: it misses by up to {units.share(law.error)}.")
    else:
        limit = f"at most {law.limit:,.1f}×" if law.limit else "no limit to the"
        yield Text(
            f"Amdahl fit: {units.share(law.serial_share)} serial, so {limit} speed-up "
            f"(within {units.share(law.error)} of every point)."
        )
