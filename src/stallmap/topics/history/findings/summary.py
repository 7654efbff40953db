"""The `histories` of `report --json`."""

from typing import Any

from stallmap.model.profile import Profile
from stallmap.topics.history.analysis import History, history
from stallmap.topics.history.analysis.history import Shift


def histories(profile: Profile) -> list[dict[str, Any]]:
    return [_summary(steps) for _, run in profile.each_run() if (steps := run.memo(history))]


def _summary(steps: History) -> dict[str, Any]:
    median = steps.median_step_ns
    return {
        "run": steps.run,
        "dialect": steps.fact("log_dialect"),
        "attempts": [list(attempt) for attempt in steps.attempts],
        "median_step_ns": median and round(median),
        "mean_step_ns": round(steps.mean_step_ns),
        "wall_ns": round(steps.wall_ns),
        "useful_share": steps.account["useful"] / steps.wall_ns,
        "account": {f"{part}_ns": round(time) for part, time in steps.account.items()},
        "change_points": [{"step": shift.step, **_change(shift)} for shift in steps.shifts],
        "drift": steps.drift and _change(steps.drift),
        "periodic": [
            {
                "every": pause.every,
                "extra_ns": round(pause.extra_ns),
                "cause": pause.cause,
                "count": pause.rows.height,
                "cost_ns": round(pause.total_ns),
            }
            for pause in steps.pauses
            if pause.every
        ],
        "restarts": [
            {
                "last_step": one.last_step,
                "resumed_at": one.resumed_at,
                "cost_ns": round(one.cost_ns),
            }
            for one in steps.restarts
        ],
    }


def _change(shift: Shift) -> dict[str, int]:
    return {name: round(getattr(shift, name)) for name in ("before_ns", "after_ns", "cost_ns")}
