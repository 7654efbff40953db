import shutil
import subprocess
import sys

import pytest
from polars.testing import assert_frame_equal

import stallmap
from stallmap.ingest import intake
from stallmap.io import store


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "stallmap"


@pytest.fixture
def trace(job, tmp_path):
    return shutil.copy(job / "3.json", tmp_path / "trace.json")


@pytest.fixture
def parses(monkeypatch):
    """The files that were parsed, and not taken from the cache."""
    seen, parse = [], intake.parse
    monkeypatch.setattr(intake, "parse", lambda *given: seen.append(given[0].name) or parse(*given))
    return seen


def described(profile):
    return stallmap.build_report(profile).to_dict()


def test_a_second_load_parses_nothing_and_gives_the_same(cache, job, parses):
    first, second = stallmap.load(job), stallmap.load(job)
    assert len(parses) == len(list(cache.iterdir())) == 12
    assert described(second) == described(first)
    assert_frame_equal(second.spans, first.spans)
    assert_frame_equal(second.facts, first.facts)


def test_other_content_options_or_code_miss(cache, job, trace, parses, monkeypatch):
    stallmap.load(trace)
    shutil.copy(job / "4.json", trace)
    assert stallmap.load(trace).steps["rank"][0] == 4
    stallmap.load(trace, comm_pattern="gemm")
    monkeypatch.setattr(store, "code_version", lambda: "the next release")
    stallmap.load(trace)
    assert len(parses) == 4


def test_damage_to_any_file_of_an_entry_rebuilds_it(cache, trace, parses):
    spans = stallmap.load(trace).spans
    for name in ("index", "spans-*"):
        (file,) = cache.glob(f"*/{name}")
        data = bytearray(file.read_bytes())
        data[len(data) // 2] ^= 1
        file.write_bytes(data)
        assert_frame_equal(stallmap.load(trace).spans, spans)
    stallmap.load(trace)
    assert len(parses) == 3


def test_it_is_trimmed_to_its_size_and_spans_still_load(cache, job):
    cache.mkdir(parents=True)
    (cache / "not ours").mkdir()
    stallmap.load(job)
    cached = stallmap.load(job)
    shutil.copy(job / "0.json", cache.parent / "new.json")
    stallmap.load(cache.parent / "new.json", limits=stallmap.Limits(max_cache_bytes=400_000))
    assert 0 < sum(file.stat().st_size for file in cache.glob("*/*")) <= 400_000
    assert (cache / "not ours").exists()
    assert_frame_equal(cached.spans, stallmap.load(job, cache=False).spans)


def test_no_cache_leaves_nothing(cache, cli, trace):
    assert cli("report", trace, "--json", "--no-cache").code == 0
    assert not cache.exists()


def test_a_cache_that_cannot_be_written_is_no_error(cache, trace):
    cache.parent.write_text("a file where the folder should be")
    assert stallmap.load(trace).spans.height > 0


def test_two_runs_at_once_agree(cache, job):
    command = [sys.executable, "-m", "stallmap", "report", job, "--json"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (run.communicate()[0] for run in runs)
    assert [run.returncode for run in runs] == [0, 0]
    assert first == second
    assert len(list(cache.iterdir())) == 12
