"""Run the baseline and the fixes in turn, until their gains are known or the time is spent."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stallmap.model import units
from stallmap.model.errors import UsageError
from stallmap.model.noise import LEAST_STEPS
from stallmap.model.statistics import Floats
from stallmap.record.brief import Entry, Runner
from stallmap.record.endings import Failure, Run
from stallmap.record.probe.trial.fixes import WORTH_A_TRIAL, Proposal
from stallmap.record.probe.trial.order import NUDGED, RESEEDED
from stallmap.topics.fixes.analysis.outcome import Arm, Baseline, judge
from stallmap.topics.fixes.analysis.timing import Turns, period, turns_for

AS_IT_IS = "as it is"
LONGEST_START_S = 1800
TIGHT = 0.02
"""Half the width of an interval that is good enough."""
FEWEST_RUNS = 3
"""Of a fix, before its interval is trusted to be tight."""
_WARMUP, _FEWEST_STEPS, _MOST_STEPS = 4, 8, 2000
_TIMED_S, _SCOUTING_S = 2.0, 7.0
_TIMES_THE_BASELINE, _LEAST_PATIENCE_S = 5, 60
_ENDED_EARLY = "it ended before it had made its steps"


class _Done(NamedTuple):
    name: str
    entry: Entry
    run: Run

    def __str__(self) -> str:
        return f"run {self.entry.log.stem}, {self.name}"


class Race:
    """Its state is whole after each run, so an interruption loses only the runs under way."""

    def __init__(
        self,
        runner: Runner,
        proposals: Sequence[Proposal],
        logs: Path,
        say: Callable[[str], None],
        *,
        prefetched: int = 0,
        on_device: bool = False,
    ) -> None:
        """`prefetched` is how many batches the script's own workers can hold.

        Runs on a device take no turns: each would empty its queue, which hides the host's work.
        """
        self._on_device = on_device
        self._runner, self._logs, self._say = runner, logs, say
        self.baseline = Baseline()
        self.arms = [Arm([proposal]) for proposal in proposals]
        self._joint: dict[frozenset[str], Arm] = {}
        self.ran_out_of_time = False
        self._prefetched = max(prefetched, *(proposal.prefetched for proposal in proposals))
        self.warmup = _WARMUP + self._prefetched
        self.steps = 0
        self.turns: Turns | None = None
        self._room = 1
        self._runs = 0
        self._wall_s: dict[str, float] = {}
        self._draws_anew = any(proposal.draws_anew for proposal in proposals)

    def run(self, step_s: float, epoch: int | None, steps: int | None, deadline: float) -> None:
        """Every fix runs once, however late that is."""
        self._scout(step_s, epoch, steps, deadline)
        while field := self._field(deadline):
            number = len(self.baseline.steps_ns) - 1
            if self.turns:
                self._in_turns(field[: self._room - 1], number, self.turns)
            else:
                first = number % len(field)  # no fix always follows the same one
                self._one_by_one(field[first:] + field[:first], number)

    def winners(self) -> list[Arm]:
        """Best first, with one variant of each fix."""
        judged = ((judge(arm, self.baseline), arm) for arm in self.arms)
        best: dict[str, Arm] = {}
        for tried, arm in sorted(judged, key=lambda pair: pair[0].rank):
            if tried.status == "faster":
                own = arm.proposal
                best.setdefault(own.name if own.fix == "own" else own.fix, arm)
        return list(best.values())

    def together(self) -> Arm | None:
        """All the winners at once."""
        if len(winners := self.winners()) < 2:
            return next(iter(winners), None)
        names = frozenset(arm.proposal.name for arm in winners)
        return self._joint.setdefault(names, Arm([arm.proposal for arm in winners]))

    def _scout(self, step_s: float, epoch: int | None, steps: int | None, deadline: float) -> None:
        """The first baseline is longer. It shows what recurs, and so how long the others are."""
        fewest = max(_FEWEST_STEPS, 2 * self._prefetched)
        self.steps = steps or min(max(round(_SCOUTING_S / step_s), 2 * fewest), _MOST_STEPS)
        done = self._alone(AS_IT_IS, self._entry(AS_IT_IS)._replace(asks_room=not self._on_device))
        self._check(run := done.run, 0)
        if (made := len(run.ranks[0].ends_ns)) < self.warmup + _FEWEST_STEPS:
            self.warmup = max(made // 3, 1)
        seen = self._steps_of(run)
        if len(seen) < LEAST_STEPS:
            raise UsageError(f"the command makes {units.counted(made, 'step')}, too few to time")
        most = _MOST_STEPS if len(seen) == self.steps and not steps else len(seen)
        step_s, start_s = seen.mean() / 1e9, run.wall_s - seen.sum() / 1e9
        cycle = period(seen)
        if epoch and math.lcm(cycle, epoch) <= len(seen):  # workers begin each epoch empty
            cycle = math.lcm(cycle, epoch)
        wanted = steps or max(fewest, max(_TIMED_S, start_s / 2) / step_s)
        self.steps = min(math.ceil(wanted / cycle), len(seen) // cycle) * cycle
        self.baseline.period = cycle
        self._keep_baseline(0, done, seen)
        if run.room > 1:
            wanted = max(self.steps, self._lasting_s(start_s, deadline) / step_s)
            self._room = run.room
            self.turns = turns_for(wanted, most, step_s, cycle, self._prefetched)
        made = self.turns.steps if self.turns else self.steps
        self._wall_s[AS_IT_IS] = start_s + made * step_s

    def _lasting_s(self, start_s: float, deadline: float) -> float:
        """Of a run in turns. Those leave little noise between runs, so a few long ones say most."""
        runs = FEWEST_RUNS * (1 + len(self.arms) + (len(self.arms) > 1))
        return min((deadline - time.monotonic()) / runs - start_s, 2 * start_s)

    def _field(self, deadline: float) -> list[Arm]:
        """Who runs in the next round: first those with the fewest runs, as far as time allows."""
        left = deadline - time.monotonic() - self._wall_s[AS_IT_IS]
        every = list(self.arms)
        # One run each says too little of who wins, unless there is no time for more.
        is_early = len(self.baseline.steps_ns) < FEWEST_RUNS and left > sum(map(self._cost, every))
        if (together := self.together()) and together not in every and not is_early:
            every.append(together)
        unsettled = sorted(filter(self._is_open, every), key=lambda arm: len(arm.steps_ns))
        never_together = not any(arm.steps_ns or arm.failure for arm in self._joint.values())
        field = []
        for arm in unsettled:
            left -= self._cost(arm)
            if left > 0 or (never_together if len(arm.parts) > 1 else not arm.steps_ns):
                field.append(arm)
        self.ran_out_of_time = len(field) < len(unsettled)
        return field

    def _cost(self, arm: Arm) -> float:
        return self._wall_s.get(arm.proposal.name, self._wall_s[AS_IT_IS])

    def _is_open(self, arm: Arm) -> bool:
        """No rule ends a fix's runs for looking good, which would turn luck into gains."""
        tried = judge(arm, self.baseline)
        if arm.failure or tried.status == "changes_loss":
            return False
        if tried.runs < FEWEST_RUNS or tried.gain_low is None or tried.gain_high is None:
            return True
        return tried.gain_high - tried.gain_low > 2 * TIGHT and tried.gain_high > WORTH_A_TRIAL

    def _in_turns(self, field: Sequence[Arm], number: int, turns: Turns) -> None:
        """A run may fail for the others' sake, as over a port. Then all run alone from now on."""
        names = [AS_IT_IS, *(arm.proposal.name for arm in field)]
        entries = [self._entry(AS_IT_IS, twist=self._twist(number + 1))]
        entries += [self._entry(arm.proposal.name, arm.parts) for arm in field]
        self._say(f"starting {len(entries)} runs, which take turns")
        runs = self._runner.run(entries, warmup=self.warmup, steps=turns.steps, turn=turns.length)
        base, *others = map(_Done, names, entries, runs)
        if self._failure(base.run, turns.steps):
            self.turns = None
            return
        self._keep_baseline(number + 1, base, turns.rows(self._steps_of(base.run)))
        failed = []
        for arm, done in zip(field, others, strict=True):
            if self._failure(done.run, turns.steps):
                failed.append(arm)
            else:
                self._keep(arm, number, done, turns.rows(self._steps_of(done.run)))
        for arm in failed:
            self._time(arm, number)
            self.turns = self.turns if arm.failure else None

    def _one_by_one(self, field: Sequence[Arm], number: int) -> None:
        for arm in field:
            self._time(arm, number)
        done = self._alone(AS_IT_IS, self._entry(AS_IT_IS, twist=self._twist(number + 1)))
        self._check(done.run, self.steps)
        self._keep_baseline(number + 1, done, self._steps_of(done.run))

    def _time(self, arm: Arm, number: int) -> None:
        done = self._alone(arm.proposal.name, self._entry(arm.proposal.name, arm.parts))
        if failure := self._failure(done.run, self.steps):
            arm.failure = failure
            self._say(f"{done}: {failure.cause}")
        else:
            self._keep(arm, number, done, self._steps_of(done.run))

    def _twist(self, number: int) -> str | None:
        return {1: NUDGED, 2: RESEEDED if self._draws_anew else None}.get(number)

    def _keep(self, arm: Arm, number: int, done: _Done, steps: Floats) -> None:
        arm.losses = np.array(done.run.ranks[0].losses) if arm.losses is None else arm.losses
        arm.steps_ns[number] = steps
        self._tell(done, steps)

    def _keep_baseline(self, number: int, done: _Done, steps: Floats) -> None:
        self.baseline.losses.setdefault(done.entry.twist, np.array(done.run.ranks[0].losses))
        self.baseline.steps_ns[number] = steps
        self._tell(done, steps)

    def _failure(self, run: Run, steps: int) -> Failure | None:
        is_whole = run.ranks and len(self._steps_of(run)) >= steps
        return run.failure or (None if is_whole else Failure("crashed", _ENDED_EARLY))

    def _check(self, run: Run, steps: int) -> None:
        if failure := self._failure(run, steps):
            raise UsageError(f"the command failed without any fix: {failure.cause}")

    def _steps_of(self, run: Run) -> Floats:
        """Those of the rank that took longest."""
        ends = (np.array(own.ends_ns[self.warmup - 1 :], np.float64) for own in run.ranks)
        return max(map(np.diff, ends), key=np.sum, default=np.zeros(0))

    def _alone(self, name: str, entry: Entry) -> _Done:
        [run] = self._runner.run([entry], warmup=self.warmup, steps=self.steps)
        return _Done(name, entry, run)

    def _entry(self, name: str, parts: Sequence[Proposal] = (), twist: str | None = None) -> Entry:
        patience_s = float(LONGEST_START_S)
        if AS_IT_IS in self._wall_s:
            usual = max(self._wall_s[AS_IT_IS], self._wall_s.get(name, 0))
            compiles = name not in self._wall_s and any(part.compiles for part in parts)
            patience_s = patience_s * compiles + max(_LEAST_PATIENCE_S, _TIMES_THE_BASELINE * usual)
        self._runs += 1
        fixes = [(part.fix, dict(part.options)) for part in parts]
        return Entry(self._logs / f"{self._runs}.txt", patience_s, fixes, twist)

    def _tell(self, done: _Done, steps: Floats) -> None:
        self._wall_s[done.name] = done.run.wall_s
        self._say(f"{done}: {units.duration(float(steps.mean()))}")
