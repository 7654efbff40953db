"""The reports of a file, gathered into a reading for each profile that they are about."""

import re
from dataclasses import dataclass, field

import polars as pl

from stallmap.io.console import Stream, streams
from stallmap.io.source import Source
from stallmap.model.notice import Notice
from stallmap.model.reading import Reading
from stallmap.model.tables.facts import Facts
from stallmap.model.units import counted, listed, shorten
from stallmap.readers.base import Context
from stallmap.readers.nsys_stats import gpu_trace, summaries
from stallmap.readers.nsys_stats.layout import SKIPPED, Report, reports
from stallmap.readers.nsys_stats.quantities import garbled_lines
from stallmap.readers.timeline import build_timeline

# `--output` writes a file for each report, named after the profile and the report.
_PART = re.compile(
    r"(.+)_(?:cuda_gpu_kern_sum|cuda_api_sum|cuda_gpu_mem_time_sum|nvtx_sum|osrt_sum"
    r"|gpukernsum|cudaapisum|gpumemtimesum|nvtxsum|osrtsum)\.\w+"
)
_PERCENT_ROUNDING = 0.05


@dataclass
class _Profile:
    """The reports about one profile."""

    reports: dict[str, Report] = field(default_factory=dict)
    bad_lines: list[int] = field(default_factory=list)
    warnings: list[Notice | str] = field(default_factory=list)


def read_profiles(source: Source, context: Context) -> list[Reading]:
    printed = streams(source.table_text())
    profiles = [each for stream in printed for each in _profiles(source, stream)] or [_Profile()]
    said = "\n".join(line for stream in printed for line in stream.lines)
    absent = list(dict.fromkeys(SKIPPED.findall(said)))
    nothing = [what for what in absent if what in ("CUDA kernel", "CUDA trace")]
    if nothing or (absent and not profiles[0].reports):
        text = (
            f"nsys found no {listed(nothing or absent)} data in the profile"
            + ", so no kernels were captured and the GPU's use is unknown. Run `nsys profile "
            "--trace=cuda,nvtx`, and check that the capture covers training." * bool(nothing)
        )
        profiles[0].warnings.append(Notice(text, hides_all=bool(nothing)))
    readings = [
        _reading(source, context, profile, str(number) if len(profiles) > 1 else None)
        for number, profile in enumerate(profiles, 1)
    ]
    if not absent and not any(reading.tables for reading in readings):
        cause = next(map(str, profiles[0].warnings), "it has no rows with times")
        raise source.error(
            f"{cause}; run `nsys stats --report cuda_gpu_kern_sum,cuda_api_sum`, or pass the "
            "SQLite export"
        )
    return readings


def _profiles(source: Source, stream: Stream) -> list[_Profile]:
    """A report that comes a second time is about another profile."""
    profiles = [_Profile()]
    for report in reports(source.path, stream):
        subject = "trace" if gpu_trace.is_trace(report) else summaries.subject_of(report)
        if subject is None:
            header = report.table.header
            profiles[-1].warnings.append(
                f"the report on line {header.index + 1} is not read: its columns, "
                f"{shorten(listed(header.names, 12), 200)}, are not those of a summary by name"
            )
        elif len(report.table):
            if subject in profiles[-1].reports:
                profiles.append(_Profile())
            profiles[-1].reports[subject] = report
    return [profile for profile in profiles if profile.reports or profile.warnings]


def _reading(source: Source, context: Context, profile: _Profile, part: str | None) -> Reading:
    tables: dict[str, pl.DataFrame] = {}
    facts = Facts(producer="nsys")
    if (ops := _ops(profile, context)) is not None:
        tables["ops"] = ops
    if "trace" in profile.reports:
        events, bad = gpu_trace.trace_events(profile.reports["trace"])
        profile.bad_lines += bad
        if events.height:
            timeline = build_timeline(events, context.options, rank=None)
            tables |= timeline.tables
            facts["step_source"] = timeline.step_source
    if bad := profile.bad_lines:
        lost = counted(len(bad), "row")
        profile.warnings.append(f"left out {lost}, cut off or damaged, from line {min(bad)}")
    lines = {line for report in profile.reports.values() for line in garbled_lines(report)}
    if garbled := lines - set(profile.bad_lines):
        where = f"{counted(len(garbled), 'row')}, from line {min(garbled)}"
        profile.warnings.append(f"a cell that is no number is left empty in {where}")
    named = _PART.fullmatch(source.name)
    return Reading(
        source=source.path,
        tables=tables,
        facts=facts,
        warnings=tuple(profile.warnings),
        skipped_records=len(profile.bad_lines),
        job=f"nsys stats {named[1]}" if named and part is None else None,
        part=part,
    )


def _ops(profile: _Profile, context: Context) -> pl.DataFrame | None:
    frames: list[pl.DataFrame] = []
    # A combined report repeats the others, so it comes last and gives only what they lack.
    for subject in sorted(profile.reports, key=lambda subject: subject == summaries.COMBINED):
        if subject in ("trace", summaries.SIZES):
            continue
        report = profile.reports[subject]
        rows, bad = summaries.summary_rows(report, subject, context.options)
        profile.bad_lines += bad
        listed_percent = rows["percent"].sum()
        if not bad and 0 < listed_percent < 99.9 - _PERCENT_ROUNDING * rows.height:
            profile.warnings.append(
                f"the table on line {report.table.header.index + 1} adds up to "
                f"{listed_percent:.1f}%, so it is cut off or some rows are missing"
            )
        if subject == summaries.COMBINED and frames:
            rows = rows.join(pl.concat(frames), on=("kind", "name"), how="anti")
        frames.append(rows)
    if not frames:
        return None
    if summaries.SIZES not in profile.reports:
        return pl.concat(frames)
    sizes = summaries.size_rows(profile.reports[summaries.SIZES])
    return pl.concat(frames).join(sizes, on="name", how="left", maintain_order="left")
