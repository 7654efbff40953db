"""Mapping, gathering, sparing seeds and skipping copies never show in a batch."""

import copy
import itertools
import os
import random
import sys
from functools import partial

import numpy as np
import pytest

from stallmap import InputError, Pipeline
from stallmap.tune import seeding
from stallmap.tune.shards.store import Store
from tests.tune.values import exact

pytestmark = pytest.mark.usefixtures("probe_in_process")
linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lends views of shards")
LARGE = 4000
SAMPLES = {
    "small": lambda n: np.full((2, 3), n, np.uint16),
    "large": lambda n: np.full(LARGE, n, np.float32),
    "ragged": lambda n: np.full((n % 3, 5), n, np.float32),
    "no axes": lambda n: np.array(n),
    "labelled": lambda n: {"x": np.full(3, n), "y": (n % 3, np.float32(n), f"name {n}", None)},
    "unaligned": lambda n: (np.full(LARGE, n, np.float64), np.ones(3, np.uint8)),
    "transposed": lambda n: np.arange(n, n + 6).reshape(2, 3).T,
    "listed": lambda n: ([np.full(2, n)], b"raw"),
    "of two types": lambda n: np.full(2, n, np.int16 if n < 20 else np.float32),
}


def stored(folder, kind, count=30):
    pipeline = Pipeline([*map(SAMPLES[kind], range(count))]).step(copy.copy, deterministic=True)
    pipeline.build(folder, shards=3, jobs=1)
    return pipeline


def epochs(pipeline, shards=None, **options):
    with pipeline.loader(shards, **{"workers": 0, "batch_size": 4, **options}) as loader:
        return exact([batch for _ in range(3) for batch in loader])


@linux
@pytest.mark.parametrize("kind", SAMPLES)
def test_mapped_shards_give_the_untuned_batches(kind, tmp_path, monkeypatch):
    pipeline = stored(tmp_path, kind)
    if kind != "listed":  # views in a list reach the trainer, which ends the mapping
        monkeypatch.delattr(Store, "sample")
    for own in (pipeline, pipeline.step(lambda sample, rng: (sample, rng.random()))):
        assert epochs(own, tmp_path) == epochs(own)
    assert epochs(pipeline, tmp_path, collate=list) == epochs(pipeline, collate=list)


def test_so_do_more_kinds_of_record_and_more_files_than_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("stallmap.tune.loading.catalogue._MOST_FORMS", 9)
    monkeypatch.setattr("stallmap.tune.shards.mapping.OPEN_FILES", 1)
    pipeline = stored(tmp_path, "labelled")
    assert epochs(pipeline, tmp_path, batch_size=2) == epochs(pipeline, batch_size=2)


def test_shards_beyond_memory_are_not_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr("stallmap.tune.loading.feed.spare_memory", lambda: 1000)
    monkeypatch.delattr("stallmap.tune.loading.intake.Mapping")
    pipeline = stored(tmp_path, "large")
    assert epochs(pipeline, tmp_path) == epochs(pipeline)


@pytest.mark.parametrize("kind", ["small", "large", "unaligned"])
@pytest.mark.parametrize("in_memory", [False, True])
def test_a_step_that_sometimes_works_in_place_spoils_no_later_epoch(kind, in_memory, tmp_path):
    def bump(sample, rng):
        array = sample[0] if isinstance(sample, tuple) else sample
        if rng.random() < 0.1:
            array[-1] += 1
        return sample

    pipeline = stored(tmp_path, kind).step(bump)
    assert epochs(pipeline, tmp_path, in_memory=in_memory) == epochs(pipeline)


def test_a_view_that_reaches_the_trainer_can_be_changed(tmp_path):
    loader = stored(tmp_path, "large").step(lambda x: [x]).loader(tmp_path, workers=0)
    for _ in range(2):
        [batch] = loader
        assert sorted(view[0] for [view] in batch) == list(range(30))
        for [view] in batch:
            view += 100


@pytest.mark.parametrize("how", ["cut", "overwritten"])
def test_a_mapped_shard_that_changes_is_reported(how, tmp_path):
    loader = stored(tmp_path, "large").loader(tmp_path, workers=0)
    list(loader)
    shard = min(tmp_path.glob("*.shard"))
    with shard.open("r+b") as file:
        file.truncate(5) if how == "cut" else file.write(bytes(range(200)))
    os.utime(shard, (1, 1))  # a file system's clock may be coarse
    with pytest.raises(InputError, match=f"{shard.name}: the shard is damaged"):
        list(loader)


@pytest.mark.parametrize("shape", [lambda n: 3, lambda n: 1 + n % 2])
def test_a_step_may_fill_the_same_buffer_again(shape):
    buffers = {}

    def fill(n):
        buffers.setdefault(shape(n), np.empty(shape(n)))[:] = n
        return buffers[shape(n)]

    source = Pipeline(range(30))
    assert epochs(source.step(fill)) == epochs(source.step(lambda n: np.full(shape(n), float(n))))


def test_without_workers_a_fresh_ragged_array_is_not_copied():
    made = []

    def fresh(n):
        made.append(id(array := np.ones(n)))
        return array

    _, second = Pipeline(range(8)).step(fresh).loader(workers=0, batch_size=4)
    assert [*map(id, second)] == made[4:]


def test_large_batches_reuse_their_memory_unless_they_are_kept():
    loader = Pipeline(range(24)).step(partial(np.full, 2**16)).loader(workers=0, batch_size=2)
    assert len({id(batch.base.base.obj) for batch in loader}) < 12
    assert sorted(row[-1] for batch in list(loader) for row in batch) == list(range(24))


@pytest.mark.parametrize(
    "rare",
    [
        lambda: random.random(),
        lambda: np.random.rand(),
        lambda: random.getstate()[1][1],
        lambda: np.random.get_state()[1][0],
    ],
)
def test_a_global_generator_that_is_rarely_used_is_seeded(rare):
    pipeline = Pipeline(range(200)).step(lambda n: float(rare()) if n > 190 else 0.0)
    batches = pipeline.loader(workers=0, shuffle=False)
    assert np.concatenate(list(batches)).tolist() == list(pipeline.samples())


def test_one_that_is_never_used_is_not(monkeypatch):
    seeds = []
    monkeypatch.setattr(np.random, "seed", seeds.append)
    monkeypatch.setattr(seeding._Global, "moved_since", lambda *_: False)
    list(Pipeline(range(2000)).step(float).loader(workers=0))
    assert len(seeds) < 200


def test_rng_is_seeded_alike_with_and_without_numpys_setter(monkeypatch):
    pipeline = Pipeline(range(9)).step(lambda _, rng: rng.integers(99, size=3, dtype=np.int32))
    assert seeding.Rng()._direct_writer()
    direct = epochs(pipeline, seed=-1)
    monkeypatch.setattr(seeding.Rng, "_direct_writer", lambda _: None)
    assert epochs(pipeline, seed=-1) == direct


def test_workers_that_run_ahead_into_the_next_epoch_change_no_batch(tmp_path, monkeypatch):
    monkeypatch.setattr("stallmap.tune.loading.pace.TASK_NS", 1e12)
    pipeline = stored(tmp_path, "ragged").step(lambda sample, rng: sample + rng.random())

    def visit(loader):
        for number, most in [(0, 99), (1, 99), (2, 99), (7, 99), (8, 7), (9, 8), (10, 2), (10, 99)]:
            loader.set_epoch(number)
            yield exact(list(itertools.islice(loader, most)))

    with pipeline.loader(tmp_path, workers=2, batch_size=4) as loader:
        assert list(visit(loader)) == list(visit(pipeline.loader(workers=0, batch_size=4)))
        assert loader._running[1]._begun
