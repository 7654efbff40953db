import collections
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import fsspec
import pytest

from stallmap import InputError, OutputError, Pipeline, StepError, UsageError
from tests.tune import steps
from tests.tune.values import epoch

pytestmark = pytest.mark.usefixtures("probe_in_process")

# Builds in forks of itself, each of which dies just before one more of the calls that change the
# disk, and leaves a folder in each state.
KILLER = """
import itertools, os, shutil, signal, sys
from stallmap import Pipeline
from stallmap.tune.loading.pool import Pool
from tests.tune import steps
import stallmap.execute.local, stallmap.execute.ray

Pool.each = lambda self, steps, function, calls: [function(*call) for call in calls]
pipeline = Pipeline(range(3)).step(steps.expand, deterministic=True)
root = sys.argv[1]
pipeline.build(f"{root}/old", shards=2, compression="gzip", jobs=1)
for last in itertools.count():
    folder = shutil.copytree(f"{root}/old", f"{root}/killed-{last}")
    if not os.fork():
        calls = itertools.count()
        def die_in_time(frame, event, function):
            changes = ("replace", "unlink", "remove", "write", "flush", "fsync")
            if event == "c_call" and function.__name__ in changes and next(calls) == last:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.setprofile(die_in_time)
        pipeline.build(folder, shards=2, compression="none", jobs=1)
        os._exit(0)
    if os.wait()[1] != signal.SIGKILL:
        break
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_build_killed_at_any_point_resumes_to_the_same_shards(tmp_path):
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", KILLER, tmp_path], check=True, cwd=root, timeout=300)
    pipeline = Pipeline(range(3)).step(steps.expand, deterministic=True)
    build = partial(pipeline.build, shards=2, compression="none", jobs=1)
    wanted, batches = contents(build(tmp_path / "whole")), epoch(pipeline)
    seen = collections.Counter()
    for folder in tmp_path.glob("killed-*"):
        seen["with a part file"] += any(folder.glob(".stallmap-scratch-*/files/*"))
        try:
            assert epoch(pipeline, folder) == batches
        except InputError as error:
            seen[error.cause.partition(".")[0]] += 1
        assert contents(build(folder)) == wanted
    assert seen["the build has not finished"] > 15
    assert seen["with a part file"] > 10


def test_resuming_keeps_the_finished_shards_and_the_layout(pipeline, tmp_path):
    shards = pipeline.build(tmp_path, split="scale", compression="zstd", shards=3, jobs=1)
    wanted, kept = contents(tmp_path), os.stat(shards.paths[0]).st_ino
    os.unlink(shards.paths[1])
    assert pipeline.build(tmp_path, jobs=1) == shards
    assert (contents(tmp_path), os.stat(shards.paths[0]).st_ino) == (wanted, kept)


def test_processes_write_the_same_bytes_even_if_one_is_killed(tmp_path):
    marker = tmp_path / "marker"
    step = partial(steps.die_once, marker=str(marker))
    pipeline = (
        Pipeline(range(400)).step(steps.expand, deterministic=True).step(step, deterministic=True)
    )
    wanted = contents(pipeline.build(tmp_path / "one", jobs=1))
    assert 7 not in pipeline._recipe.source.spread(16).numbers  # or the probe would be the victim
    marker.touch()
    assert contents(pipeline.build(tmp_path / "two", jobs=2)) == wanted
    assert not marker.exists()


def test_a_step_that_always_kills_its_worker_is_named(tmp_path):
    step = partial(steps.misbehave, how="kill")
    pipeline = (
        Pipeline(range(400)).step(steps.expand, deterministic=True).step(step, deterministic=True)
    )
    with pytest.raises(
        StepError, match=f"'misbehave' failed on sample 7: .* signal {signal.SIGKILL:d}"
    ):
        pipeline.build(tmp_path, jobs=2)


def test_a_bad_sample_stops_the_build_unless_it_may_be_skipped(tmp_path):
    step = partial(steps.misbehave, how="raise")
    pipeline = (
        Pipeline(range(20)).step(steps.expand, deterministic=True).step(step, deterministic=True)
    )
    with pytest.raises(StepError, match="sample 7"):
        pipeline.build(tmp_path, jobs=1)
    with pytest.raises(InputError, match="has not finished"):
        pipeline.loader(tmp_path)
    shards = pipeline.build(tmp_path, jobs=1, skip_errors=True)
    assert (shards.records, shards.skipped) == (19, 1)


def test_only_our_own_files_are_deleted(pipeline, tmp_path):
    theirs = {"notes.txt": b"1", "stallmap-mine.shard": b"2", ".data.0123abcd.part": b"3"}
    for name, data in theirs.items():
        (tmp_path / name).write_bytes(data)
    pipeline.build(tmp_path, split=1, jobs=1)
    names = pipeline.build(tmp_path, split=2, shards=2, jobs=1).names
    assert contents(tmp_path).keys() == {*theirs, *names, "stallmap-shards.json"}


def test_lack_of_space_is_found_before_anything_is_deleted(pipeline, tmp_path, monkeypatch):
    before = contents(pipeline.build(tmp_path, jobs=1))
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    larger = (
        Pipeline(range(40))
        .step(steps.expand, deterministic=True)
        .step(steps.inflate, deterministic=True)
    )
    with pytest.raises(OutputError, match=r"the shards need about 5(\.\d+)? MiB"):
        larger.build(tmp_path, split="inflate", jobs=1)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "jitter"}, "not declared deterministic"),
        ({"split": "blur"}, "there is no split 'blur'"),
        ({"compression": "lz4"}, "compression is"),
        ({"shards": 0}, "at least 1"),
    ],
)
def test_a_wrong_layout_is_refused(pipeline, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        pipeline.build(tmp_path, **options)


def test_what_needs_pickle_is_not_stored(tmp_path):
    pipeline = Pipeline(["ab"]).step(str.upper, deterministic=True).step(set, deterministic=True)
    assert pipeline.build(tmp_path, jobs=1).split == 1
    with pytest.raises(
        UsageError, match=r"step 'set' gives a builtins\.set, which cannot be stored"
    ):
        pipeline.build(tmp_path, split="set")


def test_shards_at_a_url_equal_local_ones_and_are_copied_once(pipeline, tmp_path):
    url, store, copy = f"memory:/{tmp_path}", fsspec.filesystem("memory"), tmp_path / "copy"
    pipeline.build(url, split=1, jobs=1)
    shards = pipeline.build(url, split=2, shards=2, jobs=1)
    local = contents(pipeline.build(tmp_path / "local", split=2, shards=2, jobs=1))
    assert {Path(name).name: store.cat_file(name) for name in store.find(url)} == local
    assert epoch(pipeline, url, local_copy=copy) == epoch(pipeline)

    store.pipe_file(shards.paths[0], b"\xff" + local[shards.names[0]][1:])
    assert epoch(pipeline, url, local_copy=copy) == epoch(pipeline)
    with pytest.raises(InputError, match=r"memory://.*damaged"):
        pipeline.loader(url)
    pipeline.build(url, jobs=1)
    assert epoch(pipeline, url) == epoch(pipeline)
