"""The tables of files that were read together, in less memory."""

from collections.abc import Sequence
from dataclasses import replace

from stallmap.ingest.parsing import Parsed
from stallmap.model.stacks import Stacks, Tables


def packed(files: Sequence[Parsed | None]) -> list[Parsed | None]:
    """The same files, whose traces now share their frames."""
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


def _sliced(sets: Sequence[Tables]) -> list[Tables]:
    """Sets of tables with the same names and columns share their stacks."""
    alike: dict[object, list[int]] = {}
    for index, tables in enumerate(sets):
        shape = tuple((name, *frame.columns, *frame.dtypes) for name, frame in tables.items())
        alike.setdefault(shape, []).append(index)
    found = list(sets)
    for members in (members for members in alike.values() if len(members) > 1):
        stacks = Stacks([sets[index] for index in members])
        for place, index in enumerate(members):
            found[index] = stacks[place]
    return found
