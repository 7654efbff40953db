"""The parser agrees with `json.loads`, in any layout and wherever the file is cut into pieces."""

import gzip
import json
import re
from decimal import Decimal

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import stallmap
from benchmarks.traces.generate import write_rank
from stallmap.execute.local import LocalProcesses
from stallmap.io.source import Source
from stallmap.readers import kineto
from stallmap.readers.base import Context
from stallmap.readers.kineto import scan as scanning
from stallmap.readers.kineto.scan import scan

AWKWARD = [
    '},{"ph":"X"',
    "}, {",
    '"',
    "\\",
    "]",
    '}],"a":',
    "\n",
    '"traceEvents":[',
    "é",
    "😀",
    "}",
]
texts = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=3), max_size=3).map("".join)
keys = st.sampled_from(["name", "ph", "ts", "args", "a", "b c"])
values = st.recursive(
    st.none() | st.integers(-9, 9) | texts,
    lambda inner: st.lists(st.dictionaries(keys, inner, max_size=2), max_size=3),
    max_leaves=6,
)
nanoseconds = (
    st.integers(0, 10**7)
    | st.integers(8 * 10**15, 10**16)  # around the limit of a double
    | st.integers(17 * 10**17, 18 * 10**17)
    | st.integers(17 * 10**14, 18 * 10**14).map(lambda micros: 1000 * micros)
)
micros = nanoseconds.map(lambda ns: f"#{Decimal(ns) / 1000}#")
complete = st.fixed_dictionaries(
    {
        "ph": st.just("X"),
        "cat": st.sampled_from(["cpu_op", "kernel"]),
        "name": texts,
        "pid": st.integers(0, 2) | texts,
        "tid": st.integers(-2, 2),
        "ts": micros,
        "dur": st.integers(0, 10**12).map(lambda ns: f"#{Decimal(ns) / 1000}#"),
    },
    optional={"args": st.fixed_dictionaries({"correlation": st.integers(0, 2**40), "x": values})},
)
other = st.fixed_dictionaries({"ph": st.sampled_from("sfiC~"), "name": texts, "args": values})
events = (complete | complete | other).flatmap(lambda e: st.permutations(list(e.items())).map(dict))
layouts = st.fixed_dictionaries(
    {
        "indent": st.sampled_from([None, 0, 2, "\t"]),
        "separators": st.sampled_from([(",", ":"), (", ", ": "), (" ,\r\n", " : ")]),
        "ensure_ascii": st.booleans(),
    }
)


@st.composite
def traces(draw):
    root = draw(st.lists(events | st.just({}), max_size=8))
    if draw(st.integers(0, 3)):
        members = {
            "traceEvents": root,
            "baseTimeNanoseconds": 1_700_000_000_000_000_001,
            "deviceProperties": [{"id": 0, "name": "A"}, {"id": 1, "name": "B"}],
            "other": {"traceEvents": draw(values)},
        }
        root = dict(draw(st.permutations(list(members.items()))))
    # Times are written as exact decimals, which json.dumps cannot do.
    return re.sub(r'"#([\d.]+)#"', r"\1", json.dumps(root, **draw(layouts))).encode()


def expected_events(text):
    root = json.loads(text, parse_float=Decimal)
    return root if isinstance(root, list) else root["traceEvents"]


def rows(events):
    return [
        (
            e["name"],
            e["pid"],
            e["tid"],
            e["ts"] * 1000,
            e["dur"] * 1000,
            e.get("args", {}).get("correlation", -1),
        )
        for e in events
        if e.get("ph") == "X"
    ]


def scanned(path, text, piece_bytes, packed):
    path.write_bytes(gzip.compress(text) if packed else text)
    found = scan(Source.of(path), Context(), piece_bytes)
    signatures = found.contents.signatures()
    columns = map(found.contents.take, ("signature", "start", "duration", "correlation"))
    return found, [
        (*signatures[code][1:4], *rest)
        for code, *rest in zip(*(c.tolist() for c in columns), strict=True)
    ]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("parser") / "trace"


@settings(max_examples=80)
@given(traces(), st.lists(st.integers(1, 700), min_size=3, max_size=3), st.booleans())
def test_any_layout_in_any_pieces_reads_as_json_loads_does(path, text, sizes, packed):
    expected = expected_events(text)
    for size in (1, *sizes, len(text)):
        found, read = scanned(path, text, size, packed)
        assert read == rows(expected)
        assert found.contents.details.phases.total() == len(expected)
        assert (found.damage.first, found.cut_off, found.unread) == (None, False, 0)
        assert found.root.intact
        if text.startswith(b"{"):
            assert found.root.base_ns == 1_700_000_000_000_000_001
            assert {key: gpu.name for key, gpu in found.root.gpus.items()} == {0: "A", 1: "B"}


@settings(max_examples=5, phases=[Phase.generate])  # shrinking this one takes minutes
@given(st.lists(complete, min_size=2, max_size=3), layouts, st.integers(1, 300))
def test_a_file_that_ends_anywhere_gives_exactly_its_whole_events(path, events, layout, size):
    parts = [re.sub(r'"#([\d.]+)#"', r"\1", json.dumps(e, **layout)).encode() for e in events]
    opening = b'{"traceEvents": ['
    text = opening + b", ".join(parts) + b"]}"
    expected = rows(expected_events(text))
    ends = [len(opening + b", ".join(parts[: count + 1])) for count in range(len(parts))]
    for length in range(len(opening), len(text) - 1):
        found, read = scanned(path, text[:length], size, packed=False)
        assert read == expected[: sum(end <= length for end in ends)]
        assert found.cut_off


@pytest.mark.parametrize("packed", [False, True])
def test_workers_give_what_one_process_gives(tmp_path, monkeypatch, packed):
    path = tmp_path / "trace"
    write_rank(path, 1, 2, 8_900_000)
    if packed:
        path.write_bytes(gzip.compress(path.read_bytes(), 1))
    [alone] = kineto.read(Source.of(path), Context())
    monkeypatch.setattr(scanning, "PARALLEL_BYTES", 0)
    shares = []
    with LocalProcesses(2) as executor:
        [shared] = kineto.read(Source.of(path), Context(executor=executor, progress=shares.append))
    assert all(shared.tables[name].equals(table) for name, table in alone.tables.items())
    assert len(shares) >= 3
    assert shares == sorted(shares)
    assert 0 < shares[0] < shares[-1] == 1


@pytest.mark.parametrize(
    "text",
    [b'[{"a": 1}]', b'{"schemaVersion": 1, "name": "a config"}', b'log: "traceEvents": [', b"[1]"],
)
def test_other_json_is_not_taken_for_a_trace(tmp_path, text):
    (tmp_path / "other.json").write_bytes(text)
    assert not kineto.sniff(Source.of(tmp_path / "other.json"))


def test_metadata_may_push_the_events_far_into_the_file(tmp_path):
    event = {"ph": "X", "name": "a", "ts": 1, "dur": 2}
    root = {"schemaVersion": 1, "notes": "x" * 600_000, "traceEvents": [event]}
    (tmp_path / "t").write_text(json.dumps(root))
    assert stallmap.load(tmp_path / "t").spans["name"].to_list() == ["a"]
