import shutil
import tarfile

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import stallmap
from stallmap.io.discovery import discover
from stallmap.model.options import Limits

pytestmark = pytest.mark.xdist_group("s3")


def test_a_job_in_a_bucket_reads_like_a_local_one(bucket, job):
    shutil.copytree(job, bucket / "job")
    for _ in ("parsed", "cached"):
        remote = stallmap.load("s3://bucket/job/")
        assert remote.sources[0].path == "s3://bucket/job/0.json"
        assert stallmap.diagnose(remote) == stallmap.diagnose(job) != []


def test_a_listing_of_over_a_thousand_objects_is_complete(bucket):
    (bucket / "many").mkdir()
    for number in range(1100):
        (bucket / "many" / f"{number:04}.txt").touch()
    found = discover(["s3://bucket/many"], Limits())
    assert [source.name for source in found.sources] == [f"{n:04}.txt" for n in range(1100)]


def test_archives_reports_and_exports_go_by_url(bucket, cli, fixtures):
    with tarfile.open(bucket / "logs.tgz", "w:gz") as archive:
        archive.add(fixtures / "aicb", "logs")
    assert cli("report", "s3://bucket/logs.tgz", "-o", "s3://bucket/out/report.html").code == 0
    assert (bucket / "out" / "report.html").read_text().endswith("</html>")
    assert cli("export", "s3://bucket/logs.tgz", "-o", "s3://bucket/tables").code == 0
    assert_frame_equal(
        stallmap.load("s3://bucket/tables").spans.drop("source"),
        stallmap.load(fixtures / "aicb").spans.drop("source"),
    )


def test_a_changed_object_is_read_again(bucket, job):
    for rank in (0, 1):
        shutil.copy(job / f"{rank}.json", bucket / "trace.json")
        assert stallmap.load("s3://bucket/trace.json").steps["rank"][0] == rank


def test_shards_are_built_to_a_bucket_and_loaded_from_it(bucket):
    def filled(number):
        return np.full(4, number)

    pipeline = stallmap.Pipeline(list(range(20))).step(filled, deterministic=True)
    pipeline.build("s3://bucket/shards", split="filled", shards=3, jobs=1)
    with pipeline.loader("s3://bucket/shards", batch_size=5, workers=0) as loader:
        assert sorted(int(row[0]) for batch in loader for row in batch) == list(range(20))
    assert len(list((bucket / "shards").iterdir())) > 3


def test_a_missing_object_or_bucket_is_named(bucket, cli, fixtures):
    outcome = cli("report", "s3://bucket/absent")
    assert (outcome.code, outcome.err) == (
        2,
        "error: s3://bucket/absent: there is no such object or bucket\n",
    )
    outcome = cli("export", fixtures / "aicb", "-o", "s3://absent/tables")
    assert outcome.code == 2
    assert "cannot write s3://absent/tables" in outcome.err
