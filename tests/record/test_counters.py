"""The file of machine counters: sampling it, reading it, and its section of the report."""

import json
import subprocess
import sys
import threading

import pytest

import stallmap
from stallmap.model.tables.settings import settings_of
from stallmap.record import machine
from stallmap.record.counter_log import CounterLog
from stallmap.report.blocks import Chart, Stats, Table, Text
from stallmap.topics.machine import section as counters
from stallmap.topics.machine.analysis import machine_load, over_time


@pytest.fixture
def v1(fixtures):
    return fixtures / "recording" / "v1.jsonl"


def blocks(path, kind):
    (section,) = counters.sections(stallmap.load(path))
    return [block for block in section.blocks if isinstance(block, kind)]


def test_version_1_is_read(v1):
    profile = stallmap.load(v1)
    busy = profile.counters.filter(name="cpu_busy")
    assert busy["value"].to_list() == [10, 20, 100, 85]
    assert (busy["unit"][0], busy["time_ns"][0]) == ("%", 1_700_000_001_000_000_000)
    assert profile.steps.select("step", "duration_ns").rows() == [(5, 10**9), (6, 5 * 10**8)]
    assert "died before" in profile.warnings[0]


def test_a_later_version_is_refused(v1, tmp_path):
    (tmp_path / "new").write_text(v1.read_text().replace('"version":1', '"version":2'))
    with pytest.raises(stallmap.InputError, match=r"line 1: .*version 2.*upgrade"):
        stallmap.load(tmp_path / "new")


def test_damaged_lines_are_counted_and_the_rest_kept(v1, tmp_path):
    text = v1.read_text().replace("1700000002000000000,", "9" * 30 + ",", 1)
    (tmp_path / "cut").write_text(text[:-10])
    profile = stallmap.load(tmp_path / "cut")
    assert profile.sources[0].skipped_records == 2
    assert "first line 3" in profile.warnings[-1]
    assert profile.counters.filter(name="cpu_busy")["value"].to_list() == [10, 100, 85]


def test_means_weigh_each_sample_by_its_part_of_the_captured_steps(v1):
    (stats,) = blocks(v1, Stats)
    shown = {stat.label: (stat.value, stat.detail) for stat in stats.items}
    assert shown["CPU busy"] == ("95.0%", "peak 100.0%")  # a second at 100, and half of one at 85
    assert shown["Cores used by the job"] == ("7.5", "peak 8, of 8")
    assert shown["Disk read"] == ("2.00 MB/s", "peak 3.00 MB/s")
    assert "95% busy" in blocks(v1, Text)[-1].text


def test_each_resource_has_a_chart_that_marks_the_capture(v1):
    charts = blocks(v1, Chart)
    assert [chart.title for chart in charts] == ["CPU", "Memory", "Disk", "Network"]
    assert set(charts[0].series[-1].x) == {10**9, 25 * 10**8}


def test_machines_join_one_run_and_are_told_apart(v1, tmp_path):
    (tmp_path / "counters.a.jsonl").write_text(v1.read_text())
    idle = v1.read_text().replace('"cpu_busy":100.0', '"cpu_busy":40.0').splitlines()[:5]
    (tmp_path / "counters.b.jsonl").write_text("\n".join(idle))
    (table,) = blocks(tmp_path, Table)
    assert table.frame["source"].to_list() == ["counters.a.jsonl", "counters.b.jsonl"]
    assert table.frame["cpu_busy"].to_list() == pytest.approx([95, 55])
    points = over_time(machine_load(stallmap.load(tmp_path)), "cpu_busy", 100)
    assert points.select("mean", "highest").row(2) == (70, 100)


def test_a_long_recording_is_thinned(v1, tmp_path):
    samples = (
        json.dumps({"entry": "gauges", "time_ns": at * 10**9, "values": {"cpu_busy": at % 2}})
        for at in range(5000)
    )
    (tmp_path / "long").write_text("\n".join([v1.read_text().splitlines()[0], *samples]))
    (chart,) = blocks(tmp_path / "long", Chart)
    assert 500 < len(chart.series[0].x) <= 600
    assert chart.series[0].y.mean() == pytest.approx(0.5, abs=0.01)
    assert "mean of several" in chart.note


def test_the_sampler_counts_the_memory_of_descendants():
    def job_memory():
        samples, arrived = [], threading.Event()
        with machine.Sampler(lambda sample: (samples.append(sample), arrived.set()), 0.05):
            arrived.wait()
        assert set(samples[0].values) <= set(machine.UNITS)
        return samples[0].values["job_memory"]

    hold = [sys.executable, "-c", "held = b'x' * 200_000_000; print(flush=True); input()"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        with_child = job_memory()
        child.communicate(b"\n")
    assert with_child - job_memory() > 150e6


def test_one_recorder_on_a_host_samples(tmp_path):
    first = CounterLog(tmp_path)
    code = (
        "import pathlib, sys; from stallmap.record.counter_log import CounterLog; "
        "print(CounterLog(pathlib.Path(sys.argv[1])).is_sampler)"
    )
    second = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True)
    first.close()
    assert (first.is_sampler, second) == (True, "False\n")
    assert [len(file.read_text().splitlines()) for file in tmp_path.iterdir()] == [1]


def test_the_visible_gpus_are_read_through_nvml(tmp_path, monkeypatch):
    """Without a driver, only the library's calls into it are replaced."""
    nvml = pytest.importorskip("pynvml")

    def unsupported(*_):
        raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)

    calls = {
        "Init": lambda: None,
        "DeviceGetCount": lambda: 4,
        "DeviceGetHandleByIndex": lambda index: index,
        "DeviceGetUUID": lambda gpu: f"GPU-{gpu}abc",
        "DeviceGetClockInfo": lambda gpu, _: 1000 + gpu,
        "DeviceGetPowerUsage": lambda _: 250_500,
        "DeviceGetCurrentClocksThrottleReasons": lambda gpu: 0x20 * (gpu == 1),
        "DeviceGetTemperature": unsupported,
    }
    for name, call in calls.items():
        monkeypatch.setattr(nvml, f"nvml{name}", call)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, GPU-1a,9,0")
    log = CounterLog(tmp_path)
    log.add_sample(machine.Sample(10**18, {}))
    log.close()
    rows = stallmap.load(tmp_path).counters

    def values(name):
        return rows.filter(name=name).select("device", "value").rows()

    assert values("gpu_clock") == [(0, 1003), (1, 1001)]
    assert values("gpu_power") == [(0, 250.5), (1, 250.5)]
    assert values("gpu_limited_by_sw_thermal_slowdown") == [(0, 0), (1, 1)]
    assert values("gpu_temperature") == []


def test_a_probe_file_of_version_1_is_read(fixtures):
    profile = stallmap.load(fixtures / "recording" / "probe-v1.jsonl")
    rows = profile.table("samples").select("thread", "function", "line", "duration_ns").rows()
    assert rows[:2] == [("training", "log_metrics", 41, 3e7), ("training", "<module>", 50, 5e6)]
    assert rows[-1] == ("worker", None, None, 5e6)
    assert settings_of(profile.facts)["unprofiled_step_ns"] == 58_000_000


@pytest.mark.parametrize(
    ("figures", "said"),
    [
        ({"profiled_step_ns": 62_000_000}, None),
        ({"profiled_step_ns": 87_000_000}, "50% slower than the others: 87.00 ms against 58.00"),
        ({"profiled_step_ns": 87_000_000, "unprofiled_steps": 3}, None),
        ({"peak_memory_before_bytes": 10**9, "peak_memory_after_bytes": 2 * 10**9}, "peak memory"),
        (
            {"step_before_ns": 100, "step_after_ns": 115, "cupti_detached": False},
            "15% slower",
        ),
        ({"step_before_ns": 100, "step_after_ns": 115}, None),
    ],
)
def test_a_costly_capture_gets_a_warning_with_its_figure(fixtures, tmp_path, figures, said):
    later = json.dumps({"entry": "settings", "values": {"unprofiled_steps": 20} | figures})
    (tmp_path / "probe").write_text((fixtures / "recording" / "probe-v1.jsonl").read_text() + later)
    warnings = stallmap.build_report(tmp_path / "probe").warnings
    assert [said in warning for warning in warnings] == ([True] if said else [])


def test_the_settings_are_shown_with_the_machine(v1):
    (table,) = blocks(v1.parent, Table)
    assert ("gc_frozen", "False") in table.frame.select("name", "value").rows()
