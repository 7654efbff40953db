import copy
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from stallmap import InputError, Pipeline
from stallmap.tune.shards import record
from stallmap.tune.shards.file import ShardWriter
from tests.tune.values import epoch, exact

LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(),
    st.text(),
    st.binary(),
    arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)).map(
        np.transpose
    ),
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers(0, 9), inner)
    ),
    max_leaves=6,
)


def stored_in_version_1():
    """Its one step is the standard library's, whose fingerprint no release of Python changes."""
    source = [
        {
            "array": np.arange(6, dtype="<f4").reshape(2, 3).T + n,
            "parts": (np.int16(n), [b"\x00\xff", "é", None], Path("no-such-file")),
        }
        for n in range(3)
    ]
    return Pipeline(source).step(copy.copy, deterministic=True)


@given(VALUES)
def test_a_value_comes_back_as_it_went_in(value):
    key, back = record.decode(np.frombuffer(record.encode((3, 1), value), np.uint8))
    assert (key, exact(back)) == ((3, 1), exact(value))


@pytest.mark.parametrize("value", [{1}, np.array([{}]), 2**64, "\ud800", np.ma.zeros(1)])
def test_a_value_that_would_change_is_refused(value):
    with pytest.raises(record.UnstorableError):
        record.encode((0,), value)


@pytest.mark.parametrize("compression", ["none", "gzip", "zstd"])
def test_shards_of_version_1_still_load(fixtures, compression):
    pipeline = stored_in_version_1()
    shards = fixtures / "shards_v1" / compression
    assert epoch(pipeline, shards, collate=list) == epoch(pipeline, collate=list)


@pytest.mark.usefixtures("probe_in_process")
class TestDamage:
    @pytest.mark.parametrize("compression", ["none", "zstd"])
    def test_a_change_to_any_byte_is_detected(self, tmp_path, compression):
        pipeline = Pipeline(range(2)).step(np.atleast_1d, deterministic=True)
        [path] = map(
            Path, pipeline.build(tmp_path, shards=1, compression=compression, jobs=1).paths
        )
        whole = path.read_bytes()
        for at in range(len(whole)):
            path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
            with pytest.raises(InputError, match=f"{path.name}: the shard is damaged"):
                epoch(pipeline, tmp_path)
        pipeline.build(tmp_path, jobs=1)
        assert path.read_bytes() == whole

    @pytest.mark.parametrize(
        "damage",
        [
            lambda one, other: os.truncate(one, 10),
            lambda one, other: os.unlink(one),
            lambda one, other: Path(one).write_bytes(Path(other).read_bytes()),
        ],
    )
    def test_a_cut_missing_or_swapped_shard_is_detected(self, tmp_path, damage):
        pipeline = Pipeline(range(4)).step(np.atleast_1d, deterministic=True)
        damage(*pipeline.build(tmp_path, shards=2, jobs=1).paths)
        with pytest.raises(InputError, match="the shard is damaged"):
            pipeline.loader(tmp_path)

    def test_damage_while_workers_read_is_detected(self, pipeline, tmp_path):
        shards = pipeline.build(tmp_path, jobs=1)
        with pipeline.loader(shards, workers=1) as loader:
            list(loader)
            os.truncate(shards.paths[3], 5)
            with pytest.raises(InputError, match=f"{shards.names[3]}: the shard is damaged"):
                list(loader)

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"version": 2}, "it is version 2"),
            ({"shards": []}, "the manifest is damaged"),
            ({"plan": None}, "the manifest is damaged"),
        ],
    )
    def test_a_wrong_manifest_is_refused(self, pipeline, tmp_path, change, message):
        pipeline.build(tmp_path, jobs=1)
        path = tmp_path / "stallmap-shards.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | change))
        with pytest.raises(InputError, match=message):
            pipeline.loader(tmp_path)


def test_a_shard_is_written_in_whole_huge_pages():
    class File(io.BytesIO):
        def write(self, data):
            starts.append(self.tell())
            return super().write(data)

    starts, records = [], [bytes([n]) * 700_001 for n in range(10)]
    writer = ShardWriter(file := File(), "none")
    for item, data in enumerate(records):
        writer.add(item, data)
    assert writer.finish().bytes == len(file.getvalue())
    assert file.getvalue().startswith(b"".join(records))
    assert starts == [n * 2**21 for n in range(4)]
