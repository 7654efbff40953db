"""Whoever is asked, one input has one step time and one input wait."""

from pathlib import Path

import pytest

import stallmap
from stallmap.model import units
from stallmap.report.blocks import Stats
from tests.conftest import CORPUS

FIXTURES = Path(__file__).parent.parent / "fixtures"
KINDS = ("faults", "kineto", "nsys", "optrace", "recording")
INPUTS = [path for kind in KINDS for path in sorted((FIXTURES / kind).iterdir())]
REAL = [
    "kineto/param_dlrm_8ranks",
    "kineto/tb_resnet50_workers0",
    "kineto/hta_two_ranks",
    "xla/tf2_sagemaker_b.trace.json.gz",
]
STEP_LABELS = ("Mean step", "Step of the job", "Recording", "Before", "After")


def stats(result):
    blocks = (block for section in result._sections() for block in section.blocks)
    return [stat for block in blocks if isinstance(block, Stats) for stat in block.items]


@pytest.mark.parametrize(
    "path",
    [*INPUTS, *(pytest.param(CORPUS / name, marks=pytest.mark.corpus) for name in REAL)],
    ids=lambda path: path.name,
)
def test_findings_sections_comms_and_compare_agree(path):
    profile = stallmap.load(path)
    report = stallmap.build_report(profile)
    replays = report.to_dict()["replays"]
    assert len(replays) == bool(profile.ranks)
    for replay in replays:
        step, wait = replay["step_ns"], replay["input_wait_ns"]
        shown = stats(report)
        if replay["steps"]:
            comparison = stallmap.compare(profile, profile)
            side = comparison.to_dict()["before"]
            assert (side["mean_ns"], side["input_wait_ns"]) == pytest.approx((step, wait), abs=1)
            shown += stats(comparison)
            if profile.collectives.height:
                (comms,) = stallmap.comms(profile).to_dict()["runs"]
                assert comms.step_times.steady.mean_ns == pytest.approx(step, abs=1)
        steps = [stat.value for stat in shown if stat.label in STEP_LABELS]
        assert len(steps) >= 2
        assert set(steps) == {units.duration(step)}
        waits = {stat.value for stat in shown if stat.label == "Input wait"}
        assert waits == ({units.duration(wait)} if wait else set())
        for finding in report.findings:
            said = " ".join(finding.evidence)
            assert (
                finding.section != "replay" or finding.gain is None or units.duration(step) in said
            )
            assert finding.cause != "loader" or f"waits {units.duration(wait)}" in said


def test_a_log_without_timestamps_has_one_step_time_too():
    profile = stallmap.load(FIXTURES / "aicb" / "timed_log.csv")
    (comms,) = stallmap.comms(profile).to_dict()["runs"]
    step = comms.step_times.steady.mean_ns
    assert stallmap.compare(profile, profile).to_dict()["before"]["mean_ns"] == step
    assert units.duration(step) in " ".join(
        line for f in stallmap.diagnose(profile) for line in f.evidence
    )
