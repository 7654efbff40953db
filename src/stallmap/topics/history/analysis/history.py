"""One run's history: its steps, what happened to them, and where its wall time went."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from stallmap.model.profile import Profile
from stallmap.topics.history.analysis.logged import logged_steps
from stallmap.topics.history.analysis.pauses import Pause, pauses, with_spikes
from stallmap.topics.history.analysis.trend import LEAST_CHANGE, trend

_STEP, _STEPS, _STEP_NS, _END = (pl.col(name) for name in ("step", "steps", "step_ns", "end_ns"))
_BRIEF_NS, _LEAST_BRIEF_CHANGE = 60e9, 0.4
_FIRST_STEPS = 25


@dataclass(frozen=True)
class Shift:
    step: int
    """Where it begins."""
    before: pl.DataFrame
    after: pl.DataFrame
    """The rows of each side."""
    before_ns: float
    after_ns: float
    cost_ns: float
    """Over the rest of the run."""

    @property
    def change(self) -> float:
        return self.after_ns / self.before_ns - 1


@dataclass(frozen=True)
class Restart:
    last_step: int
    resumed_at: int
    """The last step whose work was kept."""
    redone_ns: float
    down_ns: float | None
    """From the last step until steps ran again. Without a clock only part of it is seen."""
    warm_up_ns: float

    @property
    def cost_ns(self) -> float:
        return self.redone_ns + (self.down_ns or 0) + self.warm_up_ns


class History:
    def __init__(self, run: Profile, logged: pl.DataFrame) -> None:
        self._run, self.logged = run, logged
        self.is_recording = logged["profiled"].count() > 0
        self.tick_ns = int(self._number("log_tick_ns"))
        steady = logged.filter("steady").with_columns(place=pl.int_range(pl.len()))
        rows = with_spikes(steady, self.tick_ns)
        self.pauses: list[Pause] = pauses(rows)
        paused = [pause.rows["place"] for pause in self.pauses]
        calm = ~pl.col("place").is_in(pl.concat([rows["place"].clear(), *paused]).implode())
        rows = rows.with_columns(calm=calm).with_columns(
            calm_ns=pl.when("calm").then("own_ns").otherwise("usual_ns").clip(1)
        )
        self.trend = trend(rows["calm_ns"].to_numpy())
        self.rows = rows.with_columns(level_ns=self.trend.level)
        """The steady ones, with `calm_ns` (without a pause) and `level_ns` (without noise)."""

    def fact(self, name: str) -> str | None:
        return self._run.fact(name)

    @property
    def run(self) -> str:
        return self._run.runs[0]

    @property
    def median_step_ns(self) -> float | None:
        """Unknown where the log has one time for the whole run."""
        if self.logged.height == 1 and self.logged["steps"][0] > 1:
            return None
        return float(np.median(self.rows["step_ns"].to_numpy()))

    @property
    def mean_step_ns(self) -> float:
        return _mean(self.rows, "step_ns")

    @cached_property
    def attempts(self) -> list[tuple[int, int]]:
        if self.median_step_ns is None:
            return [(1, self.logged["step"][0])]
        steps = self.logged.group_by("attempt", maintain_order=True)
        return steps.agg(first=_STEP.first(), last=_STEP.last()).select("first", "last").rows()

    def typical_ns(self, rows: pl.DataFrame) -> float:
        """The median, unless the clock is too coarse for it to move."""
        median = float(np.median(rows["calm_ns"].to_numpy()))
        coarse = self.tick_ns > 0.01 * median * np.median(rows["steps"].to_numpy())
        return _mean(rows, "calm_ns") if coarse else median

    @cached_property
    def shifts(self) -> list[Shift]:
        found, level = [], self.trend.level
        for earlier, later in self.trend.shifts:
            before, after = (self.rows[side] for side in (earlier, later))
            if before["since_profiled"][-3:].min() != after["since_profiled"][:3].max():
                continue  # a profiler can leave a job slower than it found it
            old, new = map(self.typical_ns, (before, after))
            if not earlier.start and before["steps"].sum() < _FIRST_STEPS and new < 1.25 * old:
                continue  # the optimizer is skipped until the loss scale has settled
            # A later change for the better ends part of the cost.
            jump = level[later.start] - level[later.start - 1]
            above = np.clip(level[later.start :] - level[later.start - 1], 0, max(jump, 0))
            cost = float(above @ self.rows["steps"][later.start :].to_numpy())
            found.append(Shift(after["step"][0], before, after, old, new, cost))
        return [one for one in found if abs(one.change) >= self._least_change * 0.8]

    @cached_property
    def drift(self) -> Shift | None:
        """From the tenth of the run at which it begins to the last, without any shift between."""
        if (drift := self.trend.drift) is None:
            return None
        tenth, begins = max(self.rows.height // 10, 5), int(np.argmax(drift > 0)) - 1
        before = self.rows.slice(max(begins - tenth, self.trend.settled), tenth)
        after = self.rows.tail(tenth)
        old = self.typical_ns(before)
        rise = self.typical_ns(after) - old
        rise = float(drift[-1]) if self.shifts else rise
        cost = float(drift.clip(0) @ self.rows["steps"].to_numpy())
        found = Shift(self.rows["step"][begins], before, after, old, old + rise, cost)
        return found if found.change >= self._least_change else None

    @property
    def _least_change(self) -> float:
        """Over some seconds, the machine's other work moves a step's time by far more than
        usual."""
        brief = self.is_recording and self.mean_step_ns * self.rows.height < _BRIEF_NS
        return _LEAST_BRIEF_CHANGE if brief else LEAST_CHANGE

    @cached_property
    def spells(self) -> list[tuple[pl.DataFrame, float]]:
        """The rows of each, and its cost."""
        return [(self.rows[spell], _over_level(self.rows[spell])) for spell in self.trend.spells]

    @cached_property
    def _starts(self) -> pl.DataFrame:
        """For each attempt: the time before its first step, and what its first steps took more."""
        level = self.rows.group_by("attempt").agg(pl.col("level_ns").first())
        rows = self.logged.join(level, on="attempt", how="left", maintain_order="left")
        usual = pl.col("level_ns").fill_null(self.trend.level[0])
        extra = ((_STEP_NS - usual) * pl.col("timed_steps")).clip(0).fill_null(0)
        began = self._number("log_start_ns") or None
        waited = _END - _END.shift(fill_value=began) - usual * _STEPS - extra
        return (
            rows.with_columns(waited=waited.clip(0), extra=extra * pl.col("warming"))
            .group_by("attempt", maintain_order=True)
            .agg(
                pl.col("waited").first(),
                pl.col("extra").sum(),
                kept=(_STEP - _STEPS).first(),
                last=_STEP.last(),
            )
        )

    @property
    def start_up_ns(self) -> float:
        if self.is_recording:
            return float(self._starts["extra"][0])
        waited, extra = self._starts.select("waited", "extra").row(0)
        return float((waited or 0) + extra + max(_over_level(self.rows[: self.trend.settled]), 0))

    @cached_property
    def _work(self) -> pl.DataFrame:
        """Each row's `attempt`, `step`, `steps` and `work_ns`, without anything that held it up."""
        level = pl.col("level_ns")
        held = np.arange(self.rows.height) < self.trend.settled
        for spell in self.trend.spells:
            held[spell] = True
        pace = pl.when(pl.Series(held)).then(level).otherwise("calm_ns")
        steady = self.rows.select("line", "level_ns", pace=pace)
        rows = self.logged.join(steady, on="line", how="left", maintain_order="left")
        usual = level.backward_fill().forward_fill()
        work = pl.coalesce("pace", pl.min_horizontal(usual, _STEP_NS)) * _STEPS
        return rows.select("attempt", "step", "steps", work_ns=work)

    @cached_property
    def restarts(self) -> list[Restart]:
        """An attempt's work is lost from the earliest step that any later one went back to."""
        starts = self._starts.with_columns(back_to=pl.col("kept").cum_min(reverse=True).shift(-1))
        lost = ((_STEP - pl.col("back_to")) / _STEPS).clip(0, 1) * pl.col("work_ns")
        redone = self._work.join(starts, on="attempt").group_by("attempt").agg(redone=lost.sum())
        attempts = starts.join(redone, on="attempt", maintain_order="left").to_dicts()
        return [
            Restart(old["last"], max(new["kept"], 0), old["redone"], new["waited"], new["extra"])
            for old, new in pairwise(attempts)
        ]

    @cached_property
    def account(self) -> dict[str, float]:
        """The wall time by what it went to, as far as the log shows."""
        redone = sum(restart.redone_ns for restart in self.restarts)
        paused = dict.fromkeys(("evaluation", "checkpoint", "stalls"), 0.0)
        for pause in self.pauses:
            paused[pause.cause if pause.cause in paused else "stalls"] += pause.total_ns
        parts = {
            "useful": float(self._work["work_ns"].sum()) - redone,
            "start_up": self.start_up_ns,
            "evaluation": paused["evaluation"],
            "checkpoints": paused["checkpoint"],
            "stalls": paused["stalls"] + sum(cost for _, cost in self.spells),
            "redone": redone,
            "restarting": sum(restart.cost_ns for restart in self.restarts) - redone,
            "after_last_step": self._number("log_tail_ns"),
        }
        return parts | {"between_steps": self._unseen(parts)}

    @property
    def wall_ns(self) -> float:
        return sum(self.account.values())

    def _unseen(self, parts: dict[str, float]) -> float:
        """What the log's clock shows beyond the times that it states."""
        first, last = self._number("log_start_ns"), self.logged["end_ns"][-1]
        if self.is_recording or not first or not last or None in self._starts["waited"].to_list():
            return 0
        rest = last - first + parts["after_last_step"] - sum(parts.values())
        return float(rest) if rest > 0.01 * (last - first) else 0

    def _number(self, fact: str) -> int:
        text = self.fact(fact) or ""
        return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else 0


def history(run: Profile) -> History | None:
    """Ask with `run.memo`."""
    rows = logged_steps(run)
    return History(run, rows) if rows["steady"].any() else None


def _mean(rows: pl.DataFrame, column: str) -> float:
    return float(np.average(rows[column].to_numpy(), weights=rows["steps"].to_numpy()))


def _over_level(rows: pl.DataFrame) -> float:
    return float(rows.select(((pl.col("calm_ns") - pl.col("level_ns")) * _STEPS).sum()).item())
