"""The tuned loader beside the best DataLoader, and Grain."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.harness import ROOT, Scoreboard, workspace
from benchmarks.tune.data import BATCHED, BY_SAMPLE, Example
from stallmap.tune.pipeline import tune_pipeline

GRAIN = "grain==0.2.19"


def run(example: Example, board: Scoreboard) -> None:
    images = example.name == "images"
    for form in example.forms:
        shutil.rmtree(example.shards(form), ignore_errors=True)
        tuning = tune_pipeline(example.pipeline(form), build=example.shards(form))
        board.note(f"{form}, tuned", "; ".join([tuning.best["label"], *tuning.warnings]))
        if form == BY_SAMPLE:
            tuned, online = (
                tuning.race.filter(which)["throughput_sps"][0]
                for which in (pl.col("loader") == "stallmap", pl.col("data") == "source")
            )
            name = f"over the online DataLoader's {online:,.0f} samples/s, in the search's race"
            board.at_least(name, tuned / online, 8 if images else 1, "×")
    best: dict[tuple[str, str], float] = {}
    for form, loader, how, rate in _rates(sys.executable, "torch_peers", example):
        who = loader if loader == "stallmap" else f"DataLoader with {loader}'s steps, {how}"
        board.note(f"{form}'s split, {who}", f"{rate:,.0f} samples/s")
        best[form, loader] = max(rate, best.get((form, loader), 0))
    for name, form, steps, target in (
        ("over the best DataLoader", BY_SAMPLE, BY_SAMPLE, 1.5 if images else 1),
        ("batched, over the best DataLoader with steps by sample", BATCHED, BY_SAMPLE, 2),
        ("batched, over the best DataLoader with the same batched steps", BATCHED, BATCHED, 2),
    ):
        if form in example.forms:
            board.at_least(name, best[form, "stallmap"] / best[form, steps], target, "×")


def run_grain(example: Example, board: Scoreboard) -> None:
    """On the split that `run` built."""
    rate, setting = _rates(_grain_python(), "grain_peer", example)
    board.note("Grain, over a list", f"{rate:,.0f} samples/s ({setting})")


def _rates(python: str | Path, module: str, example: Example) -> Any:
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
