"""The section on where a step's time goes."""

from collections.abc import Iterator

from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.report.blocks import Block, Section, Stat, Stats, Text
from stallmap.report.runs import section_per_run
from stallmap.timeline import breakdown
from stallmap.timeline.summary import Summary, summarise
from stallmap.topics.breakdown.section import charts, tables
from stallmap.topics.breakdown.section.labels import CAUSES, noun, period


def sections(profile: Profile) -> list[Section]:
    if not profile.ranks:
        return []
    whole = breakdown.whole(profile)
    timed = set(whole.filter(whole["span_ns"] > 0)["run"])
    return section_per_run(profile, lambda run: run.runs[0] in timed, _section)


def _section(run: Profile) -> Section:
    summary = summarise(run)
    blocks: list[Block] = []
    if summary is not None:
        # With no host in the recording, nothing can be said about why a device idled.
        explained = summary.mean["idle_other_ns"] < summary.mean["idle_ns"] or summary.sites.height
        blocks += [
            Stats(list(_stats(summary, bool(explained)))),
            *_notes(summary),
            *charts.by_step(summary),
            *charts.by_worker(summary),
            *charts.maps(summary),
            *(charts.idle_causes(summary) if explained else ()),
            *tables.spread(summary),
            *tables.sites(summary),
            *tables.steps(summary),
        ]
    blocks.append(tables.whole(breakdown.whole(run)))
    return Section("breakdown", "Where the time goes", blocks)


def _stats(summary: Summary, explained: bool) -> Iterator[Stat]:
    mean = summary.mean

    def part(label: str, figure: str, remark: str = "") -> Stat:
        share = f"{units.share(mean[figure] / mean['span_ns'])} of the {period(summary)}"
        return Stat(label, units.duration(mean[figure]), f"{share}; {remark}" if remark else share)

    workers = units.counted(summary.workers.height, noun(summary))
    if summary.steps:
        steps = units.counted(summary.steps, "step")
        yield Stat("Mean step", units.duration(mean["span_ns"]), f"{steps} on {workers}")
    else:
        yield Stat("Recording", units.duration(mean["span_ns"]), f"{workers}; no steps are marked")
    yield part("Compute", "compute_ns")
    if total := mean["comm_ns"]:
        hidden = units.share(1 - mean["comm_exposed_ns"] / total)
        remark = f"{hidden} of {units.duration(total)} is overlapped"
        yield part("Exposed communication", "comm_exposed_ns", remark)
    if mean["memory_exposed_ns"]:
        yield part("Exposed copies", "memory_exposed_ns")
    cause = max(CAUSES, key=lambda cause: mean[f"idle_{cause}_ns"])
    yield part("Idle", "idle_ns", f"largest part: {CAUSES[cause][0]}" if explained else "")


def _notes(summary: Summary) -> Iterator[Text]:
    if summary.on_host:
        yield Text(
            "No device work was recorded, so this is the host's training thread: compute is its "
            "time in operators, and idle is the rest."
        )
    if summary.stub is not None:
        yield Text(
            f"Step {summary.stub} is only the moment in which the profiler stopped, so it is left "
            "out of the means.",
            "note",
        )
    if summary.mean["comm_ns"]:
        yield Text(
            "Communication is exposed when no computation runs beside it. It includes waiting for "
            "the last rank to arrive.",
            "note",
        )
