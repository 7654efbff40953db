"""Which rank each event belongs to. An export can hold one process of a job, or a whole host."""

from dataclasses import dataclass

import polars as pl

from stallmap.readers.nsys.database import Database
from stallmap.readers.nsys.events import pid_of, process_of

_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
_MOST_RANKS = 2**24


@dataclass(frozen=True)
class Placement:
    events: dict[int | None, pl.DataFrame]
    """By rank."""
    in_job: bool
    """Whether the ranks are the job's own numbers, which other files share."""
    world_size: int | None


def place(database: Database, events: pl.DataFrame) -> Placement:
    """A rank is the processes that mostly use one device. Those that use none join the first."""
    events = _with_distinct_devices(database, events)
    events = _with_waits_at_home(events)
    homes, owners = _homes(events)
    count = max(1, len(set(homes.values())))
    numbers, in_job, world_size = _numbers(database, homes, count)
    # Each process counts its own correlation ids.
    correlation = pl.col("correlation") + pl.col("process").rank("dense").cast(pl.Int64) * 2**33
    slot = pl.coalesce(
        pl.col("device").replace_strict(owners, default=None, return_dtype=pl.Int64),
        pl.col("process").replace_strict(homes, default=0, return_dtype=pl.Int64),
    )
    placed = events.with_columns(correlation=correlation, slot=slot).drop("process")
    parts = placed.partition_by("slot", as_dict=True, include_key=False)
    by_rank = {numbers[index]: rows for (index,), rows in sorted(parts.items())}
    return Placement(by_rank, in_job, world_size)


def _with_distinct_devices(database: Database, events: pl.DataFrame) -> pl.DataFrame:
    """Under CUDA_VISIBLE_DEVICES, several processes each call their own GPU device 0."""
    known = database.select("TARGET_INFO_CUDA_DEVICE", ["pid", "cudaId", "gpuId"]).drop_nulls()
    known = known.filter(pl.col("cudaId", "gpuId").is_between(0, 2**16).pipe(pl.all_horizontal))
    known = known.select("pid", device="cudaId", gpu="gpuId").cast({"device": pl.Int32})
    used = events.select("process", "device").drop_nulls().unique()
    used = used.with_columns(pid=pid_of(pl.col("process")))
    used = used.join(known.unique(["pid", "device"]), on=["pid", "device"]).drop("pid")
    if used["gpu"].n_unique() == used["device"].n_unique() == used.n_unique(["gpu", "device"]):
        return events
    mapped = events.join(used, on=["process", "device"], how="left", maintain_order="left")
    return mapped.with_columns(device=pl.coalesce("gpu", "device").cast(pl.Int32)).drop("gpu")


def _with_waits_at_home(events: pl.DataFrame) -> pl.DataFrame:
    """Records of synchronisation can name device 0, whichever device their process uses."""
    waits = pl.col("category") == "cuda_sync"
    used = pl.col("device").filter(~waits).drop_nulls()
    only = pl.when(used.min() == used.max()).then(used.min()).over("process")
    return events.with_columns(pl.coalesce(pl.when(waits).then(only), "device").alias("device"))


def _homes(events: pl.DataFrame) -> tuple[dict[int, int], dict[int, int]]:
    """The position among the file's ranks of each process that uses a device, and of each device.

    All of a device's work goes to one rank, so that its busy time is one union.
    """
    use = (
        events.filter(pl.col("device").is_not_null(), pl.col("category") != "cuda_sync")
        .group_by("process", "device")
        .agg(time=pl.col("duration_ns").sum(), has_kernels=(pl.col("category") == "kernel").any())
        .sort("has_kernels", "time", "device", "process", descending=[True, True, False, False])
    )
    main = dict(use.unique("process", keep="first").select("process", "device").iter_rows())
    positions = {device: index for index, device in enumerate(sorted(set(main.values())))}
    homes = {process: positions[device] for process, device in main.items()}
    heaviest = use.unique("device", keep="first").select("device", "process").iter_rows()
    return homes, {device: homes[process] for device, process in heaviest} | positions


def _numbers(
    database: Database, homes: dict[int, int], count: int
) -> tuple[list[int | None], bool, int | None]:
    launched, launches = _launch(database)
    size = launches and launches * count
    mpi = database.select("MPI_RANKS", ["globalTid", "rank"]).drop_nulls()
    mpi = mpi.filter(pl.col("rank").is_between(0, _MOST_RANKS))
    stated = mpi.select(process_of("globalTid"), "rank").sort("rank", descending=True).iter_rows()
    ranks = {homes[process]: rank for process, rank in stated if process in homes}
    if len(set(ranks.values())) == count:
        return [ranks[index] for index in range(count)], True, size
    if launched is not None and (launched + 1) * count <= _MOST_RANKS:
        # With several ranks in one file, the launcher started one torchrun on each host.
        return [launched * count + index for index in range(count)], True, size
    return [*range(count)] if count > 1 else [None], False, None


def _launch(database: Database) -> tuple[int | None, int | None]:
    """The launcher's number for the profiled command, and how many it started.

    These few whole numbers are all that is read of the environment.
    """
    wanted = " OR ".join(f"value GLOB '{name}=*'" for pair in _LAUNCHERS for name in pair)
    rows = database.select("META_DATA_CAPTURE", texts=["name", "value"], where=wanted)
    settings = rows.filter(pl.col("name").str.ends_with("ENVIRONMENT_VARIABLE"))["value"]
    pairs = settings.str.extract_groups(r'^(\w+)="?([0-9]{1,7})"?$').struct.unnest().drop_nulls()
    values = {name: int(value) for name, value in pairs.iter_rows()}
    for rank, size in _LAUNCHERS:
        # Separate runs of one task each would otherwise all claim rank 0.
        if rank in values and values.get(size) != 1:
            return values[rank], values.get(size)
    return None, None
