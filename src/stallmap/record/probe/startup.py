"""Attach to torch once the script imports it. A process that never does pays nothing."""

from __future__ import annotations

import json
import os
import sys
from types import ModuleType

from .imports import Awaited
from .plan import PLAN_VARIABLE, TRIAL_VARIABLE, Plan, cause_of, release_of

_OLDEST_TORCH = (2, 1)


def await_torch() -> None:
    if TRIAL_VARIABLE in os.environ:
        from .trial.start import obey

        obey(os.environ[TRIAL_VARIABLE])
    if PLAN_VARIABLE in os.environ:
        plan = Plan(*json.loads(os.environ[PLAN_VARIABLE]))
        Awaited(
            "torch",
            lambda torch: _attach(plan, torch),
            lambda: plan.note("no torch", python=sys.executable),
        )


def _attach(plan: Plan, torch: ModuleType) -> None:
    try:
        if release_of(torch.__version__) < _OLDEST_TORCH:
            oldest = ".".join(map(str, _OLDEST_TORCH))
            raise RuntimeError(f"it needs torch {oldest} or newer, and this is {torch.__version__}")
        if not torch.autograd.kineto_available():
            raise RuntimeError("this torch was built without Kineto, its profiler; pip's has it")
        from .session import Session

        Session(plan).attach()
    except Exception as error:
        plan.note("failed", cause=cause_of(error))
