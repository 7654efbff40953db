"""Whatever is done to a real trace, its top finding stays or a warning names the damage."""

import random
import re
import shutil
from functools import cache

import polars as pl
import pytest

import stallmap
from tests.conftest import CORPUS, TESTS
from tests.health.events import ON_DEVICE, events_of, profile_from

REAL = [
    "kineto/tb_resnet50_workers0",
    "kineto/param_dlrm_8ranks",
    "kineto/hta_two_ranks",
    "kineto/nanogpt_compiled",
    "kineto/tl_h100_bert",
    "nsys/nsysai_mfu_2gpu_before.sqlite.gz",
    "pairs/cuda_graph_whole/before",
    "pairs/moe_syncless/before",
    "pairs/compiled_dequant/before",
]
TRACES = [
    TESTS / "fixtures/kineto/ddp_2ranks",
    TESTS / "fixtures/faults/2-ddp-straggler",
    *(pytest.param(CORPUS / name, marks=pytest.mark.corpus, id=name) for name in REAL),
]
START, LENGTH = pl.col("start_ns"), pl.col("duration_ns")


def drop_head(events, dice):
    return events.remove(
        ON_DEVICE & (START.filter(ON_DEVICE).quantile(dice.uniform(0.05, 0.7)) > START)
    )


def drop_tail(events, dice):
    return events.remove(
        ON_DEVICE & (START.filter(ON_DEVICE).quantile(dice.uniform(0.3, 0.95)) < START)
    )


def shift(events, dice, where):
    by = dice.choice([-1, 1]) * int(10 ** dice.uniform(5.7, 9))
    return events.with_columns(pl.when(where).then(START + by).otherwise(START).alias("start_ns"))


def drift(events, dice, where):
    rate = dice.choice([-1, 1]) * 10 ** dice.uniform(-4, -2.3)
    more = pl.when(where).then(rate).otherwise(0)
    start, end = ((time - START.min()) * more for time in (START, START + LENGTH))
    start, end = start.cast(pl.Int64), end.cast(pl.Int64)
    return events.with_columns(START + start, LENGTH + end - start)


def rename_back_end(events, dice):
    name = pl.col("name").str.replace("^(gloo|nccl):", "ucc:")
    return events.with_columns(name.str.replace_all("(?i)nccl", "xyz"))


DAMAGES = {
    "head": (drop_head, "lost kernels|no kernel"),
    "tail": (drop_tail, "lost kernels|no kernel"),
    "device shift": (lambda e, d: shift(e, d, ON_DEVICE), "clock"),
    "device drift": (lambda e, d: drift(e, d, ON_DEVICE), "clock"),
    "rank shift": (lambda e, d: shift(e, d, pl.lit(True)), "clock"),
    "rank drift": (lambda e, d: drift(e, d, pl.lit(True)), "clock"),
    "back end": (rename_back_end, "--comm-pattern"),
}


def top(report, run=None):
    return next(((f.kind, f.rank) for f in report.findings if run in (None, f.run)), None)


@cache
def sound(path):
    return stallmap.build_report(profile_from(*events_of(path)))


def check(before, after, naming, run=None):
    new = " ".join(warning for warning in after.warnings if warning not in before.warnings)
    assert top(after, run) == top(before) or re.search(naming, new), (
        before.verdict,
        after.verdict,
        new,
    )


@pytest.mark.parametrize("seed", range(int(__import__("os").environ.get("SEEDS", 1))))
@pytest.mark.parametrize("name", DAMAGES)
@pytest.mark.parametrize("path", TRACES, ids=lambda path: path.name)
def test_damage_never_changes_the_verdict_in_silence(path, name, seed):
    dice, (damage, naming) = random.Random(f"{path.name}{name}{seed}"), DAMAGES[name]
    ranks, world_size = events_of(path)
    hit = list(ranks) if name == "back end" else [dice.choice(list(ranks))]
    damaged = ranks | {rank: damage(ranks[rank], dice) for rank in hit}
    check(sound(path), stallmap.build_report(profile_from(damaged, world_size)), naming)


JOBS = [
    *(
        TESTS / "fixtures/faults" / name
        for name in ("2-ddp-straggler", "2-ddp-input", "2-ddp-imbalance")
    ),
    TESTS / "fixtures/kineto/ddp_2ranks",
    CORPUS / "kineto/hta_two_ranks",
    CORPUS / "kineto/param_dlrm_8ranks",
]


@pytest.mark.corpus
@pytest.mark.parametrize("seed", range(12))
def test_a_file_of_another_job_never_changes_the_verdict_in_silence(seed, tmp_path):
    dice = random.Random(seed)
    job, other = dice.sample(JOBS, 2)
    files = [
        shutil.copy(path, tmp_path)
        for path in sorted(job.glob("*.json*"))
        if path.suffix != ".jsonl"
    ]
    before = stallmap.build_report(tmp_path)
    stranger = dice.choice([p for p in sorted(other.glob("*.json*")) if p.suffix != ".jsonl"])
    # It takes the place of one of the job's own files, or lies beside them.
    shutil.copy(stranger, dice.choice([dice.choice(files), tmp_path / f"a{stranger.name}"]))
    check(before, stallmap.build_report(tmp_path), "separate runs|apart|ties|no partner|in common")
