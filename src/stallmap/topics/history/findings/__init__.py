"""What a run's history says is wrong, and what to record next."""

from stallmap.model.finding import Finding
from stallmap.model.profile import Profile
from stallmap.topics.history.analysis import history
from stallmap.topics.history.findings import gpus, interruptions, slowdowns


def findings(profile: Profile) -> list[Finding]:
    found: list[Finding] = []
    for _, run in profile.each_run():
        found += gpus.findings(run)
        if steps := run.memo(history):
            found += [*slowdowns.findings(run, steps), *interruptions.findings(steps)]
    return found
