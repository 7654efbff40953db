import gzip
import json
from decimal import Decimal
from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

import stallmap
from stallmap.report.perfetto import write_perfetto
from stallmap.report.tracks import on_tracks
from tests.traces.timelines import Rank, profile_of


def events_of(text, phase):
    events = json.loads(text, parse_float=Decimal)["traceEvents"]
    return [event for event in events if event["ph"] == phase]


def test_every_span_of_every_rank_is_written_to_the_nanosecond(cli, fixtures, tmp_path):
    source = fixtures / "nsys" / "two_gpus.sqlite"
    assert cli("export", source, "--to", "perfetto", "-o", "merged.json").code == 0
    text, spans = (tmp_path / "merged.json").read_text(), stallmap.load(source).spans
    origin = int(json.loads(text)["stallmap"]["origin_ns"]["two_gpus.sqlite"])
    names = [event for event in events_of(text, "M") if event["name"] == "process_name"]
    process = {event["pid"]: event["args"]["name"] for event in names}
    written = [
        (process[event["pid"]], event["name"], origin + event["ts"] * 1000, event["dur"] * 1000)
        for event in events_of(text, "X")
    ]
    rows = spans.select("rank", "device", "name", "start_ns", "duration_ns").iter_rows()
    assert sorted(written) == sorted(
        (f"rank {rank}, {'host' if device is None else f'device {device}'}", *rest)
        for rank, device, *rest in rows
    )
    starts, ends = ({event["id"]: event for event in events_of(text, phase)} for phase in "sf")
    assert len(starts) == len(ends) == spans["launch_id"].count() == 32
    assert all(process[starts[key]["pid"]].endswith("host") for key in ends)
    assert all(starts[key]["ts"] < end["ts"] for key, end in ends.items())


def test_awkward_names_survive_and_a_gz_name_compresses(tmp_path):
    name = 'a "b" \\ {c}\n\x01 µ'
    write_perfetto(profile_of(Rank().kernel(name, 0, 1)), tmp_path / "out.json.gz")
    (event,) = events_of(gzip.decompress((tmp_path / "out.json.gz").read_bytes()), "X")
    assert (event["name"], event["dur"]) == (name, Decimal("0.001"))


def test_steps_without_a_marker_get_a_track(tmp_path):
    rank = Rank().label("Optimizer.step#SGD", 0, 1000).label("Optimizer.step#SGD", 2000, 3000)
    write_perfetto(profile_of(rank), tmp_path / "out.json")
    ends = events_of((tmp_path / "out.json").read_text(), "e")
    assert [(event["name"], event["ts"]) for event in ends] == [("step 0", 1), ("step 1", 3)]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 15)), min_size=1, max_size=12))
def test_spans_on_one_track_nest_or_are_apart(times):
    rank = Rank()
    for start, length in times:
        rank.kernel("gemm", start, start + length)
    placed = on_tracks(rank.tables()["spans"]).select("track", "start_ns", "duration_ns").rows()
    assert len(placed) == len(times)
    for (track, start, length), (other, later, its_length) in combinations(placed, 2):
        assert track != other or not start < later < start + length < later + its_length


def test_a_logs_slices_are_named_by_operation(fixtures, tmp_path):
    profile = stallmap.load(fixtures / "aicb" / "timed_log.csv")
    write_perfetto(profile, tmp_path / "log.json")
    slices = events_of((tmp_path / "log.json").read_text(), "X")
    names = {event["args"]["id"]: event["name"] for event in slices}
    calls = profile.collectives.join(profile.spans, left_on="span_id", right_on="id")
    assert calls.height == profile.collectives.height
    for span, op, place in calls.select("span_id", "op", "name").iter_rows():
        assert names[span] == f"{op} ({place})"


def test_an_input_without_spans_is_refused(cli, fixtures, tmp_path):
    done = cli(
        "export", fixtures / "nsys_stats" / "kernels.csv", "--to", "perfetto", "-o", "x.json"
    )
    assert done.code == 2
    assert "no spans" in done.err
    assert not (tmp_path / "x.json").exists()
