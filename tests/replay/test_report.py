import numpy as np
import pytest

import stallmap
from stallmap.report.blocks import Chart, Table
from stallmap.topics.replay.section import MOST_RANKS, sections
from tests.replay.simulation import Cluster

SIZE = 3 << 22


def of_the_replay(inputs):
    """The slow sweep has a finding of its own."""
    return [finding for finding in stallmap.diagnose(inputs) if finding.section == "replay"]


def ddp(reduce, ranks=4, slow=1.0, name="gemm"):
    job = Cluster(ranks)
    for _ in range(3):
        with job.step():
            job.kernel(name, 20 * slow)
            job.all_reduce(reduce, SIZE)
            job.kernel("adam", 1)
            job.item()
    return job


def sweep(path, ranks):
    """An nccl-tests log with 1 GB/s of bus bandwidth."""
    lines = ["# nThread 1 nGpus 1 minBytes 1048576 maxBytes 67108864 step: 4(factor)"]
    lines += [f"#  Rank {r} Group 0 Pid 1 on host device {r} [0x{r}] A100" for r in range(ranks)]
    lines += ["# size count type redop root time algbw busbw #wrong time algbw busbw #wrong"]
    lines += ["# (B) (elements) (us) (GB/s) (GB/s) (us) (GB/s) (GB/s)"]
    factor = 2 * (ranks - 1) / ranks
    for size in (1 << 20, 1 << 22, 1 << 24, 1 << 26):
        result = f"{size * factor / 1e3:.1f} {1 / factor:.2f} 1.00 0"
        lines.append(f"{size} {size // 4} float sum -1 {result} {result}")
    path.write_text("\n".join(["# Collective test starting: all_reduce_perf", *lines, ""]))
    return path


def tables(profile):
    (section,) = sections(profile)
    return {block.title: block for block in section.blocks if isinstance(block, Table | Chart)}


@pytest.mark.parametrize("benchmark_ranks", [4, 8])
def test_transfers_are_judged_against_the_clusters_curve(benchmark_ranks, tmp_path):
    expected = SIZE * 1.5 / 1e6
    job, log = ddp(3 * expected), sweep(tmp_path / "log", benchmark_ranks)
    profile = stallmap.load(job.save(tmp_path / "job"), log)
    (finding,) = of_the_replay(profile)
    gain = 1 - ddp(expected).step_ms / job.step_ms
    assert "3.0 times as long" in finding.evidence[1]
    assert f"would gain {gain:.1%}" in finding.evidence[1]
    assert "NCCL_DEBUG" in finding.advice
    assert tables(profile)["Against nccl-tests"].frame["ratio"][0] == pytest.approx(3, rel=0.001)


def test_waiting_for_a_straggler_is_not_held_against_the_network(tmp_path):
    job = ddp(SIZE * 1.5 / 1e6, slow=np.array([1, 1, 4, 1]))
    late, exposed = of_the_replay([job.save(tmp_path / "job"), sweep(tmp_path / "log", 4)])
    assert (late.kind, exposed.kind) == ("straggler", "communication")
    assert "as fast as the cluster's nccl-tests curve" in exposed.evidence[1]
    assert "NCCL_DEBUG" not in exposed.advice


def test_many_ranks_are_summarised_and_the_straggler_stays_in_view(tmp_path):
    slow = 1 + (np.arange(50) == 37)
    profile = stallmap.load(ddp(0.2, ranks=50, slow=slow).save(tmp_path), jobs=1, cache=False)
    blocks = tables(profile)
    assert [(f.kind, f.rank) for f in stallmap.diagnose(profile)] == [("straggler", 37)]
    assert blocks["Who arrives last"].frame["rank"][0] == 37
    drawn = blocks["Waiting against transfer"].series[0].x
    assert (len(drawn), drawn[0]) == (MOST_RANKS, "37")


def test_the_page_shows_the_replay_and_keeps_names_as_text(open_report, tmp_path):
    name = "<img src=x onerror=alert(1)>{0}"
    report = stallmap.build_report(
        ddp(1, slow=np.array([1, 2, 1, 1]), name=name).save(tmp_path / "j")
    )
    report.write_html(tmp_path / "report.html")
    page = open_report(tmp_path / "report.html")
    shown = page.inner_text("#replay")
    assert "Rank 1 arrives last most often: at 3 of its 3 collectives." in shown
    assert "Rank 1 like the others" in shown
    assert f"extra time is in {name}" in page.inner_text("body")
