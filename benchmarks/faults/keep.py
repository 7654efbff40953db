"""Copy some of the lab's recordings into the tests. Run it as a module."""

import gzip
import json
import re
import shutil
from pathlib import Path

from benchmarks.faults.cases import CASES
from benchmarks.faults.running import kept_gain
from benchmarks.frameworks import frameworks_python
from benchmarks.harness import ROOT, workspace

_JOBS = (
    "plain+images",
    "plain+short-epochs",
    "plain+metrics",
    "plain+checkpoint",
    "plain+heap",
    "plain+made-in-loop",
    "lit+evaluation",
    "text+max-length",
    "parallel+big-batch",
    "parallel+metrics",
)
KEPT = [case for case in CASES if case.job in _JOBS]
FOLDER = ROOT / "tests" / "replay" / "recordings"
_PRIVATE = ("traceName", "host_name", "trace_id")


def copy_scrubbed(recording: Path, target: Path) -> None:
    """Without the machine's name and paths, and without operators' parts and arguments."""
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    for file in recording.glob("rank*.gz"):
        trace = json.loads(gzip.decompress(file.read_bytes()))
        trace["traceEvents"] = _outermost(trace["traceEvents"])
        public = {key: value for key, value in trace.items() if key not in _PRIVATE}
        _write(target / file.name, json.dumps(public, separators=(",", ":")))
    for file in recording.glob("rank*.probe.jsonl"):
        text = re.sub(r'"/[^"]*/benchmarks/', '"benchmarks/', file.read_text())
        _write(target / f"{file.name}.gz", text)


def _outermost(events: list[dict]) -> list[dict]:
    kept, busy_until = [], {}
    spans = (event for event in events if event.get("ph") == "X")
    for event in sorted(spans, key=lambda event: (event["ts"], -event["dur"])):
        is_operator = event.get("cat") == "cpu_op" and not event["name"].startswith("c10d")
        if is_operator and event["ts"] < busy_until.get(event["tid"], 0):
            continue
        if is_operator:
            busy_until[event["tid"]] = event["ts"] + event["dur"]
            event.pop("args", None)
        kept.append(event)
    return kept


def _write(path: Path, text: str) -> None:
    path.write_bytes(gzip.compress(text.encode(), mtime=0))


def main() -> None:
    lab = workspace("faults")
    for case in KEPT:
        copy_scrubbed(lab / case.job, FOLDER / case.job)
    gains = {case.job: round(kept_gain(frameworks_python(), case), 3) for case in KEPT}
    (FOLDER / "gains.json").write_text(json.dumps(gains, indent=1) + "\n")


if __name__ == "__main__":
    main()
