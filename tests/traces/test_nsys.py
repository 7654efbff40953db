import base64
import gzip
import re
import shutil
import sqlite3
import struct
import zlib
from contextlib import closing

import polars as pl
import pytest

import stallmap
from stallmap.model.errors import InputError
from stallmap.timeline import breakdown
from tests.traces.nsys_export import KERNEL, MEMCPY, ORIGIN, Export, global_id, two_gpus

SECRET = "hf_notARealToken"


@pytest.fixture
def load(tmp_path):
    return lambda export, **options: stallmap.load(export.write(tmp_path / "a.sqlite"), **options)


def devices(profile):
    return breakdown.devices(profile).select("rank", "device", "busy_ns").rows()


def test_the_fixture_has_two_ranks_with_steps_operators_and_collectives(fixtures, tmp_path):
    profile = stallmap.load(fixtures / "nsys" / "two_gpus.sqlite")
    rebuilt = stallmap.load(two_gpus().write(tmp_path / "two_gpus.sqlite"))
    assert profile.spans.drop("source").equals(rebuilt.spans.drop("source"))
    assert stallmap.build_report(profile).warnings == []
    assert devices(profile) == [(0, 0, 27_996_000), (1, 1, 27_996_000)]
    assert profile.steps["start_ns"].min() == ORIGIN + 10**9
    assert profile.collectives.select("op", "duration_ns").rows() == [("all_reduce", 2 * 10**6)] * 8
    ops = profile.ops.filter(rank=1, kind="device")
    assert dict(ops.select("launched_by", "calls").iter_rows()) == dict.fromkeys(
        ["aten::mm", "aten::relu", "nccl:all_reduce", "aten::copy_"], 4
    )
    assert ops.filter(name="Memcpy HtoD (Pinned -> Device)")["bytes"].item() == 2**24
    assert "cudaLaunchKernel" in profile.ops["name"]


def test_ranges_come_from_text_or_its_id_and_marks_are_not_spans(load):
    export = Export().kernel("gemm", 30, 40, launched=12).range("mark", 5, None, eventType=34)
    export.range("iter 7", 0, 10).range(None, 10, 20, textId=export.string("iter 8"))
    profile = load(export.range("never closed", 15, None), step_name="iter")
    assert profile.steps["step"].to_list() == [7, 8]
    assert profile.spans.filter(name="gemm")["step"].item() == 8
    assert profile.sources[0].skipped_records == 1


def test_a_name_that_is_not_utf8_is_kept(load):
    profile = load(Export().range(b"caf\xe9", 0, 5).range("µ", 5, 9))
    assert profile.spans["name"].to_list() == ["caf\ufffd", "µ"]


def test_processes_that_share_a_device_are_one_rank_and_keep_their_own_launches(load):
    export = Export().kernel("a", 10, 30, launched=0, pid=1).kernel("b", 20, 40, launched=1, pid=2)
    profile = load(export.range("first", 0, 6, pid=1).range("second", 1, 7, pid=2))
    assert devices(profile) == [(None, 0, 30)]
    launchers = profile.ops.filter(kind="device").select("name", "launched_by")
    assert dict(launchers.iter_rows()) == {"a": "first", "b": "second"}


def test_a_stray_copy_on_another_ranks_device_counts_toward_that_device(load):
    export = Export().kernel("a", 0, 10, pid=1).kernel("a", 0, 10, pid=2, device=1)
    export.on_device(MEMCPY, 5, 50, pid=2, device=0, bytes=8, copyKind=1)
    assert devices(load(export)) == [(0, 0, 50), (1, 1, 10)]


def test_processes_that_each_see_one_gpu_as_device_0_are_told_apart(load):
    export = Export().kernel("a", 0, 10, pid=1).kernel("a", 0, 20, pid=2)
    for pid, gpu in ((1, 4), (2, 5)):
        export.add("TARGET_INFO_CUDA_DEVICE", pid=pid, cudaId=0, gpuId=gpu)
    assert devices(load(export)) == [(0, 4, 10), (1, 5, 20)]


@pytest.mark.parametrize(
    "claim",
    [
        lambda export, rank: export.environment(RANK=rank, WORLD_SIZE=2, LOCAL_RANK=0),
        lambda export, rank: export.environment(SLURM_PROCID=rank, SLURM_NTASKS=2),
        lambda export, rank: export.add("MPI_RANKS", globalTid=global_id(7, 7), rank=rank),
    ],
)
def test_an_export_for_each_rank_makes_one_run(claim, tmp_path):
    for name, rank in (("a", 1), ("b", 0)):
        claim(Export().kernel("gemm", 0, 10 + rank), rank).write(tmp_path / name)
    profile = stallmap.load(tmp_path, jobs=1)
    assert len(profile.runs) == 1
    assert devices(profile) == [(0, 0, 10), (1, 0, 11)]


def test_an_export_for_each_host_numbers_its_ranks_within_the_job(load):
    profile = load(two_gpus().environment(SLURM_PROCID=1, SLURM_NTASKS=2))
    assert [part.rank for part in profile.ranks] == [2, 3]
    assert profile.fact("world_size") == "4"


def test_exports_that_name_no_rank_are_separate_runs(tmp_path):
    for name in "ab":
        Export().kernel("gemm", 0, 10).environment(RANK=0, WORLD_SIZE=1).write(tmp_path / name)
    profile = stallmap.load(tmp_path, jobs=1)
    assert (profile.runs, profile.warnings) == (("a", "b"), ())


def test_a_graph_without_its_kernels_is_busy_time(load):
    export = Export()
    call = export.call("cudaGraphLaunch_v10000", 0, 5)
    profile = load(export.on_device("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", 10, 90, call, graphId=2))
    assert devices(profile) == [(None, 0, 80)]
    assert "--cuda-graph-trace=node" in profile.warnings[0]


def test_waits_are_not_work_and_bad_rows_are_counted(load):
    export = Export().kernel("gemm", 0, 10).kernel("backwards", 9, 5).kernel("text", "x", 5)
    profile = load(export.on_device("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", 0, 99, syncType=3))
    assert devices(profile) == [(None, 0, 10)]
    assert profile.sources[0].skipped_records == 2


@pytest.mark.parametrize("export", [Export(), Export().range("load", 0, 5)])
def test_an_export_without_kernels_says_so(cli, export, tmp_path):
    report = cli("report", export.write(tmp_path / "a.sqlite"), "--json").json
    assert report["devices"] == []
    assert any("no kernels were captured" in warning for warning in report["warnings"])
    assert report["verdict"].startswith(
        ("No cause can be named: no kernels", "Nothing was captured")
    )


def test_the_file_is_left_as_it_was_whatever_its_name_and_journal(tmp_path):
    path = two_gpus().write(tmp_path / "plain")
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = WAL")
    path = path.rename(tmp_path / "odd #1?mode=rw %20.db")
    before = path.read_bytes()
    assert len(stallmap.load(path).ranks) == 2
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_a_view_in_place_of_a_table_is_not_run(tmp_path):
    path = Export().range("load", 0, 5).write(tmp_path / "a.sqlite")
    endless = (
        "WITH RECURSIVE n(start) AS (SELECT 1 UNION ALL SELECT start + 1 FROM n) SELECT * FROM n"
    )
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"CREATE VIEW {KERNEL} AS {endless}")
    assert stallmap.load(path).spans["name"].to_list() == ["load"]


def test_a_cut_off_export_keeps_the_rows_before_the_cut(tmp_path):
    export = Export()
    for at in range(0, 5000, 10):
        export.kernel("gemm", at, at + 5)
    path = export.write(tmp_path / "a.sqlite")
    path.write_bytes(path.read_bytes()[:-4096])
    profile = stallmap.load(path)
    assert 200 < profile.spans.height < 500
    assert "cut off" in profile.warnings[0]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("run", b"NVIDIA Tegra Profiler Report 2025@3@2\x00\x01", "nsys export --type sqlite"),
        ("run.qdrep", b"\x00\x01\x02", "nsys export --type sqlite"),
        ("run.sqlite", bytes(4096), "header is blank"),
        ("run.sqlite", b"SQLite format 3\0" + b"\xff" * 999, "damaged"),
    ],
)
def test_files_that_cannot_be_read_say_what_to_do(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=words):
        stallmap.load(tmp_path / name)


def test_another_programs_database_is_no_profile(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.execute("CREATE TABLE runs (id)")
    with pytest.raises(InputError, match="no profile"):
        stallmap.load(tmp_path / "a.db")


def readable(path):
    """A file's content, unpacked wherever it is compressed."""
    data = path.read_bytes()
    if data.startswith((b"PAR1", b"ARROW1")):
        frame = (pl.read_parquet if data.startswith(b"PAR1") else pl.read_ipc)(path)
        return data + frame.write_json().encode()
    for packed in re.findall(rb"H4sI[A-Za-z0-9+/]{20,}=*", data):
        data += zlib.decompressobj(31).decompress(base64.b64decode(packed))
    return data


def test_the_environment_reaches_no_output(cli, tmp_path, monkeypatch):
    export = two_gpus().environment(HF_TOKEN=SECRET, RANK=f"0 {SECRET}", WORLD_SIZE=SECRET)
    export.string(f"HF_TOKEN={SECRET}")
    export.add("TARGET_INFO_SYSTEM_ENV", name="Hostname", value=SECRET)
    export.add("META_DATA_EXPORT", name="EXPORT_PARAM_INPUT_FILE", value=SECRET)
    export.add("DIAGNOSTIC_EVENT", text=f"Not all CUDA events were collected on {SECRET}")
    source = export.write(tmp_path / "a.sqlite")
    out = tmp_path / "out"
    monkeypatch.setenv("XDG_CACHE_HOME", str(out / "cache"))
    done = [
        cli("report", source, "--json", "-o", out / "report.html"),
        cli("report", source, "-o", out / "again.html"),
        *(
            cli("export", source, "--to", to, "-o", out / to)
            for to in ("parquet", "csv", "perfetto")
        ),
    ]
    assert [run.code for run in done] == [0] * 5
    written = [readable(path) for path in out.rglob("*") if path.is_file()]
    assert sum(b"ampere_sgemm" in data for data in written) >= 6
    assert not any(SECRET.encode() in data for data in written)
    assert not any(SECRET in run.out + run.err for run in done)


def test_a_compressed_export_reads_like_a_plain_one(fixtures, tmp_path):
    plain = fixtures / "nsys" / "two_gpus.sqlite"
    with plain.open("rb") as source, gzip.open(tmp_path / "a.gz", "wb") as packed:
        shutil.copyfileobj(source, packed)
    assert devices(stallmap.load(tmp_path / "a.gz")) == devices(stallmap.load(plain))


def test_records_of_waiting_stay_with_their_process_whatever_device_they_name(tmp_path):
    export = Export().kernel("gemm", 10, 20, 1, pid=7).kernel("gemm", 10, 20, 1, pid=8, device=1)
    export.on_device("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", 12, 20, pid=8, device=0, syncType=3)
    spans = stallmap.load(export.write(tmp_path / "a.sqlite")).spans
    assert spans.filter(category="cuda_sync").select("rank", "device").rows() == [(1, 1)]


def test_collectives_get_their_sizes_from_nccls_payloads(tmp_path):
    export = Export()
    for schema, second in enumerate(("No. of ranks", "Message size [bytes]")):
        for name, offset in (("NCCL communicator ID", None), (second, 8)):
            export.add(
                "NVTX_PAYLOAD_SCHEMA_ENTRIES", domainId=1, schemaId=schema, name=name, offset=offset
            )
    calls = [
        ("ncclCommInitRankConfig", 0, 4),
        ("ncclAllReduce", 1, 1000),
        ("ncclAllGather", 1, 50),
        ("ncclGroupStart", None, 0),
        *[("ncclSend", 1, 7), ("ncclRecv", 1, 9)] * 2,
        ("ncclGroupEnd", None, 0),
    ]
    for place, (name, schema, value) in enumerate(calls):
        export.range(name, 100 * place, 100 * place + 90)
        blob = None if schema is None else struct.pack("<6Q", 1, schema, 16, 48, 2**63 + 5, value)
        export.tables["NVTX_EVENTS"][-1]["binaryData"] = blob
        if name in ("ncclAllReduce", "ncclAllGather", "ncclGroupEnd"):
            export.kernel(
                "ncclDevKernel_Generic", 100 * place + 50, 100 * place + 60, 100 * place + 9
            )
    calls = stallmap.load(export.write(tmp_path / "a.sqlite")).collectives
    assert calls.select("bytes", "group_size").rows() == [(1000, 4), (200, 4), (14, 4)]
    assert calls["op"].to_list()[:2] == ["all_reduce", "all_gather"]
