"""Which columns of a feature table to keep."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from stallmap.model.errors import UsageError
from stallmap.model.units import listed
from stallmap.topics.features.names import INDICATOR, Group

GROUPS = (*get_args(Group), "indicators")


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A column stays if it passes every test that is given. Text is matched with its case."""

    groups: Sequence[str] = ()
    """Any of gpu, api, host, system and indicators. A group includes its own indicators."""
    without: Sequence[str] = ()
    """Groups to leave out."""
    keep: Sequence[str] = ()
    """Substrings. With `keep_suffix`, a column needs to match any one of the two lists."""
    keep_suffix: Sequence[str] = ()
    drop: Sequence[str] = ()
    drop_suffix: Sequence[str] = ()
    columns: Collection[str] | None = None
    """Another table's columns."""

    def __post_init__(self) -> None:
        # A bare string would otherwise be matched letter by letter.
        for field in ("groups", "without", "keep", "keep_suffix", "drop", "drop_suffix"):
            given = getattr(self, field)
            object.__setattr__(self, field, (given,) if isinstance(given, str) else tuple(given))
        if self.columns is not None:
            object.__setattr__(self, "columns", frozenset(self.columns))
        if unknown := [name for name in (*self.groups, *self.without) if name not in GROUPS]:
            raise UsageError(f"no group is named {unknown[0]!r}; there are {listed(GROUPS)}")

    def among(self, columns: Iterable[str], groups: Mapping[str, Group]) -> list[str]:
        return [name for name in columns if self._in_group(name, groups) and self._matches(name)]

    def _in_group(self, column: str, groups: Mapping[str, Group]) -> bool:
        own = {groups[column], "indicators"} if column.startswith(INDICATOR) else {groups[column]}
        return own.isdisjoint(self.without) and not (self.groups and own.isdisjoint(self.groups))

    def _matches(self, column: str) -> bool:
        if self.columns is not None and column not in self.columns:
            return False
        if _has(column, self.drop, self.drop_suffix):
            return False
        return not (self.keep or self.keep_suffix) or _has(column, self.keep, self.keep_suffix)


def _has(column: str, substrings: Sequence[str], suffixes: Sequence[str]) -> bool:
    return any(text in column for text in substrings) or column.endswith(tuple(suffixes))
