import json

import pytest

import stallmap
from stallmap.topics.replay.summary import summaries

pytestmark = pytest.mark.corpus


@pytest.mark.parametrize(
    ("name", "place"), [("AR", ("straggler", 0, None)), ("ST", ("imbalance", None, 3))]
)
def test_pipeline_traces_get_the_published_cause_and_gain(corpus, name, place):
    paper = json.loads((corpus / "optrace" / f"trace-{name}.expected.json").read_text())
    profile = stallmap.load(corpus / "optrace" / f"trace-{name}.parquet")
    first = stallmap.diagnose(profile)[0]
    assert (first.kind, first.rank, first.stage) == place
    assert first.gain == pytest.approx(1 - 1 / paper["slowdown"], abs=0.03)
    assert summaries(profile)[0]["step_ns"] == pytest.approx(paper["mean_step_s"] * 1e9, rel=1e-4)


def test_a_real_loader_fix_is_predicted(corpus):
    before, after = (stallmap.diagnose(corpus / f"kineto/tb_resnet50_workers{n}") for n in (0, 4))
    assert before[0].kind == "input"
    assert "input" not in [finding.kind for finding in after]


def test_the_last_rank_to_arrive_is_counted(corpus):
    paper = json.loads((corpus / "kineto/param_dlrm_8ranks.expected.json").read_text())
    (summary,) = summaries(stallmap.load(corpus / "kineto/param_dlrm_8ranks"))
    counted = {str(rank["rank"]): rank["last"] for rank in summary["arrivals"]}
    assert counted == paper["cross_rank"]["arrived_last"]


@pytest.mark.parametrize("name", ["nanogpt_healthy_rank0", "deepseek_train"])
def test_busy_devices_get_no_gain(corpus, name):
    assert not any(finding.gain for finding in stallmap.diagnose(corpus / "kineto" / name))
