"""From a profile's `ops`, `counters` and `features` to a feature table."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from stallmap.model.errors import UsageError
from stallmap.model.profile import Profile
from stallmap.model.units import counted, listed
from stallmap.topics.features.analysis.labels import folder_of, label_folders
from stallmap.topics.features.analysis.table import FeatureTable
from stallmap.topics.features.names import OP_MEASURES, STATISTICS, Group, guess_group, signal_name

_GROUPS: dict[str, Group] = {"device": "gpu", "api": "api", "host": "host"}
# Python frames are named by line or by address, which differ between runs of one workload.
_FRAME = r"\.py\(\d+\)|^<(?:built-in|string>|frozen)| at 0x"


@dataclass(frozen=True)
class Built:
    table: FeatureTable
    warnings: tuple[str, ...]
    superseded: tuple[str, ...]
    """Saved tables that were left out, because all their rows were read from profiles."""


def build_table(profile: Profile, gpu: int | None = None) -> Built:
    """A row for each profile, labelled by its folder, then the rows of saved tables.

    Signals are those of `gpu`, which is 0 unless given.
    """
    members = _members(profile)
    warnings = list(_left_out(profile, members))
    table = _measured(profile, members, gpu)
    roots = map(os.path.dirname, members["folder"])
    beside = set(zip(roots, table.labels, table.files, strict=True))
    superseded = []
    for (source,), cells in profile.stored("features").partition_by("source", as_dict=True).items():
        saved, root = _saved(cells), folder_of(source)
        listed_rows = [(root, *row) for row in zip(saved.labels, saved.files, strict=True)]
        gone = [row for row, key in enumerate(listed_rows) if key not in beside]
        if len(gone) < len(listed_rows) and set(listed_rows) != {k for k in beside if k[0] == root}:
            warnings.append(f"{source} is out of date; it gives only the rows that have no profile")
        if not gone:
            superseded.append(source)
            continue
        table, repeats = _stack_new_rows(table, saved.take(gone))
        if repeats:
            warnings.append(f"{source}: {counted(repeats, 'row')} had been read already")
    return Built(table, tuple(warnings), tuple(superseded))


def _usable_ops(profile: Profile) -> pl.DataFrame:
    ranges = pl.col("category").eq_missing("annotation")
    frames = (pl.col("kind") == "host") & pl.col("name").str.contains(_FRAME)
    return profile.ops.filter(~ranges, ~frames, pl.col("name").is_not_null())


def _members(profile: Profile) -> pl.DataFrame:
    """`row`, `run`, `rank`, `source`, `folder` and `file` of each profile, in the files' order."""
    order = {source.path: place for place, source in enumerate(profile.sources)}
    members = (
        profile.memo(_usable_ops)
        .unique(["run", "rank"], keep="first", maintain_order=True)
        .select("run", "rank", "source")
    )
    places = [order.get(source, len(order)) for source in members["source"]]
    members = members[np.argsort(places, kind="stable")] if places else members
    folders = label_folders(members.select("run", "source").rows())
    sizes, files = Counter(members["source"]), []
    seen: Counter[str] = Counter()
    for source, folder in zip(members["source"], folders, strict=True):
        seen[source] += 1
        file = os.path.abspath(source).removeprefix(folder).lstrip(os.sep)
        files.append(f"{file}#{seen[source]}" if sizes[source] > 1 else file)
    return members.with_columns(
        folder=pl.Series(folders, dtype=pl.String), file=pl.Series(files, dtype=pl.String)
    ).with_row_index("row")


def _left_out(profile: Profile, members: pl.DataFrame) -> Iterator[str]:
    used = {*members["run"], *profile.stored("features")["run"].unique()}
    if unused := [run for run in profile.runs if run not in used]:
        yield f"no row for {listed(unused)}: there are no kernels or calls to measure"
    if jobs := list(dict.fromkeys(members.filter(pl.col("run").is_duplicated())["run"])):
        yield (
            f"each rank of {listed(jobs)} is a row. Ranks of one job resemble each other more "
            "than separate runs do, so a measured accuracy is too high"
        )


def _measured(profile: Profile, members: pl.DataFrame, gpu: int | None) -> FeatureTable:
    ops = _totals(profile, members)
    names = ops.unique("name", keep="first").sort("name")
    rows, places = ops["row"].to_numpy(), _places(ops["name"], names["name"])
    signals = _signals(profile, members, gpu)
    signal_columns = signals["column"].unique().sort()
    values = np.full((members.height, len(OP_MEASURES) * len(names) + len(signal_columns)), np.nan)
    groups: dict[str, Group] = {}
    for prefix, (measure, divisor) in sorted(OP_MEASURES.items()):
        values[rows, len(groups) + places] = ops[measure].cast(pl.Float64).to_numpy() / divisor
        groups |= {prefix + n: _GROUPS[kind] for n, kind in names.select("name", "kind").rows()}
    places = len(groups) + _places(signals["column"], signal_columns)
    values[signals["row"].to_numpy(), places] = signals["value"].to_numpy()
    groups |= dict.fromkeys(signal_columns, "system")
    labels = tuple(map(os.path.basename, members["folder"]))
    return FeatureTable(tuple(members["file"]), labels, labels, tuple(groups), values, groups)


def _places(cells: pl.Series, names: pl.Series) -> np.ndarray:
    return cells.cast(pl.Enum(names)).to_physical().cast(pl.Int64).to_numpy()


def _with_rows(frame: pl.DataFrame, members: pl.DataFrame) -> pl.DataFrame:
    rows = members.select("row", "run", "rank")
    return frame.join(rows, on=["run", "rank"], nulls_equal=True, maintain_order="left")


def _totals(profile: Profile, members: pl.DataFrame) -> pl.DataFrame:
    """One row for each profile and name, over all its devices."""
    ops = _with_rows(profile.memo(_usable_ops), members)
    # A column has no kind, so a host range that is named after its kernel gives way to it.
    order = pl.col("kind").replace_strict(list(_GROUPS), list(range(len(_GROUPS))))
    ops = ops.filter(order == order.min().over("row", "name"))
    devices = pl.col("device").n_unique().over("row", "kind")
    total, calls = pl.col("total_ns"), pl.col("calls")
    share = pl.when(devices > 1).then(100 * total / total.sum().over("row", "kind"))
    ops = ops.with_columns(percent=share.otherwise("percent"))
    sums = (
        pl.when(pl.col(name).count() > 0).then(pl.col(name).sum())
        for name in ("percent", "total_ns", "calls")
    )
    return ops.group_by("row", "name", maintain_order=True).agg(
        *sums,
        pl.col("kind").first(),
        pl.col("min_ns").min(),
        pl.col("max_ns").max(),
        avg_ns=pl.when(pl.len() == 1)
        .then(pl.col("avg_ns").first())
        .otherwise(total.sum() / calls.sum()),
    )


def _signals(profile: Profile, members: pl.DataFrame, gpu: int | None) -> pl.DataFrame:
    """`row`, `column` and `value`: a file's own summary of a gauge, or that of its readings."""
    summarised, sampled = pl.col("statistic").is_in(STATISTICS), pl.col("statistic").is_null()
    gauges = profile.counters.filter(pl.col("device").is_not_null(), summarised | sampled)
    chosen = _with_rows(gauges.filter(pl.col("device") == (gpu or 0)), members)
    if gpu is not None and chosen.is_empty():
        devices = listed(gauges["device"].unique().sort()) or "none"
        raise UsageError(f"no profile has signals for GPU {gpu}; those with signals: {devices}")
    keys, value = ["row", "name", "unit"], pl.col("value")
    own = (
        chosen.filter(sampled)
        .group_by(keys)
        .agg(avg=value.mean(), min=value.min(), max=value.max())
    )
    own = own.unpivot(index=keys, variable_name="statistic")
    cells = pl.concat([chosen.filter(summarised).select(own.columns), own])
    columns = [
        f"{statistic}_{signal_name(name, unit)}"
        for statistic, name, unit in cells.select("statistic", "name", "unit").rows()
    ]
    return cells.select("row", "value", column=pl.Series(columns, dtype=pl.String))


def _saved(cells: pl.DataFrame) -> FeatureTable:
    rows = cells.unique("row").sort("row")
    columns = cells["name"].unique(maintain_order=True)
    values = np.full((rows.height, len(columns)), np.nan)
    places = np.searchsorted(rows["row"].to_numpy(), cells["row"].to_numpy())
    values[places, _places(cells["name"], columns)] = cells["value"].to_numpy()
    files, labels, families = (tuple(rows[name]) for name in ("file", "label", "family"))
    groups = {name: guess_group(name) for name in columns}
    # Its fill values came from all its rows, and would leak test rows into training.
    return FeatureTable(files, labels, families, tuple(columns), values, groups).unfilled()


def _stack_new_rows(table: FeatureTable, saved: FeatureTable) -> tuple[FeatureTable, int]:
    """Without the saved rows that the table has: the same label and file, and the same values."""
    stacked = table.stack(saved)
    earlier = {key: row for row, key in enumerate(zip(table.labels, table.files, strict=True))}
    rows = list(range(len(table.files)))
    for row, key in enumerate(zip(saved.labels, saved.files, strict=True), len(table.files)):
        if key in earlier:
            old, new = stacked.values[earlier[key]], stacked.values[row]
            shared = ~np.isnan(old + new)
            if np.allclose(old[shared], new[shared], rtol=1e-6):
                np.copyto(old, new, where=np.isnan(old))
                continue
        rows.append(row)
    return stacked.take(rows), len(stacked.files) - len(rows)
