"""The section on where a step's time goes."""

from collections.abc import Iterator

from stallmap.api.runs import section_per_run
from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.report.blocks import Block, Section, Stat, Stats, Text
from stallmap.timeline import breakdown
from stallmap.timeline.run import run_timeline
from stallmap.timeline.shared_steps import SharedSteps
from stallmap.topics.breakdown.analysis import Summary, summarise
from stallmap.topics.breakdown.section import charts, tables
from stallmap.topics.breakdown.section.labels import CAUSES, noun, period

_LEAST_SHOWN = 0.005


def sections(profile: Profile) -> list[Section]:
    return section_per_run(profile, _applies, _section) if profile.ranks else []


def _applies(run: Profile) -> bool:
    timeline = run.memo(run_timeline)
    return timeline is not None and not timeline.windows.is_empty()


def _section(run: Profile) -> Section:
    timeline = run.memo(run_timeline)
    assert timeline is not None
    summary = summarise(timeline)
    # With no host in the recording, nothing can be said about why a device idled.
    explained = summary.mean["idle_other_ns"] < summary.mean["idle_ns"] or summary.sites.height
    blocks: list[Block] = [
        Stats(list(_stats(summary, bool(explained)))),
        *_notes(summary, timeline.steps),
        *charts.by_step(summary),
        *charts.by_processor(summary),
        *(charts.idle_causes(summary) if explained else ()),
        *charts.maps(summary, timeline),
        *tables.sites(summary),
        *tables.spread(summary),
        *tables.steps(summary),
        tables.whole(breakdown.whole(run), summary),
    ]
    return Section("breakdown", "Where the time goes", blocks)


def _stats(summary: Summary, explained: bool) -> Iterator[Stat]:
    mean = summary.mean

    def part(label: str, figure: str, remark: str = "") -> Stat:
        share = f"{units.share(mean[figure] / summary.step_ns)} of the {period(summary)}"
        return Stat(label, units.duration(mean[figure]), f"{share}; {remark}" if remark else share)

    processors = units.counted(summary.processors.height, noun(summary))
    if summary.steps:
        steps = units.counted(summary.steps, "step")
        yield Stat("Mean step", units.duration(summary.step_ns), f"{steps} on {processors}")
    else:
        yield Stat(
            "Recording", units.duration(summary.step_ns), f"{processors}; no steps are marked"
        )
    yield part("Compute", "compute_ns")
    if total := mean["comm_ns"]:
        hidden = units.share(1 - mean["comm_exposed_ns"] / total)
        remark = f"{hidden} of {units.duration(total)} is overlapped"
        yield part("Exposed communication", "comm_exposed_ns", remark)
    if mean["memory_exposed_ns"]:
        yield part("Exposed copies", "memory_exposed_ns")
    cause = max(CAUSES, key=lambda cause: mean[f"idle_{cause}_ns"])
    yield part("Idle", "idle_ns", f"largest part: {CAUSES[cause][0]}" if explained else "")
    if mean["idle_input_ns"]:
        yield part("Input wait", "idle_input_ns", "part of idle")
    if abs(lead := mean["span_ns"] - summary.step_ns) >= _LEAST_SHOWN * summary.step_ns:
        than = f"the mean rank's own {period(summary)} is that much"
        yield Stat(
            "Ranks out of step",
            units.duration(abs(lead)),
            f"{than} {'longer' if lead > 0 else 'shorter'} than the job's, and so are these parts",
        )


def _notes(summary: Summary, steps: SharedSteps) -> Iterator[Text]:
    if summary.on_host:
        yield Text(
            "No device work was recorded, so this is the host's training thread: compute is its "
            "time in operators, and idle is the rest."
        )
    if steps.warm_up:
        which = "Step" if len(steps.warm_up) == 1 else "Steps"
        yield Text(f"{which} {units.listed(steps.warm_up)}: left out as warm-up.", "note")
    if steps.stub is not None:
        yield Text(
            f"Step {steps.stub} is only the moment in which the profiler stopped, so it is left "
            "out of the means.",
            "note",
        )
    if summary.mean["comm_ns"]:
        yield Text(
            "Communication is exposed when no computation runs beside it. It includes waiting for "
            "the last rank to arrive.",
            "note",
        )
