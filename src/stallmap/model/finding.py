"""A cause of slowness, with its evidence and what fixing it would gain."""

from dataclasses import dataclass
from html import escape
from typing import Literal

from stallmap.model import units

Basis = Literal["measured", "simulated", "bound"]


@dataclass(frozen=True)
class Location:
    """A place in the user's own code."""

    file: str
    line: int | None
    function: str | None


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause. `gain` is the share of the mean step that the fix saves; gains may overlap."""

    kind: str
    cause: str = ""
    """What exactly, within its kind. By default the same as the kind."""
    severity: Literal["fatal", "slow"] = "slow"
    title: str
    run: str | None
    basis: Basis
    evidence: tuple[str, ...]
    advice: str
    gain: float | None = None
    gain_low: float | None = None
    gain_high: float | None = None
    """The range that the real fix should land in. For a bound, from 0 to `gain` by default."""
    caveat: str | None = None
    """What the gain assumes. It is never cut."""
    location: Location | None = None
    rank: int | None = None
    ranks: tuple[int, ...] = ()
    """Every rank at fault. By default `rank`."""
    device: int | None = None
    stage: int | None = None
    section: str | None = None
    """The key of the report section that holds the evidence."""
    window_ns: tuple[int, int] | None = None
    """Where the timeline shows it: start and end, on the clock of `window_rank`."""
    window_rank: int | None = None

    def __post_init__(self) -> None:
        defaults: dict[str, object] = {"cause": self.cause or self.kind}
        if self.rank is not None and not self.ranks:
            defaults["ranks"] = (self.rank,)
        if self.basis == "bound" and self.gain is not None and self.gain_high is None:
            defaults |= {"gain_low": 0.0, "gain_high": self.gain}
        for name, value in defaults.items():
            object.__setattr__(self, name, value)

    def describe_gain(self) -> str:
        if self.gain is None:
            return "fatal" if self.severity == "fatal" else "no gain predicted"
        amount = units.share(self.gain)
        return f"up to {amount}" if self.basis == "bound" else f"{amount} ({self.basis})"

    def describe_range(self) -> str | None:
        """None for a bound, and where the range says no more than the gain."""
        if self.basis == "bound" or self.gain_low is None or self.gain_high is None:
            return None
        low, high = f"{self.gain_low:.0%}", f"{self.gain_high:.0%}"
        return None if low == high else f"{low} to {high}"

    def _repr_html_(self) -> str:
        lines = filter(None, (*self.evidence, self.caveat))
        evidence = "".join(f"<li>{escape(line)}</li>" for line in lines)
        return (
            f"<div><b>{escape(self.title)}</b> [{self.kind}; {self.describe_gain()}]"
            f"<ul>{evidence}</ul><p><b>Fix:</b> {escape(self.advice)}</p></div>"
        )
