"""One test's results, whichever layout they were written in."""

from dataclasses import dataclass, field
from typing import NamedTuple

PLACEMENTS = ("out-of-place", "in-place")


class Result(NamedTuple):
    """One placement of one message size."""

    line: int | None
    label: str
    bytes: int
    elements: int
    dtype: str
    redop: str | None
    root: int | None
    time_us: float | None
    """None where the test was asked for the host's time, which is not the collective's."""
    algbw: float
    busbw: float
    checked: bool

    def is_coherent(self) -> bool:
        """Whether size, time and bandwidth roughly agree. They do not if cells have slipped."""
        if not self.time_us:
            return self.time_us is not None
        expected = self.bytes / self.time_us / 1000
        return expected / 3 - 0.01 <= self.algbw <= 3 * expected + 0.01 and self.time_us < 1e12

    def duration_ns(self) -> int | None:
        if self.time_us is not None:
            return round(self.time_us * 1000)
        # Two decimals give the time to 1% from half a gigabyte a second.
        return round(self.bytes / self.algbw) if self.algbw >= 0.5 else None


class Device(NamedTuple):
    group: int
    host: str
    bus: str
    model: str


@dataclass
class Sweep:
    results: list[Result] = field(default_factory=list)
    devices: dict[int, Device] = field(default_factory=dict)
    name: str | None = None
    """The program, as it names itself."""
    command: str | None = None
    """A program that the text before the test mentions."""
    columns: tuple[str, ...] = ()
    backend: str | None = None
    average_busbw: float | None = None
    wrong: int | None = None
    skipped: int = 0
    more_above: float | None = None
    """By the stated range of sizes, a row follows each one whose size is at most this."""
