"""FLOPs, times and verdicts on real traces."""

import json
from pathlib import Path

import polars as pl
import pytest

import stallmap
from tests.conftest import CORPUS

pytestmark = pytest.mark.corpus
SUFFIX = ".efficiency.json"


@pytest.mark.parametrize("path", sorted(CORPUS.glob(f"*/*{SUFFIX}")), ids=lambda path: path.name)
def test_flops_are_exact_and_times_agree(path):
    expected = json.loads(path.read_text())
    work = stallmap.load(str(path).removesuffix(SUFFIX), jobs=1).table("work")
    counted = work.filter(pl.col("name").is_in(expected["method"]["counted_names"]))
    found = {(Path(key[0]).name, key[1]): rows for key, rows in counted.group_by("source", "name")}
    wanted = {
        (file, name): facts
        for file, own in expected["files"].items()
        for name, facts in own["operators"].items()
    }
    assert found.keys() == wanted.keys()
    for key, facts in wanted.items():
        rows, timed = found[key], found[key].drop_nulls("device_ns")
        assert (rows.height, timed.height) == (facts["count"], facts["timed_count"]), key
        assert rows["device_ns"].sum() == pytest.approx(facts["device_ns"], rel=0.001), key
        if facts["flops"] is None:
            assert rows["flops"].is_null().all()
        else:
            assert rows["flops"].sum() == facts["flops"], key
            assert timed["flops"].sum() == facts["timed_flops"], key


def causes(path):
    return [finding.cause for finding in stallmap.diagnose(CORPUS / path)]


@pytest.mark.parametrize("path", ["kineto/hta_ns_resolution", "../cases/fp32_gemm_silent"])
def test_fp32_comes_first(path):
    assert causes(path)[0] == "precision"


def test_the_casts_that_a_real_fix_removed():
    assert "copies" in causes("pairs/compiled_dequant/before")
    assert "copies" not in causes("pairs/compiled_dequant/after")


@pytest.mark.parametrize(
    "case", ["deepseek_train", "tl_b200_eager", "tl_h100_bert", "tl_mi300_bert"]
)
def test_16_bits_are_not_blamed(case):
    assert "precision" not in causes(f"kineto/{case}")


def test_a_well_tuned_job_gets_its_mfu_and_no_nagging():
    report = stallmap.build_report(stallmap.load(CORPUS / "kineto/nanogpt_healthy_rank0")).to_dict()
    assert 0.3 < report["efficiency"][0]["mfu"] < 0.5
    assert not [finding for finding in report["findings"] if finding["kind"] == "efficiency"]
