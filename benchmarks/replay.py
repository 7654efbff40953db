"""The replay against real jobs: its own error, published answers, and a real fix.

Run `python -m benchmarks.replay`. It needs the corpus.
"""

import json
import statistics
import sys
from pathlib import Path

import stallmap
from benchmarks.harness import CORPUS, Scoreboard
from stallmap.topics.replay.job.job import MOST_ERROR
from stallmap.topics.replay.summary import summaries

PUBLISHED = {"trace-AR": ("straggler", 0, None), "trace-ST": ("imbalance", None, 3)}


def timed_inputs() -> list[Path]:
    folders = [path for path in (CORPUS / "kineto").iterdir() if path.is_dir()]
    patterns = ("optrace/*.parquet", "xla/*.gz", "nsys/*.sqlite.gz")
    return sorted(folders + [path for pattern in patterns for path in CORPUS.glob(pattern)])


def replay_errors(board: Scoreboard) -> None:
    errors = []
    for path in timed_inputs():
        profile = stallmap.load(path, cache=False)
        found = [f"{f.kind} {f.gain:.2f}" for f in stallmap.diagnose(profile) if f.gain]
        for summary in summaries(profile):
            errors.append(summary["replay_error"])
            board.note(path.name, f"error {errors[-1]:.2%}; {', '.join(found) or 'no gain'}")
    board.at_most(f"median error of {len(errors)} runs", 100 * statistics.median(errors), 3, "%")
    board.note("mean error", f"{statistics.mean(errors):.2%}")
    board.note(f"runs over {MOST_ERROR:.0%}", str(sum(error > MOST_ERROR for error in errors)))


def published_answers(board: Scoreboard) -> None:
    for name, place in PUBLISHED.items():
        paper = json.loads((CORPUS / "optrace" / f"{name}.expected.json").read_text())
        first = stallmap.diagnose(CORPUS / "optrace" / f"{name}.parquet")[0]
        gain, found = 1 - 1 / paper["slowdown"], (first.kind, first.rank, first.stage)
        board.check(f"{name} kind, rank and stage", str(found), str(place), found == place)
        close = abs((first.gain or 0) - gain) <= 0.03
        board.check(f"{name} gain", f"{first.gain:.3f}", f"{gain:.3f} ± 0.03", close)


def real_fix(board: Scoreboard) -> None:
    before, after = (stallmap.load(CORPUS / f"kineto/tb_resnet50_workers{n}") for n in (0, 4))
    first = stallmap.diagnose(before)[0]
    board.check("ResNet-50, no workers", first.kind, "input", first.kind == "input")
    board.note("its gain", f"{first.gain:.3f}, from {first.gain_low:.3f} to {first.gain_high:.3f}")
    board.note("measured with 4 workers", f"{1 - (stallmap.compare(before, after).ratio or 0):.3f}")
    board.at_most(
        "ResNet-50, 4 workers: input", stallmap.what_if(after, without="input").gain, 0.05
    )


def last_to_arrive(board: Scoreboard) -> None:
    (summary,) = summaries(stallmap.load(CORPUS / "kineto" / "param_dlrm_8ranks"))
    top = summary["arrivals"][0]
    figure = f"rank {top['rank']}, at {top['last']} of {top['collectives']}"
    board.check("DLRM, last to arrive", figure, "rank 7", top["rank"] == 7)


def main() -> None:
    if not CORPUS.is_dir():
        sys.exit(f"this benchmark reads the real profiler files in {CORPUS}")
    board = Scoreboard()
    for part in (replay_errors, published_answers, real_fix, last_to_arrive):
        part(board)
    board.finish()


if __name__ == "__main__":
    main()
