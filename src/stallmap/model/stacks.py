"""The small tables of many ranks, kept as slices of a few big ones.

A frame takes some kilobytes however few its rows, and a rank has about twenty of them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import polars as pl

Tables = Mapping[str, pl.DataFrame]


class Stacks:
    """For each name, the frames of several sets of tables, one under the other."""

    def __init__(self, sets: Sequence[Tables]) -> None:
        self.frames: dict[str, pl.DataFrame] = {}
        self.edges: dict[str, np.ndarray] = {}
        """The row at which each set's frame begins, and then the number of rows."""
        for name in sets[0]:
            runs = list(runs_of(sets, name))
            frames = [frame for frame, _ in runs]
            self.frames[name] = pl.concat(frames, how="vertical_relaxed", rechunk=True)
            self.edges[name] = np.cumsum([0, *(rows for _, own in runs for rows in own)])

    def __getitem__(self, place: int) -> Tables:
        return _Slices(self, place)


@dataclass(frozen=True, slots=True, eq=False)
class _Slices(Tables):
    stacks: Stacks
    place: int

    def __getitem__(self, name: str) -> pl.DataFrame:
        first, after = self.stacks.edges[name][self.place : self.place + 2].tolist()
        return self.stacks.frames[name].slice(first, after - first)

    def __contains__(self, name: object) -> bool:
        return name in self.stacks.frames

    def __iter__(self) -> Iterator[str]:
        return iter(self.stacks.frames)

    def __len__(self) -> int:
        return len(self.stacks.frames)


def runs_of(sets: Sequence[Tables], name: str) -> Iterator[tuple[pl.DataFrame, list[int]]]:
    """One table of each set, in order: a frame, and the rows of each set that it holds.

    Neighbours in one stack come as one frame.
    """

    def run(place: int) -> object:
        own = sets[place]
        return (id(own.stacks), own.place - place) if isinstance(own, _Slices) else place

    for _, places in groupby(range(len(sets)), run):
        first, *rest = (sets[place] for place in places)
        if isinstance(first, _Slices):
            edges = first.stacks.edges[name][first.place : first.place + len(rest) + 2]
            frame = first.stacks.frames[name].slice(int(edges[0]), int(edges[-1] - edges[0]))
            yield frame, np.diff(edges).tolist()
        else:
            yield first[name], [first[name].height]
