"""Steps for the tests. Workers import this, so it stays clear of pytest and torch."""

import os
import random
import signal
import time
from random import gauss

import numpy as np

OWN = np.random.default_rng()


def expand(number):
    return {"id": number, "name": f"item {number}", "x": np.full((3, 4), number % 256, np.uint8)}


def scale(sample, by=2):
    return {**sample, "x": sample["x"].astype(np.float32) * by}


def ragged(sample):
    return {**sample, "tail": (np.arange(sample["id"] % 4), b"raw")}


def windows(sample):
    for part in range(sample["id"] % 4):
        yield {**sample, "part": part}


def twice(sample):
    yield from (sample, sample)


def drop_fifths(sample):
    return sample if sample["id"] % 5 else None


def jitter(sample, rng):
    return {**sample, "x": sample["x"] + rng.random(4, np.float32)}


def jitter_globally(sample):
    return {**sample, "noise": (random.random(), np.random.rand(), gauss(0, 1), OWN.random())}


def sometimes(sample, rng):
    for _ in range(rng.integers(3)):
        yield sample


def misbehave(sample, how, at=7):
    if sample["id"] == at:
        if how == "raise":
            raise ValueError("bad pixel")
        if how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "exit":
            raise SystemExit(3)
        time.sleep(600)
    return sample


def die_once(sample, marker):
    if sample["id"] == 7 and os.path.exists(marker):
        os.unlink(marker)
        os.kill(os.getpid(), signal.SIGKILL)
    return sample


def burn(sample, seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass
    return sample


def inflate(sample):
    return {
        **sample,
        "x": np.random.default_rng(sample["id"]).integers(16, size=2**17, dtype=np.uint8),
    }


def mix_up(batch, rng):
    share = rng.random()
    return {"id": batch["id"], "x": share * batch["x"] + (1 - share) * batch["x"][::-1]}


def with_process(batch):
    return batch, os.getpid()
