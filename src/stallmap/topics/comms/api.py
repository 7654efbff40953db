"""Communication analysis."""

from collections.abc import Iterator

from stallmap.api.loading import Data, as_profile
from stallmap.api.result import Result
from stallmap.model.errors import UsageError
from stallmap.model.profile import Profile
from stallmap.model.units import listed
from stallmap.report.blocks import Section
from stallmap.topics.comms.analysis import Communication, communication, has_collectives
from stallmap.topics.comms.findings import findings, notices
from stallmap.topics.comms.section import sections


class Comms(Result):
    """A `Communication` for each run, with what follows from communication alone."""

    _KEYS = ("runs", "findings", "warnings")
    _SUBJECT = "Communication"

    def __init__(self, profile: Profile) -> None:
        found = sorted(findings(profile), key=lambda finding: -(finding.gain or 0))
        super().__init__(profile, findings=found, notices=notices(profile))
        self.runs = [
            run.memo(communication) for _, run in profile.each_run() if has_collectives(run)
        ]

    def __iter__(self) -> Iterator[Communication]:
        return iter(self.runs)

    def __len__(self) -> int:
        return len(self.runs)

    def __getitem__(self, index: int) -> Communication:
        return self.runs[index]

    def _sections(self) -> list[Section]:
        return sections(self._inputs[0])


def comms(data: Data) -> Comms:
    """Counts, sizes, times and bandwidth of the collectives, for each run that has any."""
    profile = as_profile(data)
    if not has_collectives(profile):
        raise UsageError(f"there are no collectives in {listed(s.path for s in profile.sources)}")
    return Comms(profile)
