"""python -m benchmarks.tune [search] [loaders] [grain] [memory] [images] [audio] [text] [tokens]

Names narrow the run to those parts and examples.
"""

import sys

from benchmarks.harness import Scoreboard
from benchmarks.tune import loaders, memory, search
from benchmarks.tune.data import EXAMPLES

PARTS = {
    "search": search.run,
    "loaders": loaders.run,
    "grain": loaders.run_grain,
    "memory": memory.run,
}


def main(words: list[str]) -> None:
    if set(words) - {*PARTS, *EXAMPLES}:
        sys.exit(__doc__)
    board = Scoreboard()
    for name in [word for word in words if word in EXAMPLES] or EXAMPLES:
        for part in [word for word in words if word in PARTS] or PARTS:
            print(f"\n{name}: {part}", flush=True)
            PARTS[part](EXAMPLES[name], board)
    board.finish()


if __name__ == "__main__":
    main(sys.argv[1:])
