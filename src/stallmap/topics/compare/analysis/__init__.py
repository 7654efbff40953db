"""What changed between two inputs of a kind, beyond their noise."""

from stallmap.topics.compare.analysis.kinds import measure_both
from stallmap.topics.compare.analysis.outcome import Outcome

__all__ = ["Outcome", "measure_both"]
