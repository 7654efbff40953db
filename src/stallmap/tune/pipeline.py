"""Describe a preprocessing pipeline, then tune it, store it and load from it.

Training scripts import this, so the table libraries are loaded only by `tune_pipeline`.
"""

import copy
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

from stallmap.model.errors import UsageError
from stallmap.report.progress import progress_bar
from stallmap.tune.chain import Chain
from stallmap.tune.errors import StepError as StepError
from stallmap.tune.errors import naming_samples
from stallmap.tune.loading.dataset import Dataset
from stallmap.tune.loading.loader import Loader, Settings
from stallmap.tune.loading.pool import TIMEOUT_S
from stallmap.tune.loading.producer import Assignment
from stallmap.tune.script import find_in_file
from stallmap.tune.search.grid import Cache, Grid, default_workers
from stallmap.tune.shards.build import Crew, Layout, build
from stallmap.tune.shards.file import Compression
from stallmap.tune.shards.mirror import mirrored
from stallmap.tune.shards.store import Shards
from stallmap.tune.source import Files, Indexed, Source
from stallmap.tune.steps import Recipe, Step

if TYPE_CHECKING:
    from stallmap.tune.tuning import Tuning

PathLike = str | os.PathLike[str]


class Pipeline:
    """A source, which is any sequence, and the steps that turn each item into samples."""

    def __init__(self, source: Indexed) -> None:
        self._recipe = Recipe(Source.of(source), ())

    @classmethod
    def from_files(cls, folder: PathLike, *patterns: str) -> Self:
        """The files under a folder whose names match, in any case. Each item is a `Path`."""
        return cls(Files.find(folder, patterns or ["*"]))

    def step(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        *,
        deterministic: bool = False,
        depends_on: PathLike | Sequence[PathLike] = (),
        batched: bool = False,
    ) -> Self:
        """A new pipeline with one more step. Only `deterministic` steps are ever stored.

        The function gets a sample. It returns one, returns None to drop it, or yields several.
        With a parameter `rng`, it gets a seeded `numpy.random.Generator`. `depends_on` names files
        that it reads, such as a vocabulary, so that a change in them is noticed.

        A `batched` step gets a whole batch, which it may change, and returns one. Such steps come
        last, and are never stored.
        """
        files = tuple(map(os.path.abspath, _many(depends_on)))
        step = Step.of(function, name, deterministic, files, batched)
        if not batched and any(other.batched for other in self._recipe.steps):
            raise UsageError(
                f"step {step.name!r} follows a batched step, so it must be batched too"
            )
        taken = [other.name for other in self._recipe.steps]
        if step.name in taken and name:
            raise UsageError(f"two steps are named {name!r}")
        if step.name in taken:
            step = replace(step, name=f"{step.name}_{len(taken) + 1}")
        longer = copy.copy(self)
        longer._recipe = replace(self._recipe, steps=(*self._recipe.steps, step))
        return longer

    def samples(self, *, seed: int = 0, epoch: int = 0) -> Iterator[Any]:
        """The untuned pipeline: each sample before any batched step, in the source's order."""
        source, chain = self._recipe.source, Chain(self._recipe.steps, seed=seed)
        chain.epoch = epoch
        for position in range(len(source)):
            with naming_samples(source), chain.as_guest():
                made = chain.run(chain.fetch(source, position))
            yield from (value for _, value in made)

    def build(
        self,
        folder: PathLike,
        *,
        split: int | str | None = None,
        compression: Compression | None = None,
        shards: int | None = None,
        jobs: int | None = None,
        ray: str | None = None,
        skip_errors: bool = False,
    ) -> Shards:
        """Store the steps up to `split` in a folder or at a URL. It also resumes and repairs.

        What is left out is as the folder already has it, or else: every step that can be stored,
        without compression, in shards of at most about 128 MiB.
        """
        chosen = None if split is None else self._recipe.find_split(split)
        layout = Layout(split=chosen, compression=compression, shards=shards)
        with progress_bar("Building") as progress:
            crew = Crew(jobs=jobs, ray=ray, skip_errors=skip_errors, progress=progress)
            return build(self._recipe, folder, layout, crew)

    def loader(
        self,
        shards: PathLike | None = None,
        *,
        batch_size: int = 32,
        seed: int = 0,
        shuffle: bool | Literal["samples"] = True,
        drop_last: bool = False,
        output: Literal["numpy", "torch"] | None = None,
        collate: Callable[[list[Any]], Any] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        workers: int | None = None,
        assist: bool | None = None,
        prefetch: int = 2,
        in_memory: bool = False,
        skip_errors: bool = False,
        timeout: float | None = TIMEOUT_S,
        local_copy: PathLike | None = None,
    ) -> Loader:
        """Batches from built shards or, without any, from the source; see docs/tune.md."""
        stored = self._open(shards, local_copy)
        rank, world_size = _place_in_job(rank, world_size)
        if assist is None:
            assist = workers is None and stored is not None and stored.assist
        if workers is None:
            workers = default_workers(stored.workers if stored else None)
        settings = Settings(
            batch_size=batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            rank=rank,
            world_size=world_size,
            workers=workers,
            assist=assist,
            prefetch=prefetch,
            in_memory=in_memory,
            output=output,
            collate=collate,
            timeout=timeout,
        )
        return Loader(
            self._recipe, Assignment.of(self._recipe, stored, seed, skip_errors), settings
        )

    def dataset(
        self, shards: PathLike | None = None, *, seed: int = 0, local_copy: PathLike | None = None
    ) -> Dataset:
        """A data set for torch's DataLoader. Call its `set_epoch` before each epoch."""
        if name := next((step.name for step in self._recipe.steps if step.batched), None):
            raise UsageError(
                f"a data set gives samples, and step {name!r} is batched; use the loader, or leave "
                "that step out and call it in the DataLoader's collate_fn"
            )
        job = Assignment.of(self._recipe, self._open(shards, local_copy), seed, skip_errors=False)
        return Dataset(self._recipe.source, job)

    def _open(self, shards: PathLike | None, local_copy: PathLike | None) -> Shards | None:
        return None if shards is None else mirrored(Shards.open(shards, self._recipe), local_copy)

    def __repr__(self) -> str:
        names = "".join(f" -> {step.name}" for step in self._recipe.steps)
        return f"<Pipeline: {len(self._recipe.source):,} items{names}>"


def tune_pipeline(
    pipeline: Pipeline | PathLike,
    *arguments: str,
    exhaustive: bool = False,
    batch_size: int = 32,
    samples: int | None = None,
    repeats: int = 3,
    split: int | str | Sequence[int | str] | None = None,
    workers: int | Sequence[int] | None = None,
    shards: int | Sequence[int] | None = None,
    compression: Compression | Sequence[Compression] | None = None,
    cache: Cache | Sequence[Cache] | None = None,
    weights: str | Sequence[float] = (0, 0, 1),
    max_storage: str | float | None = None,
    max_offline: str | float | None = None,
    epochs: int | None = None,
    build: PathLike | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    skip_errors: bool = False,
    scratch: PathLike | None = None,
) -> "Tuning":
    """Find the best way to run a pipeline, and with `build`, store it there.

    `pipeline` may be a Python file that defines one, followed by that file's arguments. The
    settings from `split` to `cache` each narrow the search to one value or a list of them.
    """
    from stallmap.topics.strategies.analysis import Goal
    from stallmap.tune.tuning import tune

    goal = Goal.of(weights, max_storage, max_offline, epochs)
    name = "pipeline"
    if not isinstance(pipeline, Pipeline):
        name = os.fspath(pipeline)
        pipeline = pipeline_in_file(name, arguments)
    grid = Grid(
        exhaustive=exhaustive,
        splits=[pipeline._recipe.find_split(wanted) for wanted in _many(split)],
        workers=_many(workers),
        shards=_many(shards),
        compressions=_many(compression),
        caches=_many(cache),
        repeats=repeats,
        samples=samples,
        batch_size=batch_size,
        skip_errors=skip_errors,
    )
    crew = Crew(jobs=jobs, ray=ray, skip_errors=skip_errors)
    return tune(pipeline._recipe, name, grid, goal, crew, build, scratch)


def pipeline_in_file(target: str, arguments: Sequence[str]) -> Pipeline:
    return find_in_file(target, arguments, Pipeline)


def _many(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple | range) else [given]


def _place_in_job(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """As given, or else as torch.distributed has it, if the script has set that up."""
    distributed = sys.modules.get("torch.distributed")
    if rank is not None and world_size is not None:
        return rank, world_size
    if world_size == 1:
        return 0, 1
    if rank is not None or world_size is not None:
        raise UsageError("give both rank and world_size, or neither")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1
