"""A pickle is data: it runs nothing, and costs no more than its size explains."""

import gzip
import os
import pickle
import random
import struct
from pathlib import Path

import pytest

import stallmap
from stallmap.io.pickles import plain_data
from stallmap.io.source import Source
from tests.strangers.samples import damaged, report_or_refusal


def decoded(folder, content):
    (folder / "file").write_bytes(content)
    with plain_data(Source.of(folder / "file")) as data:
        return data.value


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_data_reads_the_same_in_every_protocol(protocol, tmp_path):
    seeded = random.Random(protocol)
    shared = {"name": "é\x86t)c"}
    rows = [
        [seeded.getrandbits(seeded.randrange(64)), -1.5, None, True, shared, "c" * (at % 700)]
        for at in range(3000)
    ]
    value = {"rows": rows, "long": "t" * 600_000, 7: [(), (1,), (1, (2, 3)), (1, 2, 3, 4)]}
    wanted = value | {7: [[], [1], [1, [2, 3]], [1, 2, 3, 4]]}
    assert decoded(tmp_path, pickle.dumps(value, protocol)) == wanted


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_global_is_refused_and_not_run(protocol, cli, tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    dump = {"version": "2.10", "pg_config": {}, "entries": [Call()]}
    (tmp_path / "trace_0").write_bytes(pickle.dumps(dump, protocol))
    outcome = cli("report", tmp_path / "trace_0")
    assert outcome.code == 2
    assert "asks for a Python global" in " ".join(outcome.err.split())
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"}N" + b"\x85" * 200_000 + b"Ns", "unhashable"),
        (b"}Nq\0" + b"h\0\x86q\0" * 200 + b"Ns", "unhashable"),
        (b"Nr\xff\xff\xff\x7f", "a reference out of range"),
        (b"\x8e" + struct.pack("<Q", 2**60), "raise --max-line-bytes"),
        (b"X\xff\xff\0\0abc", "cut off"),
        (b"]" + b"}" * 8_000_000, "far more memory"),
    ],
    ids=["deep key", "doubling key", "huge memo", "huge string", "cut off", "empty dictionaries"],
)
def test_a_costly_pickle_is_refused(body, cause, tmp_path):
    with pytest.raises(stallmap.InputError, match=cause):
        decoded(tmp_path, gzip.compress(b"\x80\x04" + body + b".", 1))


def test_shared_references_are_metered(tmp_path):
    entry = {"profiling_name": "nccl:all_reduce", "input_sizes": [[1] * 3000] * 3000}
    (tmp_path / "trace_0").write_bytes(pickle.dumps({"entries": [entry] * 3000}))
    with pytest.raises(stallmap.InputError, match="shared references"):
        stallmap.load(tmp_path)


def test_a_list_that_holds_itself_is_not_followed(tmp_path):
    loop = []
    loop.append(loop)
    entry = {"profiling_name": "nccl:all_reduce", "input_sizes": loop}
    (tmp_path / "trace_0").write_bytes(pickle.dumps({"entries": [entry]}))
    with pytest.raises(stallmap.InputError, match="it is damaged"):
        stallmap.load(tmp_path)


def test_damage_gives_a_report_or_our_error(tmp_path):
    seeded = random.Random(0)
    whole = (Path(__file__).parent / "recorded" / "wrong_size" / "trace_0").read_bytes()
    for _ in range(30):
        (tmp_path / "trace_0").write_bytes(damaged(whole, seeded))
        assert report_or_refusal(tmp_path / "trace_0").startswith(("<!doctype", str(tmp_path)))
