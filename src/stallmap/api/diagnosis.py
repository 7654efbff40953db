"""The findings of every topic, in order."""

from stallmap.api.loading import Data, as_profile
from stallmap.model.finding import Finding
from stallmap.model.profile import Profile
from stallmap.model.topic import parts


def diagnose(data: Data) -> list[Finding]:
    """The causes of slowness, best first. An empty list means that nothing stands out."""
    return list(as_profile(data).memo(_ranked))


def _ranked(profile: Profile) -> list[Finding]:
    """Fatal ones, a cold start, then by gain. Those without one follow in their topics' order."""
    found = [finding for findings in parts("findings", profile) for finding in findings(profile)]
    return sorted(
        found,
        key=lambda f: (
            f.severity != "fatal",
            f.kind != "startup",
            1 if f.gain is None else -f.gain,
        ),
    )
