"""Shards, and the batches that they give for a seed.

`python -m tests.releases.batches tests/releases/shards/COMMIT` pins a release's.
"""

import copy
import hashlib
import itertools
import json
import random
import sys
from pathlib import Path

import numpy as np

from stallmap import Pipeline
from tests.tune.values import exact

OWN = random.Random()


def window(number, length=6):
    return np.arange(length, dtype="<u2") + number * 100


# The stored steps are built in, so that no release of Python changes their fingerprints.
STORED = {
    "windows": Pipeline([[window(n * 4 + at) for at in range(n % 4)] for n in range(14)]).step(
        iter, deterministic=True
    ),
    "labelled": Pipeline([{"x": window(n), "label": n % 3} for n in range(21)]).step(
        copy.copy, deterministic=True
    ),
    "ragged": Pipeline([(window(n, 1 + n % 5), f"clip {n}") for n in range(21)]).step(
        copy.copy, deterministic=True
    ),
}


def with_rng(sample, rng):
    return sample, rng.random(2), rng.random(dtype=np.float32)


def with_globals(sample):
    return sample, random.random(), np.random.rand(), OWN.random()


def rarely_with_globals(sample):
    return sample, random.random() + np.random.rand() if "1200" in str(sample) else 0.0


def sometimes(sample, rng):
    yield from [sample] * int(rng.random() * 3)


def sometimes_with_globals(sample):
    for _ in range(random.randrange(3)):
        yield sample, np.random.rand()


ONLINE = {
    "nothing": [],
    "rng": [with_rng],
    "globals": [with_globals, with_rng],
    "rare": [rarely_with_globals],
    "fan-out": [sometimes, with_rng],
    "fan-out by globals": [sometimes_with_globals],
}
OPTIONS = {
    "plain": {"seed": 7},
    "by sample": {"seed": 2**70 + 1, "shuffle": "samples", "drop_last": True},
    "rank": {"seed": -3, "rank": 1, "world_size": 2},
}


def digest(folder, stored, online, options, **more):
    """Of eight epochs, in which every record is met again and again."""
    pipeline = STORED[stored]
    for step in ONLINE[online]:
        pipeline = pipeline.step(step)
    settings = {"workers": 0, "batch_size": 4, **OPTIONS[options], **more}
    with pipeline.loader(Path(folder, stored), **settings) as loader:
        batches = [exact(batch) for _ in range(8) for batch in loader]
    return f"{len(batches)} batches, {hashlib.sha256(repr(batches).encode()).hexdigest()[:16]}"


def digests(folder):
    cases = itertools.product(STORED, ONLINE, OPTIONS)
    return {", ".join(case): digest(folder, *case) for case in cases}


if __name__ == "__main__":
    for name, pipeline in STORED.items():
        pipeline.build(Path(sys.argv[1], name), shards=2, jobs=1)
    Path(sys.argv[1], "batches.json").write_text(json.dumps(digests(sys.argv[1]), indent=1) + "\n")
