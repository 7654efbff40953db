"""A section for each run, within a bound, so that a folder of many runs keeps a report small."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from stallmap.api.diagnosis import diagnose
from stallmap.model.profile import Profile
from stallmap.model.units import counted
from stallmap.report.blocks import Section, Text

MOST_RUNS = 6


def section_per_run(
    profile: Profile, applies: Callable[[Profile], bool], build: Callable[[Profile], Section]
) -> list[Section]:
    """`build` the runs that the analysis applies to. `applies` should be cheap."""
    names = (name for name, run in profile.each_run() if applies(run))
    return sections_of_runs(profile, names, lambda name: build(profile.only(name)))


def sections_of_runs(
    profile: Profile, names: Iterable[str], build: Callable[[str], Section]
) -> list[Section]:
    """Where they are too many, the runs of the first findings are kept, for their evidence."""
    runs = list(names)
    blamed = [finding.run for finding in diagnose(profile)] if len(runs) > MOST_RUNS else []
    kept = list(dict.fromkeys(run for run in (*blamed, *runs) if run in runs))[:MOST_RUNS]
    sections = [replace(build(name), run=name) for name in runs if name in kept]
    if left := len(runs) - len(sections):
        note = f"This section leaves out {counted(left, 'more run')}. Name a run's path to see it."
        sections[-1] = replace(sections[-1], blocks=[*sections[-1].blocks, Text(note, "note")])
    return sections
