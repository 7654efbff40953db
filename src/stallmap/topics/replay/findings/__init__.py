"""Findings for runs with a timeline: one for each what-if that gains enough."""

from collections.abc import Callable

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.model.notice import Notice
from stallmap.model.profile import Profile
from stallmap.topics.replay.analysis import replays
from stallmap.topics.replay.findings import collectives, device, ranks, stalls
from stallmap.topics.replay.findings.case import Case
from stallmap.topics.replay.job import curve
from stallmap.topics.replay.job.activity import Detail
from stallmap.topics.replay.job.job import MOST_ERROR

_WRITERS: dict[str, Callable[[Case], Finding]] = {
    "input": stalls.slow_input,
    "pause": stalls.pause,
    "straggler": ranks.straggler,
    "imbalance": ranks.imbalance,
    "transfer": device.transfer,
    "host code": device.host_code,
    "sync": device.sync,
    "launch": device.launch,
    "communication": collectives.communication,
    "conversions": device.conversions,
}


def findings(profile: Profile) -> list[Finding]:
    found = []
    for run, replayed in replays(profile):
        detail, curves = Detail(run, replayed.job), profile.memo(curve.curves)
        cases = (Case(run, replayed, t, detail, curves) for t in replayed.trials if t.stands_out)
        found += [_WRITERS[case.trial.cause](case) for case in cases]
    return sorted(found, key=lambda finding: -(finding.gain or 0))


def notices(profile: Profile) -> list[Notice]:
    said = []
    for run, replayed in replays(profile):
        job, name = replayed.job, run.runs[0]
        if job.error > MOST_ERROR:
            said.append(
                f"{name}: replayed unchanged, its steps are off by {units.share(job.error)}, so "
                "gains are only bounds. The trace may lack kernels, or the device may be shared "
                "with another process."
            )
        replayed_ranks = set(job.ranks)
        if left := [part.rank for part in run.ranks if part.rank not in replayed_ranks]:
            said.append(
                f"{name}: the replay leaves out {'rank' if len(left) == 1 else 'ranks'} "
                f"{units.listed(left)}, for lack of steps in common with the others."
            )
    return [Notice(text) for text in said]
