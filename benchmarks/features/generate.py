"""Seeded nvprof summaries and feature tables of made-up workloads."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from stallmap.topics.features.analysis.table import FeatureTable
from stallmap.topics.features.names import OP_MEASURES

Workload = Mapping[str, tuple[int, float]]
"""Each name's calls and mean microseconds. Names that start with `cu` are API calls."""


def summary_csv(workload: Workload, random: np.random.Generator) -> str:
    """One run, as `nvprof --csv --system-profiling on` prints it, with 3% noise on its times."""
    pid = random.integers(1000, 99999)
    lines = [
        f"=={pid}== NVPROF is profiling process {pid}, command: python train.py",
        f"=={pid}== Profiling application: python train.py",
        f"=={pid}== Profiling result:",
        '"Type","Time(%)","Time","Calls","Avg","Min","Max","Name"',
        ",%,ms,,us,us,us,",
    ]
    for kind, is_call in (("GPU activities", False), ("API calls", True)):
        rows = [
            (calls * (mean := usual * random.normal(1, 0.03)), calls, mean, name)
            for name, (calls, usual) in workload.items()
            if name.startswith("cu") == is_call
        ]
        whole = sum(row[0] for row in rows)
        for total, calls, mean, name in sorted(rows, reverse=True):
            spread = 0.1 * mean * (calls > 1)
            lines.append(
                f'"{kind}",{100 * total / whole:.6f},{total / 1e3:.6f},{calls},{mean:.3f},'
                f'{mean - spread:.3f},{mean + spread:.3f},"{name}"'
            )
    lines += ["", f"=={pid}== System profiling result:", '"","Device","Count","Avg","Min","Max"']
    for signal, usual in (("SM Clock (MHz)", 1380), ("Temperature (C)", 60), ("Power (mW)", 180e3)):
        mean = usual * random.normal(1, 0.02)
        lines.append(f'"{signal}","Tesla V100 (0)",50,{mean:.3f},{0.9 * mean:.0f},{1.1 * mean:.0f}')
    return "\n".join(lines) + "\n"


def write_folders(root: Path, workloads: Mapping[str, Workload], each: int, seed: int = 0) -> None:
    random = np.random.default_rng(seed)
    for label, workload in workloads.items():
        (root / label).mkdir(parents=True, exist_ok=True)
        for number in range(1, each + 1):
            file = root / label / f"run{number:0{len(str(each))}}.csv"
            file.write_text(summary_csv(workload, random))


def random_workloads(labels: int, kernels: int = 40) -> dict[str, Workload]:
    """Each runs its own half of a common stock of kernels, and the same 30 API calls."""
    random = np.random.default_rng(0)
    stock = [
        f"void net::layer_{n}<float, int=4>(float*, float const *, int)" for n in range(2 * kernels)
    ]
    calls = [f"cudaCall{number}" for number in range(30)]
    return {
        f"model{label}": {
            str(name): (int(random.integers(1, 200)), random.uniform(2, 900))
            for name in [*random.choice(stock, kernels, replace=False), *calls]
        }
        for label in range(labels)
    }


def table_with_gaps(rows: int, columns: int, labels: int = 10) -> FeatureTable:
    """Each label lacks about half of the kernels, so nearly every column needs filling."""
    random = np.random.default_rng(0)
    kernels = columns // len(OP_MEASURES)
    label_of = np.arange(rows) * labels // rows
    present = np.tile((random.random((labels, kernels)) < 0.5)[label_of], len(OP_MEASURES))
    names = tuple(f"{prefix}kernel_{n}(float*)" for prefix in OP_MEASURES for n in range(kernels))
    texts = tuple(f"model{label}" for label in label_of)
    values = np.where(present, random.random(present.shape), np.nan)
    files = tuple(f"run{row}.csv" for row in range(rows))
    return FeatureTable(files, texts, texts, names, values, dict.fromkeys(names, "gpu"))
