import json
import pickle
import re
import shutil

import pytest
from polars.testing import assert_frame_equal

import stallmap
from stallmap.ingest import dispatch, saved_spans
from stallmap.ingest.intake import Intake
from stallmap.ingest.saved_spans import Origin
from stallmap.io.source import Source
from stallmap.model.options import ReadOptions
from stallmap.topics.efficiency.analysis.kernels import MOST_RANKS as SAMPLED_FOR_EFFICIENCY
from tests.scale.conftest import RANKS, STRAGGLER


@pytest.fixture
def in_workers(monkeypatch):
    """Treat a small job as a big one."""
    monkeypatch.setattr(dispatch, "_WORTH_WORKERS_BYTES", 0)


def test_workers_give_what_one_process_gives(job, in_workers):
    many, one = (stallmap.load(job, jobs=jobs, cache=False) for jobs in (2, 1))
    assert stallmap.build_report(many).to_dict() == stallmap.build_report(one).to_dict()
    assert_frame_equal(many.spans, one.spans)


def test_a_report_loads_the_spans_of_a_few_ranks_only(job, in_workers, monkeypatch, tmp_path):
    profile, loaded, load = stallmap.load(job, jobs=2, cache=False), set(), saved_spans.load_frame
    monkeypatch.setattr(saved_spans, "load_frame", lambda *given: loaded.add(given) or load(*given))
    report = stallmap.build_report(profile)
    report.write_html(tmp_path / "report.html")
    assert (report.findings[0].kind, report.findings[0].rank) == ("straggler", STRAGGLER)
    assert 0 < len(loaded) <= 5 + SAMPLED_FOR_EFFICIENCY < RANKS


@pytest.mark.parametrize("content", [b'{"traceEvents": [{"ph": \0\0\0', b"", b"\0" * 4096], ids=len)
def test_one_unreadable_rank_is_named_and_the_others_are_analysed(cli, job, tmp_path, content):
    shutil.copytree(job, tmp_path / "job")
    (tmp_path / "job" / "9.json").write_bytes(content)
    report = cli("report", "job", "--json").json
    assert {device["rank"] for device in report["devices"]} == set(range(RANKS)) - {9}
    assert any("job/9.json" in warning for warning in report["warnings"])
    assert report["findings"][0]["rank"] == STRAGGLER


def test_a_folder_for_each_host_is_one_run_and_another_job_is_not_mixed_in(job, tmp_path):
    for rank in range(RANKS):
        host = tmp_path / "job" / f"host{rank // 5}"
        host.mkdir(parents=True, exist_ok=True)
        if rank != 9:
            shutil.copy(job / f"{rank}.json", host)
    text = (job / "9.json").read_text()
    base = re.search(r'"baseTimeNanoseconds": ?(\d+)', text)[1]
    (tmp_path / "later.json").write_text(text.replace(base, str(int(base) + 3600 * 10**9)))
    profile = stallmap.load(tmp_path)
    assert sorted(profile.runs) == ["job", "later.json"]
    assert profile.only("job").steps["rank"].n_unique() == RANKS - 1
    assert stallmap.diagnose(profile.only("job"))[0].rank == STRAGGLER


def test_a_file_that_changed_after_loading_is_not_mixed_in(job, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    trace = shutil.copy(job / "0.json", tmp_path)
    stallmap.load(trace)
    profile = stallmap.load(trace)
    shutil.rmtree(tmp_path / "cache")
    shutil.copy(job / "1.json", trace)
    with pytest.raises(stallmap.InputError, match="has changed since it was read"):
        next(profile.iter_spans())


def test_ranks_come_in_their_own_order_whatever_their_files_are_named(job):
    assert [spans["rank"][0] for spans in stallmap.load(job).iter_spans()] == list(range(12))


def test_packed_ranks_keep_their_own_tables(job, tmp_path):
    """The last has fewer tables than the others, and the one before is no profile."""
    bare = tmp_path / "bare.json"
    bare.write_text(json.dumps([{"ph": "X", "name": "f", "ts": i, "dur": 1} for i in range(300)]))
    (tmp_path / "notes").write_text("nothing")
    paths = [*sorted(job.iterdir())[:3], tmp_path / "notes", bare]
    origins = [Origin.of(Source.of(path), ReadOptions()) for path in paths]

    def tables(outcome):
        for reading in outcome.parsed.readings if outcome.parsed else ():
            for own in (reading.tables, *reading.ranks[0].reduced.values()):
                yield {name: (rows.schema, rows.rows()) for name, rows in own.items()}

    together = pickle.loads(pickle.dumps(Intake().several(origins)))
    assert [[*tables(own)] for own in together] == [[*tables(Intake()(own))] for own in origins]
    assert len(pickle.dumps(together[:3])) < 1.1 * len(pickle.dumps(together[0]))
