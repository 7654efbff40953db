"""Apply fixes to an unmodified training command, and measure each."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from stallmap.api.loading import load
from stallmap.api.reporting import Report
from stallmap.api.result import Result
from stallmap.io.scratch import Scratch
from stallmap.model import units
from stallmap.model.errors import OutputError, UsageError
from stallmap.model.noise import LEAST_STEPS
from stallmap.model.notice import Notice
from stallmap.model.profile import Profile
from stallmap.model.tables.settings import settings_of
from stallmap.record.brief import Runner, is_confined
from stallmap.record.launch import words_of
from stallmap.record.probe.plan import launcher_rank
from stallmap.record.probe.trial.fixes import BOLD, EXACT
from stallmap.report.blocks import Section
from stallmap.timeline.run import run_timeline
from stallmap.topics.fixes import section
from stallmap.topics.fixes.analysis.outcome import Arm, TriedFix, judge
from stallmap.topics.fixes.analysis.pilot import record_briefly
from stallmap.topics.fixes.analysis.proposals import OwnFix, finding_for, own_proposal, proposals
from stallmap.topics.fixes.analysis.race import AS_IT_IS, Race

BUDGET_S = 165
_WIDE = 0.2
_INTERRUPTED = "interrupted, so these are the results so far"
_NOTICE = (
    "the command will run several times, each stopped after a few steps. What it writes goes to a "
    "scratch folder; {}. Uploads are not held back. Ctrl-C keeps the results so far."
)
_BEYOND_PYTHON = {
    True: "other programs and native code cannot change your files either",
    False: "other programs and native code that it starts can still change your files",
}


class Trials(Result):
    """The measured fixes, best first, with the findings that suggested them."""

    _KEYS = ("verdict", "step_ns", "interrupted", "warnings")

    def __init__(
        self, report: Report, race: Race | None, stop: str | None, scratch: Scratch
    ) -> None:
        self._report, self._race, self._scratch = report, race, scratch
        self.interrupted = stop == _INTERRUPTED
        self.step_ns = race.baseline.step_ns if race else _step_ns(report.profile)
        tried = (self._judged(arm) for arm in (race.arms if race else ()))
        self.fixes = sorted(tried, key=lambda own: own.rank)
        self._winners = [self._judged(arm) for arm in (race.winners() if race else ())]
        joint = race.together() if race else None
        self.together = self._judged(joint) if joint else None
        """All that helped, at once. That is the winner itself if there is only one."""
        self.verdict = section.verdict(self.fixes, self._winners, self.together)
        said = map(Notice, filter(None, [stop, self._doubt()]))
        super().__init__(report.profile, findings=report.findings, notices=[*report.notices, *said])

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "fixes": [asdict(tried) for tried in self.fixes],
            "together": self.together and asdict(self.together),
            "findings": [asdict(finding) for finding in self.findings],
        }

    def printed(self) -> list[Section]:
        if not (race := self._race):
            return []
        runs = len(race.baseline.steps_ns)
        baseline = TriedFix(
            name=AS_IT_IS, cause="", code="", status="same", runs=runs, step_ns=self.step_ns
        )
        period = race.baseline.period
        turns = race.turns
        timed = f"{turns.each_run} turns of {turns.timed}" if turns else race.steps
        method = (
            f"Each run times {timed} steps after {race.warmup}, without a profiler"
            + f", in whole periods of {period}" * (period > 1)
            + ". Ranges are 95% intervals."
        )
        joint = [self.together] if self.together and self.together not in self.fixes else []
        return [
            section.measured(baseline, [*self.fixes, *joint], method if runs else ""),
            *section.to_paste(self._winners),
        ]

    def _judged(self, arm: Arm) -> TriedFix:
        assert self._race is not None
        finding = finding_for(arm.proposal, self._report.findings)
        return judge(arm, self._race.baseline, finding.gain if finding else None)

    def _doubt(self) -> str | None:
        if not (self._race and self._race.ran_out_of_time):
            return None
        timed = [own for own in self.fixes if own.status in ("faster", "same", "slower")]
        if any(own.runs < 2 for own in timed):
            return (
                "time ran out after one run of some fixes, which cannot show how runs differ "
                "from each other. Give a larger --budget"
            )
        if any((own.gain_high or 0) - (own.gain_low or 0) > _WIDE for own in timed):
            return "runs differ much on this machine, so ranges are wide. A larger --budget helps"
        return None

    def _sections(self) -> list[Section]:
        return [*self.printed(), *(own for own in self._report.sections if own.key != "try")]

    def _title(self) -> str:
        return "measured fixes"

    def _headline(self) -> str:
        return self.verdict

    def __repr__(self) -> str:
        return f"<Trials: {self.verdict}>"


def try_fixes(
    command: Sequence[str | os.PathLike[str]],
    folder: str | os.PathLike[str] | None = None,
    *,
    fixes: Sequence[OwnFix] = (),
    only: Sequence[str] | None = None,
    bold: bool = False,
    budget: float = BUDGET_S,
    steps: int | None = None,
    writable: Sequence[str | os.PathLike[str]] = (),
    overwrite: bool = False,
    progress: Callable[[str], None] = lambda _: None,
) -> Trials:
    """Record the command once, then run it with each fix that fits, in turn with the baseline.

    `fixes` are further ones: functions, or `FILE.py:FUNCTION`. `only` limits the built-in ones, and
    `bold` adds those that change numerics or start slowly. `budget` is in seconds. An interruption
    after the recording returns the results so far.
    """
    began = time.monotonic()
    modules = _modules(only, bold)
    own = [own_proposal(fix) for fix in fixes]
    if not budget > 0 or (steps is not None and steps < LEAST_STEPS):
        raise UsageError(f"give a budget above 0 seconds, and at least {LEAST_STEPS} steps")
    if launcher_rank()[1] > 1:
        raise UsageError("put `stallmap try` before the launcher, so that one of it runs all ranks")
    scratch = Scratch()
    place = Path(folder or scratch.path).expanduser().resolve()
    try:
        (logs := place / "logs").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"cannot write into {place}: {error.strerror}") from error
    runner = Runner(words_of(command), place, [os.path.abspath(path) for path in writable])

    def say(text: str) -> None:
        progress(f"[{time.monotonic() - began:3.0f} s] {text}")

    progress(_NOTICE.format(_BEYOND_PYTHON[is_confined(runner.writable)]))
    say("recording")
    record_briefly(runner, place / "recording", logs / "0.txt", overwrite)
    report = Report(load(place / "recording", cache=False))
    run = next(iter(report.profile.each_run()))[1]
    _require_every_rank(run)
    if not (chosen := [*proposals(run, report.findings, modules), *own]):
        return Trials(report, None, None, scratch)
    say(f"trying {'; '.join(proposal.name for proposal in chosen)}")
    on_device = settings_of(run.facts).get("parameter_device") != "cpu"
    race = Race(runner, chosen, logs, say, prefetched=_prefetched(run), on_device=on_device)
    stop = None
    try:
        race.run((_step_ns(run) or 10**9) / 1e9, _epoch(run), steps, began + budget)
    except KeyboardInterrupt:
        stop = _INTERRUPTED
    except UsageError as error:
        if not race.baseline.steps_ns:
            raise
        stop = f"{error}. These are the results so far"
    return Trials(report, race, stop, scratch)


def _modules(only: Sequence[str] | None, bold: bool) -> Sequence[str]:
    if only is None:
        return EXACT + BOLD * bold
    if unknown := [name for name in only if name not in EXACT + BOLD]:
        raise UsageError(f"no fix is named {unknown[0]}; there are {', '.join(EXACT + BOLD)}")
    return only


def _require_every_rank(run: Profile) -> None:
    if len(run.ranks) < (world_size := run.stated.get("world_size") or 1):
        raise UsageError(
            f"{units.counted(len(run.ranks), 'rank')} of {world_size} could be recorded. One "
            "command must start all of them, and on several hosts -o must name a shared folder"
        )


def _step_ns(run: Profile) -> int | None:
    timeline = next(iter(run.each_run()))[1].memo(run_timeline)
    return settings_of(run.facts).get("unprofiled_step_ns") or (
        round(timeline.step_ns) if timeline else None
    )


def _prefetched(run: Profile) -> int:
    settings = settings_of(run.facts)
    return settings.get("loader_num_workers", 0) * settings.get("loader_prefetch_factor", 2)


def _epoch(run: Profile) -> int | None:
    """In steps."""
    settings = settings_of(run.facts)
    passes = max(round(settings.get("backwards_per_step", 1)), 1)
    return -(-settings.get("loader_batches", 0) // passes) or None
