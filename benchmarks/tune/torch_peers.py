"""Print the rates of stallmap's loader and of the best DataLoaders, for each form of an example."""

import itertools
import json
import sys
from contextlib import ExitStack
from functools import partial

from benchmarks.tune.data import BY_SAMPLE, EXAMPLES
from benchmarks.tune.timing import Epoch, count, race, rate
from benchmarks.tune.work import BATCH, works
from stallmap.tune.search.peer import Peer, Setting, Work
from stallmap.tune.shards.store import Shards

SETTINGS = [
    *(Setting(workers, by_torch) for workers in (0, 2) for by_torch in (False, True)),
    Setting(1, by_torch=True),
    Setting(2, by_torch=True, prefetch=4),
    Setting(3, by_torch=True),
]
FINALISTS = 3


def best_peers(all_work: dict[str, Work]) -> dict[str, Epoch]:
    """Several go on to the race, so that a noisy heat cannot put out the best."""

    def heat(holder: str, setting: Setting) -> float:
        return rate(Peer(all_work[holder], BATCH, setting).epoch, seconds=0.1)

    entries = sorted(itertools.product(all_work, SETTINGS), key=lambda entry: -heat(*entry))
    return {
        f"{holder}, {setting.workers} workers, prefetch {setting.prefetch}, stacked by "
        f"{'torch' if setting.by_torch else 'NumPy'}": Peer(all_work[holder], BATCH, setting).epoch
        for holder, setting in entries[:FINALISTS]
    }


def main(name: str) -> None:
    example, epochs = EXAMPLES[name], {}
    with ExitStack() as stack:
        peers = {}
        for form in example.forms:
            pipeline, folder = example.pipeline(form), example.shards(form)
            ours = stack.enter_context(pipeline.loader(folder, batch_size=BATCH, output="torch"))
            count(ours)
            epochs[form, "stallmap", ""] = partial(count, ours)
            split = Shards.open(folder, pipeline._recipe).split
            for steps in dict.fromkeys([BY_SAMPLE, form]):
                if (steps, split) not in peers:
                    peers[steps, split] = best_peers(works(example.pipeline(steps), folder))
                epochs |= {(form, steps, how): epoch for how, epoch in peers[steps, split].items()}
        rates = race({id(epoch): epoch for epoch in epochs.values()})
    print(json.dumps([(*key, rates[id(epoch)]) for key, epoch in epochs.items()]))


if __name__ == "__main__":
    main(sys.argv[1])
