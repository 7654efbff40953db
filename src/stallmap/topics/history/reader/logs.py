"""Training logs of every kind. They are one format, so that a folder's are told apart together."""

from collections.abc import Sequence

from stallmap.io import long_logs
from stallmap.io.source import Source
from stallmap.model.options import ReadOptions
from stallmap.model.reading import Reading
from stallmap.readers.base import Context
from stallmap.topics.history.reader import (
    columns,
    console,
    dialects,
    records,
    tensorboard,
    trainer_state,
)
from stallmap.topics.history.reader.folders import combine
from stallmap.topics.history.reader.scan import Scan

__all__ = ["combine", "read", "sniff", "sniff_with"]


def sniff(source: Source) -> bool:
    if not long_logs.is_text(source):
        return tensorboard.fits(source)
    return trainer_state.fits(source) or bool(columns.layout(source) or _layouts(source, None))


def sniff_with(source: Source, options: ReadOptions) -> bool:
    pattern = options.log_pattern
    return bool(pattern and long_logs.is_text(source) and _layouts(source, pattern))


def read(source: Source, context: Context) -> list[Reading]:
    choices = [
        [scan] if "attempt" in scan.rows.columns else list(records.jobs(scan))
        for scan in _scans(source, context)
    ]
    jobs = _best([[job for job in jobs if job.rows["step_ns"].count()] for jobs in choices])
    if not jobs and columns.layout(source):
        raise source.error("it has columns for a step and a time, but too few rows with both")
    return [
        Reading(
            source=source.path,
            tables={"history": job.rows},
            facts=job.facts,
            warnings=tuple(job.warnings),
            skipped_records=0 if index else job.damaged,
            part=str(index + 1) if len(jobs) > 1 else None,
        )
        for index, job in enumerate(jobs)
    ]


def _layouts(source: Source, pattern: str | None) -> list[console.Layout]:
    candidates = (dialects.of_user(pattern),) if pattern else dialects.DIALECTS
    return console.layouts(long_logs.sample(source), candidates)


def _scans(source: Source, context: Context) -> list[Scan]:
    if tensorboard.fits(source):
        return [tensorboard.scan(source)]
    pattern = context.options.log_pattern
    if pattern and (described := _layouts(source, pattern)):
        return [console.scan(source, described[0], context)]
    if trainer_state.fits(source):
        scans = [trainer_state.scan(source)]
    elif table := columns.layout(source):
        scans = [columns.scan(source, table, context)]
    else:
        scans = [console.scan(source, layout, context) for layout in _layouts(source, None)]
    for scan in scans if pattern else ():
        scan.warnings.append(
            f"--log-pattern finds no steps in it, so it is read as {scan.facts['log_dialect']}"
        )
    return scans


def _best(choices: Sequence[list[Scan]]) -> list[Scan]:
    """Of the readings that cover about as much time as any, that with the most rows."""
    covered = [
        sum(float((job.rows["step_ns"] * job.rows["steps"]).sum()) for job in jobs)
        for jobs in choices
    ]
    long = [jobs for jobs, time in zip(choices, covered, strict=True) if time >= 0.8 * max(covered)]
    return max(long, key=lambda jobs: sum(job.rows.height for job in jobs), default=[])
