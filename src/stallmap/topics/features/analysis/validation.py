"""What is doubtful about a set of labelled profiles. Nothing here refuses one."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from stallmap.model.units import counted, listed
from stallmap.topics.features.analysis.table import FeatureTable
from stallmap.topics.features.names import OP_MEASURES, split_column


def validate(table: FeatureTable, *, labelled: bool = True) -> list[str]:
    """Warnings about a table that has not been filled."""
    of_labels = [*_sizes(table), *_twins(table)] if labelled else []
    return [*of_labels, *_repeats(table), *_thin(table), *_empty_cells(table)]


def lonely(names: list[str], target: str = "label") -> str:
    if len(names) == 1:
        return f"only one profile has the {target} {names[0]}"
    return f"{listed(names)} have only one profile each"


def _sizes(table: FeatureTable) -> Iterator[str]:
    sizes = Counter(table.labels)
    if len(sizes) == 1:
        yield f"there is only one label, {table.labels[0]}; put profiles in LABEL/file folders"
    if single := [label for label, size in sizes.items() if size == 1]:
        yield (
            f"{lonely(single)}: it takes two to tell a label's "
            "traits from noise, or to both train and test on it"
        )
    if len(set(sizes.values())) > 1:
        counts = listed((f"{label} {size}" for label, size in sizes.most_common()), 8)
        yield f"labels have unequal numbers of profiles ({counts}); --first N evens them"


def _repeats(table: FeatureTable) -> Iterator[str]:
    if not any(column.startswith(("time_ms_", "avg_us_")) for column in table.columns):
        return  # counts and indicators repeat in separate runs too
    first: dict[bytes, int] = {}
    pairs = [
        f"{_path(table, row)} = {_path(table, earlier)}"
        for row, cells in enumerate(_fingerprints(table))
        if (earlier := first.setdefault(cells, row)) != row
    ]
    if pairs:
        yield f"profiles repeat others in every value, which inflates accuracy: {listed(pairs, 3)}"


def _twins(table: FeatureTable) -> Iterator[str]:
    counts = table.select(("gpu", "host"), keep="num_calls_")
    if not counts.columns:
        return
    prints = _fingerprints(counts)
    alike: dict[frozenset[bytes], list[str]] = {}
    for label, rows in table.rows_of().items():
        alike.setdefault(frozenset(prints[row] for row in rows), []).append(label)
    for labels in alike.values():
        if len(labels) > 1:
            yield (
                f"the labels {listed(labels)} run the same kernels the same number of times; "
                "they may be one workload"
            )


def _thin(table: FeatureTable) -> Iterator[str]:
    """Profiles without a whole kind of rows that others have, as when one is cut short."""
    for group, rows in (("gpu", "kernels"), ("api", "API calls"), ("system", "system signals")):
        has = ~np.isnan(table.select(group).values).all(axis=1)
        if has.any() and not has.all():
            lacking = [_path(table, row) for row in np.flatnonzero(~has)]
            yield f"no {rows} in {counted(len(lacking), 'profile')}: {listed(lacking, 3)}"


def _empty_cells(table: FeatureTable) -> Iterator[str]:
    """Cells that are empty in some rows, although the profile has their kernel or call."""
    columns = [name for name in table.columns if split_column(name)[0] in OP_MEASURES]
    place = {name: position for position, name in enumerate(table.names())}
    present = table.presence(list(place))[:, [place[split_column(name)[1]] for name in columns]]
    missing = np.isnan(table.with_columns(columns).values)
    empty = present & missing & ~missing.all(axis=0)
    if files := [_path(table, row) for row in np.flatnonzero(empty.any(axis=1))]:
        yield f"{counted(int(empty.sum()), 'empty cell')} in {listed(files, 3)}"


def _fingerprints(table: FeatureTable) -> list[bytes]:
    return [cells.tobytes() for cells in np.nan_to_num(table.values, nan=-1.0)]


def _path(table: FeatureTable, row: int | np.intp) -> str:
    return f"{table.labels[row]}/{table.files[row]}"
