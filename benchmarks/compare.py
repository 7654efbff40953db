"""How often `compare` raises a false alarm, and how often it catches a slowdown.

docs/benchmarks/compare.md has the method.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import numpy as np

import stallmap
from benchmarks.harness import CORPUS, Scoreboard
from stallmap.model.measure import Measured, Series
from stallmap.topics.compare.analysis import Outcome
from stallmap.topics.history.analysis import history

TRIALS = 1000
FAIL_OVER = 5
STEP_NS = 100e6


@dataclass(frozen=True)
class Job:
    steps: int = 20
    noise: float = 0.05
    """The standard deviation of a step's logarithm."""
    correlation: float = 0.0
    """Between one step and the next."""
    spikes: float = 0.0
    """The chance that a step takes three times as long."""
    runs: int = 1
    run_noise: float = 0.0
    checkpoint_every: int | None = None
    """They add a tenth to the job's time, and their lengths vary by 20%."""

    def simulate(self, random: np.random.Generator, slowdown: float = 0.0) -> list[Series]:
        wander = random.normal(size=(self.steps, self.runs))
        for step in range(1, self.steps):
            fresh = np.sqrt(1 - self.correlation**2) * wander[step]
            wander[step] = self.correlation * wander[step - 1] + fresh
        times = np.exp(self.noise * wander + self.run_noise * random.normal(size=self.runs))
        times *= np.where(random.random(times.shape) < self.spikes, 3, 1)
        if every := self.checkpoint_every:
            saving = times[random.integers(every) :: every]
            saving += 0.1 * every * random.normal(1, 0.2, saving.shape)
        return [Series(str(n), STEP_NS * (1 + slowdown) * run) for n, run in enumerate(times.T)]


HISTORY = Job(steps=500, noise=0.08, correlation=0.8)
"""As noisy as the noisiest training log of the corpus, which `_real_logs` prints."""


def judged(before: list[Series], after: list[Series]) -> Outcome:
    return Outcome(Measured("step time", "step", before, after, warms_up=True))


def outcomes(before: Job, after: Job, slowdown: float, trials: int) -> Iterator[Outcome]:
    random = np.random.default_rng(0)
    for _ in range(trials):
        yield judged(before.simulate(random), after.simulate(random, slowdown))


def rate(job: Job, slowdown: float, trials: int = TRIALS) -> float:
    """The share that trip the gate or, without a slowdown, are called different at all."""
    found = outcomes(job, job, slowdown, trials)
    if slowdown:
        return _tripped(found)
    return float(np.mean([outcome.verdict in ("slower", "faster") for outcome in found]))


def checkpoints_caught(job: Job, every: int, trials: int = TRIALS) -> float:
    return _tripped(outcomes(job, replace(job, checkpoint_every=every), 0, trials))


def settled(job: Job, slowdown: float, trials: int = TRIALS) -> float:
    """The share of open cases that get a verdict when they are measured again as advised."""
    random = np.random.default_rng(1)
    needs = (outcome.needed for outcome in outcomes(job, job, slowdown, 100 * trials))
    longer = (replace(job, **{n.unit: n.count}) for n in islice(filter(None, needs), trials))
    again = (judged(own.simulate(random), own.simulate(random, slowdown)) for own in longer)
    return float(np.mean([outcome.verdict != "inconclusive" for outcome in again]))


def _tripped(found: Iterator[Outcome]) -> float:
    return float(np.mean([outcome.slower_by_over(FAIL_OVER) for outcome in found]))


def _histories(board: Scoreboard) -> None:
    board.at_most("history, false alarms", 100 * rate(HISTORY, 0), 5, "%")
    board.at_least("history, 10% slowdowns caught", 100 * rate(HISTORY, 0.1), 95, "%")
    for every in (10, 50, 150):
        name, saving = f"checkpoints every {every} steps", replace(HISTORY, checkpoint_every=every)
        board.at_least(f"added {name}, caught", 100 * checkpoints_caught(HISTORY, every), 95, "%")
        board.at_most(f"{name} on both sides, false alarms", 100 * rate(saving, 0), 5, "%")
    board.note("only two added checkpoints, caught", f"{checkpoints_caught(HISTORY, 250):.1%}")
    for name, job in {
        "15% noise": replace(HISTORY, noise=0.15),
        "1 run a side, 3% apart": replace(HISTORY, run_noise=0.03),
        "5 runs a side, 3% apart": replace(HISTORY, runs=5, run_noise=0.03),
    }.items():
        figures = f"{rate(job, 0):.1%} false alarms, {rate(job, 0.1):.1%} caught"
        board.note(f"history, {name}", figures)


def _traces(board: Scoreboard) -> None:
    job = Job()
    promised = {
        "independent steps": job,
        "correlation 0.5": replace(job, correlation=0.5),
        "correlation 0.8": replace(job, correlation=0.8),
        "correlation 0.9": replace(job, correlation=0.9),
        "6 steps, correlation 0.8": replace(job, steps=6, correlation=0.8),
        "100 steps, correlation 0.8": replace(job, steps=100, correlation=0.8),
        "1 step in 20 takes 3 times as long": replace(job, spikes=0.05),
        "40% noise": replace(job, noise=0.4),
        "3 runs a side, 3% apart": replace(job, runs=3, run_noise=0.03),
    }
    for name, case in promised.items():
        board.at_most(f"false alarms, {name}", 100 * rate(case, 0), 5, "%")
    board.at_least("10% slowdowns caught, independent steps", 100 * rate(job, 0.1), 90, "%")
    for name, case in list(promised.items())[1:]:
        board.note(f"10% slowdowns caught, {name}", f"{rate(case, 0.1):.1%}")
    for name in ("correlation 0.8", "3 runs a side, 3% apart"):
        share = settled(promised[name], 0.05)
        board.note(f"open cases settled as advised, {name}", f"{share:.1%}")


def _real_logs(board: Scoreboard) -> None:
    """Each stretch of a real job against the next, as it is and slowed by 10%."""
    noises, pairs = [], []
    for expected in sorted((CORPUS / "logs").glob("*.expected.json")):
        (path,) = set(expected.parent.glob(expected.name.partition(".")[0] + "*")) - {expected}
        if (steps := stallmap.load(path).memo(history)) is None or steps.rows.height < 2:
            continue
        calm = np.log(steps.rows["calm_ns"].to_numpy())
        noises.append(np.median([part.std() for part in _stretches(calm) or [calm]]))
        if steps.rows["timed_steps"].max() == 1:
            pairs += pairwise(_stretches(steps.rows["step_ns"].to_numpy()))
    spread = f"{min(noises):.1%} to {max(noises):.1%}, median {np.median(noises):.1%}"
    board.note(f"noise of {len(noises)} real logs", spread)
    for factor, name in ((1, "unchanged"), (1.1, "slowed by 10%")):
        found = [judged([Series("", old)], [Series("", new * factor)]) for old, new in pairs]
        tripped = sum(outcome.slower_by_over(FAIL_OVER) for outcome in found)
        differ = sum(outcome.verdict in ("slower", "faster") for outcome in found)
        board.note(f"{len(found)} real pairs, {name}", f"{tripped} trip the gate, {differ} differ")


def _stretches(times: np.ndarray) -> list[np.ndarray]:
    return list(times[: len(times) // HISTORY.steps * HISTORY.steps].reshape(-1, HISTORY.steps))


def main() -> None:
    board = Scoreboard()
    _histories(board)
    _traces(board)
    if CORPUS.exists():
        _real_logs(board)
    board.finish()


if __name__ == "__main__":
    main()
