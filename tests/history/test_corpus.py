"""Real logs against their expected files."""

import json

import pytest

from stallmap.topics.history.analysis import gpu_health
from tests.conftest import CORPUS

pytestmark = pytest.mark.corpus
EXPECTED = {
    path.name.removesuffix(".expected.json"): json.loads(path.read_text())
    for path in sorted((CORPUS / "logs").glob("*.expected.json"))
}


def file_of(name):
    return next(p for p in (CORPUS / "logs").glob(f"{name}*") if ".expected" not in p.name)


@pytest.mark.parametrize("name", [name for name in EXPECTED if "attempts" in EXPECTED[name]])
def test_step_logs(name, seen):
    found, expected = seen(file_of(name)), EXPECTED[name]
    history = found.history
    assert history["attempts"] == expected["attempts"]
    assert history["median_step_ns"] == pytest.approx(expected["median_step_s"] * 1e9, rel=0.02)
    change = expected["change_point"]
    wanted = (
        [(pytest.approx(change["step"], abs=20), pytest.approx(change["after_s"] * 1e9, rel=0.02))]
        if change
        else []
    )
    assert [(point["step"], point["after_ns"]) for point in history["change_points"]] == wanted
    assert ("shift" in found.findings) == bool(change)
    assert ("drift" in found.findings) == ("rise" in expected["truth"])
    if beat := expected["periodic"]:
        first = history["periodic"][0]
        assert first["every"] == beat["every"]
        assert first["cause"] == beat["cause"].replace("data loading", "input")
        assert first["extra_ns"] == pytest.approx(beat["median_extra_s"] * 1e9, rel=0.06)


@pytest.mark.parametrize("name", [name for name in EXPECTED if "gpus" in EXPECTED[name]])
def test_gpu_logs(name, seen):
    found, expected = seen(file_of(name)), EXPECTED[name]
    assert [finding["device"] for finding in found.report["findings"]] == expected["slow_gpus"]
    for gpu in gpu_health(found.profile).summary.to_dicts():
        wanted = expected["gpus"][str(gpu["device"])]
        assert (gpu["samples"], gpu["busy_samples"]) == (wanted["samples"], wanted["busy_samples"])
        assert gpu["busy_clock_mhz"] == wanted["busy_median_clock_mhz"]
        assert gpu["max_power_w"] == wanted["max_power_w"]


def test_a_gpu_that_was_always_slow_does_not_explain_a_shift(seen):
    found = seen(file_of("steps_csv_slowdown"), file_of("smi_clock_pinned"))
    assert "does not explain the slowdown" in found.findings["slow_clock"]["evidence"][1]
