"""What changed between two inputs of a kind, beyond their noise."""

from stallmap.model.profile import Profile
from stallmap.topics.compare.analysis.kinds import measure_both
from stallmap.topics.compare.analysis.outcome import Outcome
from stallmap.topics.compare.analysis.unprofiled import unprofiled

__all__ = ["Outcome", "judge"]


def judge(before: Profile, after: Profile) -> Outcome:
    measured = measure_both(before, after)
    if (longer := unprofiled(measured, before, after)) is None:
        return Outcome(measured)
    return Outcome(longer, traced=Outcome(measured))
