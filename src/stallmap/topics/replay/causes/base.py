"""What a cause of slowness has to say for itself."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from stallmap.model.statistics import Floats
from stallmap.topics.replay.evidence import Evidence, Window
from stallmap.topics.replay.job.job import Job, State
from stallmap.topics.replay.job.phases import Phases

LEAST_GAIN = 0.05
"""Below this a fix is lost in the noise of a run, and is not reported."""
EXPLAINS = 0.6
"""One rank or stage explains a loss where fixing it alone wins this share of the gain."""


class Draft(NamedTuple):
    """A finding's words. The title gets the gain for its end."""

    title: str
    evidence: Sequence[str | None]
    advice: str
    window: Window
    name: str | None = None
    """The finding's `cause`, where the evidence tells more than `Cause.name`."""
    bound: str | None = None
    """Why the gain may not be reached."""
    predicts: bool = True
    members: Sequence[int] = ()
    """Those at fault, the worst first, if not only `Cause.member`."""


class Cause(ABC):
    kind: ClassVar[str]
    name: ClassVar[str] = ""
    label: ClassVar[str]
    """The change, in the table of what-ifs."""
    caveat: ClassVar[str | None] = None
    counts_alone: ClassVar[bool] = False
    """Its gain includes time that earlier causes explain too."""
    is_final: ClassVar[bool] = False
    """Where it applies, the recording says nothing of later causes."""

    def __init__(self, job: Job, phases: Phases) -> None:
        self.job, self.phases = job, phases
        self.member: int | None = 0 if len(job.ranks) == 1 else None
        self.stage: int | None = None

    @abstractmethod
    def change(self, state: State) -> State:
        """The job without this cause."""

    @abstractmethod
    def describe(self, facts: Evidence) -> Draft: ...

    def savings(self, state: State) -> Floats:
        """What the changed job saves in each step."""
        return self.job.savings(state)

    @property
    def least(self) -> float:
        """The gain from which it is reported."""
        return LEAST_GAIN

    def applies(self, fixed: State, won: float) -> bool:
        """`fixed` is the job without the earlier causes, which gains `won`."""
        return True

    def locate(self, gain: float) -> None:  # noqa: B027
        """In a job of several ranks, set `member` or `stage` if one explains the gain."""

    def includes(self, earlier: "Cause") -> bool:
        """Whether an earlier finding is only a part of this one."""
        return False

    @property
    def on_rank(self) -> str:
        if self.member is None or self.job.world_size == 1:
            return ""
        return f" on rank {self.job.ranks[self.member]}"
