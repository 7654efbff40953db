"""A replay that misses dependencies still reproduces its recording. Coverage has to show it."""

import gzip

import numpy as np
import polars as pl
import pytest

import stallmap
from stallmap.timeline import run, waits
from tests.replay.simulation import Cluster


def straggling(tmp_path):
    job = Cluster(2)
    for _ in range(4):
        with job.step():
            job.kernel("gemm", 20 * np.array([1, 2]))
            job.all_reduce(5, 1 << 22)
            job.item()
    return job.save(tmp_path)


def report_of(path, **options):
    return stallmap.build_report(stallmap.load(path, cache=False, jobs=1, **options)).to_dict()


def test_a_sound_run_is_covered_and_its_gains_have_ranges(tmp_path):
    report = report_of(straggling(tmp_path))
    known = report["replays"][0]["coverage"]
    assert (known["ranks_tied"], known["collectives_matched"], report["warnings"]) == (2, 8, [])
    assert known["launches_with_kernels"] == known["launches"] > 0
    for finding in report["findings"]:
        assert finding["basis"] == "simulated"
        assert finding["gain_low"] <= finding["gain"] <= finding["gain_high"]
        assert "replay error" not in " ".join(finding["evidence"])


def test_an_unknown_back_end_is_named_and_can_be_declared(fixtures, tmp_path):
    for path in (fixtures / "faults" / "2-ddp-straggler").glob("*.json.gz"):
        renamed = gzip.decompress(path.read_bytes()).replace(b"gloo:", b"ucc:")
        (tmp_path / path.stem).write_bytes(renamed)
    report = report_of(tmp_path)
    assert report["replays"][0]["coverage"]["calls_not_recognised"] > 0
    assert any("--comm-pattern" in warning for warning in report["warnings"])
    assert all(finding["basis"] == "bound" for finding in report["findings"])
    declared = report_of(tmp_path, comm_pattern="^ucc:")
    assert (declared["findings"][0]["kind"], declared["warnings"]) == ("straggler", [])


def no_matching(patch):
    real = run.with_meetings
    unmatched = pl.lit(None, pl.Int64)
    patch.setattr(
        run, "with_meetings", lambda *a, **k: real(*a, **k).with_columns(meeting=unmatched)
    )


def no_host_waits(patch):
    real = waits._in_calls
    patch.setattr(waits, "_in_calls", lambda *given: tuple(part[:0] for part in real(*given)))
    patch.setattr(waits, "until_drained", lambda host, work, _: waits._in_calls(host, work))


@pytest.mark.parametrize(
    ("switch_off", "words"), [(no_matching, "ties 1 of its 2"), (no_host_waits, "synchronising")]
)
def test_a_missed_dependency_warns_and_makes_gains_bounds(switch_off, words, tmp_path, monkeypatch):
    path = straggling(tmp_path)
    switch_off(monkeypatch)
    report = report_of(path)
    assert any(words in warning for warning in report["warnings"])
    assert all(finding["basis"] == "bound" for finding in report["findings"])
    assert (
        stallmap.what_if(stallmap.load(path, cache=False, jobs=1), faster={"gemm": 2}).basis
        == "bound"
    )
