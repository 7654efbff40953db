"""The small tables of many ranks, kept as slices of a few big ones.

A frame takes some kilobytes however few its rows, and a rank has about twenty of them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import polars as pl

from stallmap.ingest.parsing import Parsed
from stallmap.model.trace import Reduced


@dataclass(frozen=True, slots=True, eq=False)
class _Slices(Mapping[str, pl.DataFrame]):
    stacks: dict[str, tuple[pl.DataFrame, list[int]]]
    """For each name, the frames one under the other, and the rows at which they begin and end."""
    place: int

    def __getitem__(self, name: str) -> pl.DataFrame:
        stack, edges = self.stacks[name]
        return stack.slice(edges[self.place], edges[self.place + 1] - edges[self.place])

    def __iter__(self) -> Iterator[str]:
        return iter(self.stacks)

    def __len__(self) -> int:
        return len(self.stacks)


def packed(files: Sequence[Parsed | None]) -> list[Parsed | None]:
    """The same files, with the tables and reductions of their traces in less memory."""
    traces = [reading for file in files if file for reading in file.readings if reading.ranks]
    reductions = [
        (part.reduced, name)
        for reading in traces
        for part in reading.ranks
        for name in part.reduced
    ]
    slices = _sliced([reduced[name] for reduced, name in reductions])
    for (reduced, name), tables in zip(reductions, slices, strict=True):
        reduced[name] = tables
    own = iter(_sliced([reading.tables for reading in traces]))
    return [
        file and Parsed([replace(r, tables=next(own)) if r.ranks else r for r in file.readings])
        for file in files
    ]


def _sliced(sets: Sequence[Reduced]) -> list[Reduced]:
    """Sets of tables with the same names and columns share their stacks."""
    alike: dict[object, list[int]] = {}
    for index, tables in enumerate(sets):
        shape = tuple((name, *frame.columns, *frame.dtypes) for name, frame in tables.items())
        alike.setdefault(shape, []).append(index)
    found = list(sets)
    for members in (members for members in alike.values() if len(members) > 1):
        stacks = {}
        for name in sets[members[0]]:
            frames = [sets[index][name] for index in members]
            stacks[name] = pl.concat(frames, rechunk=True), [0, *accumulate(map(len, frames))]
        for place, index in enumerate(members):
            found[index] = _Slices(stacks, place)
    return found
