"""Remake the demo's files: `python -m benchmarks.demo [RECORDING]`.

RECORDING is what `stallmap record` left of the demo's `train.py`. Without it, only the samples are
packed again. docs/walkthrough.md and its pictures show the recording, so update them with it.
"""

import gzip
import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

from benchmarks.harness import ROOT
from stallmap.api.reporting import demo_path

SAMPLES = {
    "gpu-trace": "kineto/ddp_2ranks",
    "all_reduce.log": "nccl_tests/all_reduce_8_ranks.log",
    "aicb.csv": "aicb/timed_log.csv",
    "nsys.sqlite": "nsys/two_gpus.sqlite",
    "slurm.out": "training_log/slurm-4711.out",
    "nvidia-smi.csv": "gpu_log/nvidia-smi.csv",
    "hang": "flight_recorder/stuck_loading",
    "leak": "memory_snapshot",
    "oom.log": "oom_log/job.log",
    "mindspore": "mindspore/slow_map",
    "timers/one-thread": "annarchy/rate_1thread",
    "timers/two-threads": "annarchy/rate_2threads",
    "presto": "presto/images",
    "labelled": "nvprof/labelled",
    "unlabelled.csv": "nvprof/new.csv",
}
"""Each sample's name in the manual, and the fixture that it is."""
_PUBLIC = ("schemaVersion", "distributedInfo", "baseTimeNanoseconds", "traceEvents")
_BOOKKEEPING = ("External id", "Record function id", "Ev Idx")


def pack_samples() -> None:
    with zipfile.ZipFile(demo_path() / "samples.zip", "w") as archive:
        for name, fixture in SAMPLES.items():
            top = ROOT / "tests" / "fixtures" / fixture
            for file in filter(Path.is_file, [top, *sorted(top.rglob("*"))]):
                undated = zipfile.ZipInfo((name / file.relative_to(top)).as_posix())
                archive.writestr(undated, file.read_bytes(), zipfile.ZIP_DEFLATED)


def keep_recording(recording: Path) -> None:
    """Every event, without the machine's name and paths."""
    target = demo_path() / "recording"
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir()
    trace = json.loads(gzip.decompress((recording / "rank0.trace.json.gz").read_bytes()))
    for event in trace["traceEvents"]:
        for key in _BOOKKEEPING:
            event.get("args", {}).pop(key, None)
    texts = {"rank0.trace.json": json.dumps({key: trace[key] for key in _PUBLIC}, separators=",:")}
    for file in recording.glob("*.jsonl"):
        name = "counters.jsonl" if file.name.startswith("counters.") else file.name
        texts[name] = re.sub(r'"/[^"]*/train\.py"', '"train.py"', file.read_text())
    for name, text in texts.items():
        (target / f"{name}.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    pack_samples()
    if sys.argv[1:]:
        keep_recording(Path(sys.argv[1]))
