"""What a cause of slowness has to say for itself."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from stallmap.model.noise import MOST_DRIFT
from stallmap.model.statistics import Floats
from stallmap.timeline.span_arrays import Mask
from stallmap.topics.replay.culprits import Culprit
from stallmap.topics.replay.evidence import Evidence, Window
from stallmap.topics.replay.job.job import State
from stallmap.topics.replay.job.phases import Phases

LEAST_GAIN = 0.05
"""Below this a fix is lost in the noise of a run, and is not reported."""
THINNED = 0.1
"""Work that users want is not removed. It runs this share as often, or takes this share as long."""
THINNED_REACH = (1.0, 1 / (1 - THINNED))
"""To run it less often is exact. It may also have slowed what followed it, through the caches."""
REWRITTEN_REACH = (0.75 / (1 - THINNED), 1 / (1 - THINNED))
"""For work that has to be done in another way: from a quarter of it left, to none."""
IN_WORKERS_REACH = (0.8, 1.0)
"""Workers slow the training thread, even where they have cores of their own."""
NAMES_A_CULPRIT = 0.3
"""A function is named for some time if it has this share of it."""
EXPLAINS = 0.6
"""One rank or stage explains a loss where fixing it alone wins this share of the gain."""


class Draft(NamedTuple):
    """A finding's words. A title without a figure of its own gets the gain for its end."""

    title: str
    evidence: Sequence[str | None]
    advice: str
    window: Window
    name: str | None = None
    """The finding's `cause`, where the evidence tells more than `Cause.name`."""
    bound: str | None = None
    """Why the gain may not be reached."""
    predicts: bool = True
    culprit: Culprit | None = None
    whole_title: bool = False
    caveat: str | None = None
    members: Sequence[int] = ()
    """Those at fault, the worst first, if not only `Cause.member`."""


class Cause(ABC):
    kind: ClassVar[str]
    name: ClassVar[str] = ""
    label: str
    """The change, in the table of what-ifs."""
    caveat: ClassVar[str | None] = None
    spread: tuple[float, float] = (1, 1)
    """For `reach`, as factors."""
    counts_alone: ClassVar[bool] = False
    """Its gain includes time that earlier causes explain too."""
    is_final: ClassVar[bool] = False
    """Where it applies, the recording says nothing of later causes."""

    def __init__(self, facts: Evidence, phases: Phases) -> None:
        self.facts, self.job, self.phases = facts, facts.job, phases
        job = facts.job
        self.member: int | None = 0 if len(job.ranks) == 1 else None
        self.stage: int | None = None

    @abstractmethod
    def change(self, state: State) -> State:
        """The job with the fix that is advised."""

    def removed(self, state: State) -> State:
        """The job without this cause, where the fix leaves a part that could go too."""
        return self.change(state)

    @abstractmethod
    def describe(self) -> Draft: ...

    def savings(self, state: State) -> Floats:
        """What the changed job saves in each step."""
        return self.job.savings(state)

    def reach(self, gain: float) -> tuple[float, float]:
        """What the real fix could gain at least and at most, apart from noise."""
        return gain * self.spread[0], gain * self.spread[1]

    def drift(self, gain: float) -> float:
        """The cost may drift against the rest of the step for longer than was recorded.

        So may one rank's cores against another's, in all of its work.
        """
        return MOST_DRIFT * (1 - gain) * (1 if self.may_be_the_cores else gain)

    @property
    def may_be_the_cores(self) -> bool:
        """Whether a difference in speed between the ranks' cores would look the same."""
        return False

    def period(self) -> int:
        """After how many steps its cost comes round again."""
        return 1

    @property
    def least(self) -> float:
        """The gain from which it is reported."""
        return LEAST_GAIN

    def applies(self, fixed: State, won: float) -> bool:
        """`fixed` is the job without the earlier causes, which gains `won`."""
        return True

    def locate(self, gain: float) -> None:  # noqa: B027
        """In a job of several ranks, set `member` or `stage` if one explains the gain."""

    def _locate_among(self, tasks: Mask, gain: float) -> None:
        """Blame the member with the most time in these tasks, if it alone explains the gain."""
        job = self.job
        worst = int(job.by_step(job.recorded.durations, tasks).sum(axis=1).argmax())
        if job.gain(job.scaled(job.recorded, tasks & (job.member == worst), 0)) >= EXPLAINS * gain:
            self.member = worst

    def includes(self, other: "Cause") -> bool:
        """Whether another finding is only a part of this one."""
        return False

    @property
    def on_rank(self) -> str:
        if self.member is None or self.job.world_size == 1:
            return ""
        return f" on rank {self.job.ranks[self.member]}"
