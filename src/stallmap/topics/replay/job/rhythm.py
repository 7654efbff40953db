"""How often a cost comes, where only some steps have it."""

from dataclasses import dataclass

import numpy as np

from stallmap.model import units
from stallmap.model.statistics import Floats


@dataclass(frozen=True)
class Rhythm:
    lost: Floats
    """In each step, on the rank that loses most."""
    numbers: list[int]

    @property
    def long(self) -> list[int]:
        return [self.numbers[i] for i in np.flatnonzero(self.lost >= self.lost.max() / 4)]

    @property
    def period(self) -> int:
        """1 where there is none."""
        gaps = set(np.diff(self.long).tolist())
        return gaps.pop() if len(gaps) == 1 and len(self.long) > 2 else 1

    def over_a_run(self, savings: Floats) -> Floats:
        """A recording can hold one more or one fewer than its share of a regular cost."""
        more = len(self.numbers) / self.period / len(self.long) if self.period > 1 else 1
        return savings * (more / (1 + float(savings.mean()) * (more - 1)))

    def __str__(self) -> str:
        long, steps = self.long, len(self.numbers)
        each = units.duration(float(np.median(self.lost[self.lost >= self.lost.max() / 4])))
        if len(long) == steps:
            return f"Every step pauses, for about {each}."
        if len(long) == 1:
            return (
                f"Step {long[0]} pauses for {each}. It is the only one of {steps:,}, so over a "
                "whole run the gain depends on how often it recurs."
            )
        regular = f", every {self.period} steps" * (self.period > 1)
        return (
            f"{len(long):,} of {steps:,} steps pause ({units.listed(long)}{regular}), each for "
            f"about {each}."
        )
