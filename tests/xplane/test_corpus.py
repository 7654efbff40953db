"""Counts and times of real profiles. Theirs are picoseconds, and ours within a nanosecond each."""

import json

import polars as pl
import pytest

import stallmap
from stallmap.timeline.intervals import Intervals
from tests.conftest import CORPUS

pytestmark = pytest.mark.corpus


@pytest.mark.parametrize("path", sorted(CORPUS.glob("xplane/*.json")), ids=lambda path: path.name)
def test_counts_and_times(path):
    expected = json.loads(path.read_text())
    profile = stallmap.load(str(path).replace("expected.json", "xplane.pb.gz"))
    spans, by_plane = profile.spans, expected["events_by_plane"]
    assert int(profile.fact("events")) == sum(by_plane.values())
    assert (
        spans.filter(pl.col("device").is_null(), pl.col("lane") != "Steps").height
        == by_plane["/host:CPU"]
    )
    marked = [
        (s["step"], s["duration_ps"] // 1000) for s in expected["steps"] if s["source"] == "host"
    ]
    assert not marked or profile.steps.select("step", "duration_ns").rows() == marked
    if "load_batch_ps" in expected:
        assert spans.filter(kind="input")["duration_ns"].sum() * 1000 == expected["load_batch_ps"]
    assert spans["device"].drop_nulls().n_unique() == len(expected["devices"])
    for name, facts in expected["devices"].items():
        own = spans.filter(device=int(name.rpartition(":")[2]))
        start, duration = own["start_ns"].to_numpy(), own["duration_ns"].to_numpy()
        ours = {
            "sum_ps": duration.sum(),
            "busy_ps": Intervals.of(start, start + duration).total,
            "span_ps": (start + duration).max() - start.min(),
        }
        assert own.height == facts["events"]
        assert ours == pytest.approx({key: facts[key] / 1000 for key in ours}, abs=own.height)
        for top in facts["top"]:
            time = own.filter(name=top["name"])["duration_ns"].sum()
            assert time == pytest.approx(top["sum_ps"] / 1000, abs=own.height)
        if "with_host_launch" in facts:
            assert own["launch_id"].count() == facts["with_host_launch"]
        else:
            work = profile.table("work").filter(device=own["device"][0])
            assert work.select(pl.sum("flops", "bytes")).row(0) == (
                facts["flops"],
                facts["bytes_accessed"],
            )


def test_waiting_for_offloaded_arrays_leads():
    first = stallmap.diagnose(CORPUS / "xplane/tpu_host_offload.xplane.pb.gz")[0]
    assert (first.cause, "copy-done" in first.evidence[0]) == ("copies", True)
