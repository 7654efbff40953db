"""Findings for runs with a timeline: one for each cause whose removal gains enough."""

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.model.notice import Notice
from stallmap.model.profile import Profile
from stallmap.timeline.host import PAUSES
from stallmap.topics.replay.analysis import Experiment, replays
from stallmap.topics.replay.evidence import Evidence
from stallmap.topics.replay.job import curve
from stallmap.topics.replay.job.job import MOST_ERROR


def findings(profile: Profile) -> list[Finding]:
    found = []
    for _, replayed in replays(profile):
        facts = replayed.facts
        facts.curves = profile.memo(curve.curves)
        named: set[tuple[str, str | None]] = set()
        for tried in (tried for tried in replayed.experiments if tried.stands_out):
            finding = _finding(tried, facts)
            place = finding.location and (finding.location.file, finding.location.function)
            # What a labelled pause does just outside its label is no second finding.
            if not (finding.cause == "host_code" and place in named):
                found.append(finding)
            if place and finding.cause in PAUSES:
                named.add(place)
    return found


def _finding(tried: Experiment, facts: Evidence) -> Finding:
    job, cause, draft = facts.job, tried.cause, tried.cause.describe()
    step, gain = job.unprofiled_step_ns, tried.gain
    saved = step * gain
    whole = "the mean step" if job.steps.marked else "the recording"
    replayed = (
        f'In the replay "{tried.label}", {whole} goes from {units.duration(step)} to '
        f"{units.duration(step - saved)}."
    )
    if tried.is_shared:
        replayed = (
            f'With the deeper causes in this report fixed, the replay "{tried.label}" saves '
            f"another {units.duration(saved)} of today's {units.duration(step)}. Alone it "
            f"saves {tried.alone:.0%}, partly by hiding those causes."
        )
    if job.overhead_ns:
        replayed += (
            " That is without the profiler, with which a step takes "
            f"{units.duration(job.timeline.step_ns)}."
        )
    members = draft.members or [cause.member or 0] * (cause.member is not None)
    ranks = [job.ranks[member] for member in members]
    bound = job.doubt or draft.bound
    low, high = (None, None) if bound else tried.interval
    caveat = " ".join(
        filter(None, [bound and f"The gain is a bound: {bound}.", draft.caveat or cause.caveat])
    )
    amount = "up to " * bool(bound and draft.predicts) + f"{gain:.0%}"
    return Finding(
        kind=cause.kind,
        cause=draft.name or cause.name,
        title=draft.title if draft.whole_title else f"{draft.title} {amount} of {whole}",
        location=draft.culprit.location if draft.culprit else None,
        run=facts.run.runs[0],
        basis="bound" if bound else "simulated",
        evidence=tuple(filter(None, [*draft.evidence, replayed * draft.predicts])),
        advice=draft.advice,
        gain=gain if draft.predicts else None,
        gain_low=low,
        gain_high=high,
        caveat=caveat if caveat and draft.predicts else None,
        rank=None if cause.member is None else job.ranks[cause.member],
        ranks=tuple(rank for rank in ranks if rank is not None),
        stage=cause.stage,
        section="replay",
        window_ns=(draft.window.start, draft.window.end),
        window_rank=job.ranks[draft.window.member],
    )


def notices(profile: Profile) -> list[Notice]:
    said = []
    for run, replayed in replays(profile):
        job, name = replayed.job, run.runs[0]
        if job.error > MOST_ERROR:
            text = (
                f"replayed unchanged, its steps are off by {units.share(job.error)}, so gains are "
                "only bounds. The trace may lack kernels, or the device may be shared with another "
                "process."
            )
            said.append(Notice(text, "replay error", name))
        replayed_ranks = set(job.ranks)
        if left := [part.rank for part in run.ranks if part.rank not in replayed_ranks]:
            text = (
                f"the replay leaves out {'rank' if len(left) == 1 else 'ranks'} "
                f"{units.listed(left)}, for lack of steps in common with the others."
            )
            said.append(Notice(text, "ranks left out", name))
    return said
