"""Peak memory of building and of loading, with every worker, at one and ten times the data.

Shards that fit in memory are mapped. Their pages are the page cache's own, as they are when a file
is read, so for loading they are told apart from the memory that the processes hold.
"""

import shutil
import sys

from benchmarks.harness import STALLMAP, Scoreboard, measure
from benchmarks.tune.data import Example

SPLITS = {"images": "resize", "audio": "spectrogram", "text": "tokenise", "tokens": "tokenise"}
LOAD = """
import re, sys, psutil
from stallmap.tune.pipeline import pipeline_in_file
file, folder, shards, epochs = sys.argv[1:]
def held(process):
    status = open(f"/proc/{process.pid}/status").read()
    return sum(int(kb) for kb in re.findall(r"Rss(?:Anon|Shmem):\\s+(\\d+)", status)) * 1024 / 1e6
with pipeline_in_file(file, [folder]).loader(shards, workers=2) as loader:
    batches = (batch for _ in range(int(epochs)) for batch in loader)
    next(batches)
    family = [psutil.Process(), *psutil.Process().children()]
    print(max(sum(map(held, family)) for _ in batches))
"""


def run(example: Example, board: Scoreboard) -> None:
    peaks: dict[str, list[float]] = {"build": [], "load": []}
    for copies in (1, 10):
        folder, shards = example.folder(copies), example.shards("memory")
        shutil.rmtree(shards, ignore_errors=True)
        build = ["--build", shards, "--build-only", "--split", SPLITS[example.name]]
        peaks["build"].append(measure([*STALLMAP, "tune", example.file, folder, *build]).peak_mb)
        # The same number of batches at both sizes, since the largest one sets the buffers' size.
        load = [sys.executable, "-c", LOAD, example.file, folder, shards, str(10 // copies)]
        loaded = measure(load)
        peaks["load"].append(float(loaded.stdout))
        board.note(f"load at {copies}× the data, with mapped files", f"{loaded.peak_mb:.0f} MB")
        shutil.rmtree(shards)
    for name, (small, large) in peaks.items():
        label = f"{name}, {small:.0f} MB and at ten times the data {large:.0f} MB"
        board.at_most(label, large / small, 1.1, "×")
