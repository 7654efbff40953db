import json
import re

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


@pytest.mark.parametrize(
    ("path", "named", "advised"),
    [
        ("kineto/hta_amd_mi250", "aten::add_", "a kernel's first"),
        ("kineto/hta_no_distributed_info", "## backward ##", "that the trace lacks"),
        ("xplane/jax_mi300_conv.xplane.pb.gz", "block_until_ready", "Record every device"),
        ("xla/jax_mi300_conv.converted.trace.json.gz", "block_until_ready", "Record every device"),
        ("xplane/jax_mi300_legacy.xplane.pb.gz", "EnqueueExecution", "jax.jit"),
    ],
)
def test_host_time_that_is_not_the_users_code_is_named_as_what_it_is(corpus, path, named, advised):
    top = stallmap.diagnose(corpus / path)[0]
    assert (named in top.title, advised in top.advice) == (True, True)
    assert (top.basis, top.location) == ("bound", None)
    assert top.gain * 100 <= int(re.search(r"takes (\d+)%", top.title)[1])


def test_a_jax_trace_in_json_names_its_loader_as_an_xplane_does(corpus):
    top = stallmap.diagnose(corpus / "xla" / "jax_cpu_2dev_generated.trace.json.gz")[0]
    assert (top.cause, top.gain) == ("loader", pytest.approx(20 / 26.3, abs=0.01))
