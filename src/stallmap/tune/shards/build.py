"""Write a split as shards: in parallel, resumably, and the same to the byte wherever it runs."""

import math
import os
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass

from stallmap.execute import open_executor
from stallmap.execute.executor import Executor
from stallmap.io.locations import absolute, join
from stallmap.io.scratch import sweep
from stallmap.model.errors import StallmapError, UsageError
from stallmap.tune.errors import naming_samples
from stallmap.tune.loading.pool import Pool, PoolExecutor
from stallmap.tune.probe import probe
from stallmap.tune.shards import folders, manifest, record
from stallmap.tune.shards.file import COMPRESSIONS, Compression, ShardInfo
from stallmap.tune.shards.manifest import Manifest, Plan
from stallmap.tune.shards.store import Shards
from stallmap.tune.shards.writing import write_shards
from stallmap.tune.steps import Recipe

Progress = Callable[[float], None]
_SHARD_BYTES = 128 * 2**20
FEWEST_SHARDS = 16


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How to store a split. None is as the folder has it, or else follows from the pipeline."""

    split: int | None = None
    compression: Compression | None = None
    shards: int | None = None
    workers: int | None = None
    assist: bool = False
    bytes_per_item: float | None = None
    """Better than the probe's estimate, which sees few items and knows nothing of compression."""

    def __post_init__(self) -> None:
        if self.compression not in (None, *COMPRESSIONS):
            raise UsageError(f"compression is {', '.join(COMPRESSIONS)}, not {self.compression!r}")
        if self.shards is not None and self.shards < 1:
            raise UsageError("the number of shards must be at least 1")

    def admits(self, plan: Plan) -> bool:
        return (
            self.split in (None, plan.split)
            and self.compression in (None, plan.compression)
            and (self.shards is None or min(self.shards, plan.items) == plan.shards)
        )


@dataclass(frozen=True, kw_only=True)
class Crew:
    """Who does the work, and how it is followed."""

    jobs: int | None = None
    ray: str | None = None
    skip_errors: bool = False
    progress: Progress = lambda share: None


def current_manifest(recipe: Recipe, folder: str | os.PathLike[str]) -> Manifest | None:
    """The folder's build, finished or not, if the recipe has not changed since it began."""
    found = manifest.read(absolute(folder))
    return found if found and not found.plan.staleness(recipe) else None


def build(recipe: Recipe, folder: str | os.PathLike[str], layout: Layout, crew: Crew) -> Shards:
    """Shards that are already there are checked and kept, so this also resumes and repairs."""
    folder = absolute(folder)
    with folders.locked(folder):
        before = manifest.read(folder)
        plan, item_bytes = _plan(recipe, layout, before)
        same = before is not None and before.plan == plan
        tuned = before if before and same and layout.workers is None else layout
        workers, assist = tuned.workers, tuned.assist
        remedy = "choose another folder, an earlier split or compression"
        folders.check_space(folder, plan.items * item_bytes, remedy)
        if not same:
            manifest.write(folder, plan, workers, assist, None)
        names = tuple(plan.shard_names())
        folders.keep_only(folder, names)
        with naming_samples(recipe.source):
            infos = _write(recipe, [join(folder, name) for name in names], plan, crew)
        if plan.split and not any(info.records for info in infos):
            raise UsageError("the stored steps dropped or skipped every sample")
        # A worker that was killed, and whose task was retried, leaves its temporary file.
        folders.keep_only(folder, names)
        manifest.write(folder, plan, workers, assist, infos)
    return Shards(folder, plan.split, plan.compression, names, tuple(infos), workers, assist)


def _plan(recipe: Recipe, layout: Layout, before: Manifest | None) -> tuple[Plan, float]:
    """The plan, and about how many bytes an item takes. No timing enters into either."""
    if before and not layout.admits(before.plan):
        before = None
    if before and before.shards is not None and not before.plan.staleness(recipe):
        return before.plan, sum(info.bytes for info in before.shards) / before.plan.items
    wanted, compression = layout.split, layout.compression or "none"
    if before and before.plan.ends_alike(recipe):
        wanted, compression = before.plan.split, before.plan.compression
    split, plain_bytes, packed_bytes = _probed(recipe, wanted, compression)
    item_bytes = layout.bytes_per_item or packed_bytes
    if before and not before.plan.staleness(recipe):
        return before.plan, item_bytes
    by_size = max(FEWEST_SHARDS, math.ceil(len(recipe.source) * plain_bytes / _SHARD_BYTES))
    count = min(len(recipe.source), layout.shards or by_size) if split else 0
    return Plan.of(recipe, split, compression, count), item_bytes


def _probed(
    recipe: Recipe, split: int | None, compression: Compression
) -> tuple[int, float, float]:
    """The split, by default the deepest that can be stored, and its bytes an item."""
    if split is None and not recipe.deepest_split:
        raise UsageError(f"there is nothing to store: {recipe.why_nothing_stored}")
    if split == 0:
        return 0, 0, 0
    with Pool() as pool:
        outputs = probe(recipe, split or recipe.deepest_split, pool, compression)
    if split is None:
        storable = (at for at, output in enumerate(outputs) if at and not output.unstorable)
        split = max(storable, default=len(outputs) - 1)
    if what := outputs[split].unstorable:
        raise UsageError(f"step {recipe.steps[split - 1].name!r} {record.cannot_store(what)}")
    return split, outputs[split].plain_bytes, outputs[split].packed_bytes


def _write(recipe: Recipe, paths: list[str], plan: Plan, crew: Crew) -> list[ShardInfo]:
    stored = Recipe(recipe.source, recipe.steps[: plan.split])

    def run(executor: Executor) -> list[ShardInfo]:
        infos = []
        for info in write_shards(stored, paths, plan.compression, executor, crew.skip_errors):
            infos.append(info)
            crew.progress(len(infos) / len(paths))
        for folder in set(map(os.path.dirname, paths)):
            sweep(folder)  # what killed workers had begun
        return infos

    with open_executor(crew.jobs, crew.ray) as executor:
        try:
            return run(executor)
        except StallmapError as error:
            if not isinstance(error.__cause__, BrokenExecutor):
                raise
    # A local worker died. Go on under workers that can name the step and sample if it recurs.
    with Pool(timeout_s=None) as pool:
        return run(PoolExecutor(pool, executor.workers, recipe.steps))
