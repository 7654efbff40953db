"""What the race against the plain DataLoader showed."""

import polars as pl

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.topics.strategies.analysis import wording

OURS, THEIRS = "stallmap", "DataLoader"


def lost_race(race: pl.DataFrame, run: str | None) -> Finding | None:
    """The race's rows come fastest first."""
    if race.is_empty() or race["loader"][0] == OURS:
        return None
    best, ours = (
        race.row(0, named=True),
        race.row(by_predicate=pl.col("loader") == OURS, named=True),
    )
    ratio = units.show(best["throughput_sps"] / ours["throughput_sps"], "ratio")
    speed = wording.speed(best["throughput_sps"])
    data = f"{best['strategy']} in a list" if best["data"] == "list" else "the source"
    clear = best["throughput_min_sps"] > ours["throughput_max_sps"] and best["rounds"] > 1
    return Finding(
        kind="strategy",
        cause="dataloader",
        title=f"The plain DataLoader wins: {speed}, {ratio} the tuned loader",
        run=run,
        basis="measured",
        evidence=(
            f"It ran over {data} with {units.counted(best['workers'], 'worker')}, in turns with "
            f"the tuned loader, which gave {wording.speed(ours['throughput_sps'])}.",
            "It won every round." if clear else "The lead is within the noise of the rounds.",
        ),
        advice=(
            f"For speed alone, use DataLoader(num_workers={best['workers']}) over {data}. The "
            "tuned loader adds batches that follow from the seed, and resuming within an epoch."
        ),
        section="race",
    )
