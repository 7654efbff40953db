"""The settings that decide how inputs are read."""

import re
from dataclasses import dataclass, field, replace

from stallmap.model.errors import UsageError
from stallmap.model.units import NS_PER


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Refusal points for hostile or broken input, far above what profilers write."""

    max_bytes: int = 256 * 2**30
    """Decompressed size of one file, or of one archive's members together."""
    max_ratio: int = 200
    """Decompressed over stored size, past the first 256 MiB. Real traces reach about 30."""
    max_line_bytes: int = 64 * 2**20
    """One line of text, or one JSON event."""
    max_members: int = 200_000
    max_nesting: int = 4
    """Layers of archive and compression around one file."""
    max_cache_bytes: int = 4 * 2**30
    """The size that the cache is trimmed to after a run."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Everything that can change what a reader returns for a file."""

    unit: str | None = None
    """The time unit of files that do not state one: ns, us, ms or s."""
    step_name: str | None = None
    """A regular expression for the host ranges that mark training steps."""
    comm_pattern: str | None = None
    """A regular expression for further kernels to count as communication."""
    log_pattern: str | None = None
    """A regular expression for the lines of a log that report a step."""
    peaks: str | None = None
    """The GPU's peak rates, such as `bf16=989,memory=3350`, in TFLOP/s and GB/s."""
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        if self.unit is not None and self.unit not in NS_PER:
            raise UsageError(f"--unit is {self.unit!r}; choose from {', '.join(NS_PER)}")
        for option, pattern in (
            ("--step-name", self.step_name),
            ("--comm-pattern", self.comm_pattern),
            ("--log-pattern", self.log_pattern),
        ):
            try:
                re.compile(pattern or "")
            except re.error as error:
                raise UsageError(
                    f"{option} {pattern!r} is not a regular expression: {error}"
                ) from error

    def for_cache(self) -> "ReadOptions":
        """The options as part of a cache key, in which the cache's own size has no place."""
        return replace(self, limits=replace(self.limits, max_cache_bytes=0))
