"""The tuned loader beside torch's DataLoader, Grain and a plain loop."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

from benchmarks.harness import ROOT, Scoreboard, workspace
from benchmarks.tune.data import Example
from stallmap.tune.pipeline import tune_pipeline

GRAIN = "grain==0.2.19"
IMAGE_TARGETS = {"DataLoader, online": 8.0}


def run(example: Example, board: Scoreboard) -> None:
    tuning = tune_pipeline(example.pipeline(), build=example.shards("tuned"))
    board.note("tuned", tuning.best["label"])
    rates = _rates(sys.executable, "torch_peers", example) | _rates(
        _grain_python(), "grain_peer", example
    )
    ours = rates["stallmap"][0]
    for name, (rate, setting) in rates.items():
        board.note(name, f"{rate:,.0f} samples/s ({setting})")
    for name, (rate, _) in rates.items():
        if name.startswith("DataLoader"):
            target = IMAGE_TARGETS.get(name, 1.5) if example.name == "images" else 1.0
            board.at_least(f"stallmap over {name}", ours / rate, target, "×")


def _rates(python: str | Path, module: str, example: Example) -> dict[str, tuple[float, str]]:
    """In a process without Polars' threads, since the peers fork."""
    command = [python, "-m", f"benchmarks.tune.{module}", example.name]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=ROOT).stdout)


def _grain_python() -> Path:
    """Grain's own environment, which falls back on ours for the examples' imports."""
    home = workspace("tune") / "grain"
    python = home / "bin" / "python"
    link = Path(sysconfig.get_path("purelib", vars={"base": home})) / "stallmap-benchmark.pth"
    if not link.exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        link.write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    if not any(link.parent.glob("grain-*")):
        subprocess.run([python, "-m", "pip", "install", "-q", GRAIN], check=True)
    return python
