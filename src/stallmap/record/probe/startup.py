"""Attach to torch once the script imports it. A process that never does pays nothing."""

from __future__ import annotations

import json
import os
import re
import sys
from types import ModuleType

from .imports import Awaited
from .plan import PLAN_VARIABLE, Plan, cause_of

_OLDEST_TORCH = (2, 1)


def await_torch() -> None:
    if PLAN_VARIABLE in os.environ:
        plan = Plan(*json.loads(os.environ[PLAN_VARIABLE]))
        Awaited(
            "torch",
            lambda torch: _attach(plan, torch),
            lambda: plan.note("no torch", python=sys.executable),
        )


def _attach(plan: Plan, torch: ModuleType) -> None:
    try:
        release = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
        if release < _OLDEST_TORCH:
            oldest = ".".join(map(str, _OLDEST_TORCH))
            raise RuntimeError(f"it needs torch {oldest} or newer, and this is {torch.__version__}")
        from .session import Session

        Session(plan).attach()
    except Exception as error:
        plan.note("failed", cause=cause_of(error))
