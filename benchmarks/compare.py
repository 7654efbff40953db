"""How often `compare` raises a false alarm, and how often it catches a slowdown, in simulation."""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.harness import Scoreboard
from stallmap.model.measure import Measured, Series
from stallmap.topics.compare.analysis import Outcome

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

    def simulate(self, random: np.random.Generator, slowdown: float = 0.0) -> list[Series]:
        wander = random.normal(size=(self.steps, self.runs))
        for step in range(1, self.steps):
            fresh = np.sqrt(1 - self.correlation**2) * wander[step]
            wander[step] = self.correlation * wander[step - 1] + fresh
        times = np.exp(self.noise * wander + self.run_noise * random.normal(size=self.runs))
        times *= np.where(random.random(times.shape) < self.spikes, 3, 1)
        return [Series(str(n), STEP_NS * (1 + slowdown) * run) for n, run in enumerate(times.T)]


def rate(job: Job, slowdown: float, trials: int) -> float:
    """The share of trials called slower or, without a slowdown, called different at all."""
    random = np.random.default_rng(0)
    alarms = ("slower",) if slowdown else ("slower", "faster")
    pairs = ((job.simulate(random), job.simulate(random, slowdown)) for _ in range(trials))
    outcomes = (Outcome(Measured("step time", "step", *pair, warms_up=True)) for pair in pairs)
    return sum(outcome.verdict in alarms for outcome in outcomes) / trials


def main() -> None:
    board, trials, job = Scoreboard(), 1000, Job()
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
        board.at_most(f"false alarms, {name}", 100 * rate(case, 0, trials), 5, "%")
    board.at_least("10% slowdowns caught, independent steps", 100 * rate(job, 0.1, trials), 90, "%")
    for name, case in list(promised.items())[1:]:
        board.note(f"10% slowdowns caught, {name}", f"{rate(case, 0.1, trials):.1%}")
    # What one run cannot show.
    offset = rate(replace(job, run_noise=0.03), 0, trials)
    board.note("false alarms, 1 run a side, 3% apart", f"{offset:.1%}")
    board.finish()


if __name__ == "__main__":
    main()
