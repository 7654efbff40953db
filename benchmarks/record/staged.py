"""A training whose functions time themselves, against which samplers are held.

`brief` is what a sampling thread gets wrong most easily: a little Python before each operator.
"""

import json
import sys
import time
from collections import Counter

import torch

spent: Counter[str] = Counter()
torch.set_num_threads(1)
weight = torch.nn.Parameter(torch.ones(256, 256))
numbers = list(range(150_000))


def brief() -> None:
    total = 0
    for number in range(8_000):
        total += number


def operators() -> None:
    (weight @ weight).sum().backward()


def locked() -> None:
    """One call that keeps the interpreter's lock for several intervals."""
    json.dumps(numbers)


def train(steps: int) -> None:
    optimizer = torch.optim.SGD([weight], lr=0)
    for _ in range(steps):
        for part in (*[brief, operators] * 20, locked):
            start = time.perf_counter()
            part()
            spent[part.__name__] += time.perf_counter() - start
        optimizer.step()


if __name__ == "__main__":
    train(int(sys.argv[1]))
    print(json.dumps(spent))
