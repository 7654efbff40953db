"""The probe in one process: it follows the job's steps from the first to the last."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import torch

from .cadence import Cadence
from .capture import mute_main_thread
from .course import Course
from .exits import at_exit
from .history import History
from .labels import Labels
from .memory import GpuHistory
from .patches import Patches
from .plan import Plan, cause_of
from .sampler import WORKER_LOOP, in_background, sample_worker
from .stalls import Stalls, turn_on_flight_recorder

if TYPE_CHECKING:
    from .patches import Observation

_TICK_S = 0.5
_STUCK_AT_EXIT_S = 60
_FEWEST_PASSES, _TIMES_THE_USUAL = 1000, 20


class Session:
    """A failure here is noted and ends the capture. It never reaches the script."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._core = Patches(self._fail)
        self._extras = Patches.of_part("labels and samples", plan)
        self._cadence = Cadence(self._on_step, self._on_safe_point, self._may_change)
        self._labels = Labels(plan)
        self._gpu_history: GpuHistory | None = None
        self._by_hand = self._busy = self._failed = False
        self._start_over()

    def _start_over(self) -> None:
        self._history = History(self._plan)
        self._stalls = Stalls(self._plan, self._history)
        self._course = Course(self._plan, self._history, self._cadence, self._labels, self._abort)
        self._course.on_saved = lambda: self._gpu_history.save() if self._gpu_history else None
        self._watch: threading.Thread | None = None
        self._ended = threading.Event()
        self._exit_by = float("inf")
        self._passes = self._most_passes = 0

    def attach(self) -> None:
        try:
            self._attach()
        except Exception as error:
            self._note_failure(error)
            self.finish()

    def _attach(self) -> None:
        self._plan.note("attached")
        _sessions.append(self)
        self._core.callback(_sessions.remove, self)
        for name in ("_prepare_profiler", "_enable_profiler", "_disable_profiler"):
            self._core.observe(f"torch.autograd.profiler:{name}", self._profiler_call(name))
        self._core.shielded(self._cadence.attach)(self._core)
        self._extras.shielded(self._attach_extras)()
        if torch.autograd._profiler_enabled():
            self._course.script_profiles = True
            self._plan.note("profiler")
        if not self._plan.warmup:
            self._core.shielded(self._begin)()
            self._history.end_step(None, None)
            self._safely(self._course.advance)

    def mark_step(self) -> None:
        """End a step by hand. Optimizers no longer count from the first such call."""
        just_ended = not self._by_hand and self._course.step > 0
        self._by_hand = True
        if not just_ended:
            self._core.shielded(self._end_step)(True)

    def finish(self) -> None:
        """At the end of the recorded block, or of the process."""
        with suppress(Exception):
            self._safely(self._course.finish)
            self._detach()

    def _attach_extras(self) -> None:
        turn_on_flight_recorder()
        self._labels.attach(self._extras)
        self._extras.observe(WORKER_LOOP, lambda *_, **__: sample_worker(self._plan))
        groups = "torch.distributed.distributed_c10d:_new_process_group_helper"
        self._extras.observe(groups, self._joins_group)
        if self._plan.memory:
            self._gpu_history = GpuHistory(self._plan, self._extras)

    def _joins_group(self, *_: object, **__: object) -> Observation:
        """A job can hang before its first step."""
        self._begin()
        yield

    def _begin(self) -> None:
        """Launchers and workers import torch too, and get no thread."""
        self._stalls.thread = threading.get_ident()
        if self._watch is None:
            at_exit(self._at_exit, self._core)
            self._watch = in_background("step times and stalls", self._keep_watch, self._plan)

    def _keep_watch(self) -> None:
        patches = Patches.of_part("step times and stalls", self._plan)
        duties = [*map(patches.shielded, (self._history.write, self._stalls.check, self._guard))]
        while not self._ended.wait(min(_TICK_S, (self._plan.stall_s or _TICK_S) / 2)):
            for duty in duties:
                duty()

    def _guard(self) -> None:
        course = self._course
        if course.is_capturing and (course.limit or self._failed):  # no safe point came since
            mute_main_thread()
        course.check_limits()
        if time.monotonic() > self._exit_by and not course.unblocked.is_set():
            os._exit(1)  # the device is stuck, as behind a dead peer, and our wait for it with it

    def _on_step(self, is_new: bool) -> None:
        if not self._by_hand:
            self._end_step(is_new)

    def _end_step(self, is_new: bool) -> None:
        course = self._course
        if self._ended.is_set() or not self._in_own_thread():
            return
        self._begin()
        self._passes, self._most_passes = 0, max(self._passes, self._most_passes)
        self._history.end_step(course.step if is_new else None, course.when)
        if is_new:
            course.step += 1
            if self._failed:
                self._safely(course.finish)
            self._safely(course.advance)
        elif course.step > 1:
            self._safely(course.restart_warmup)

    def _on_safe_point(self) -> None:
        course = self._course
        self._passes += 1
        if course.capture is None or not self._in_own_thread():
            return
        if self._passes > max(_FEWEST_PASSES, _TIMES_THE_USUAL * self._most_passes):
            course.limit = course.limit or f"no step ended in {self._passes - 1:,} backward passes"
        if course.limit or self._failed:
            self._safely(course.finish)

    def _in_own_thread(self) -> bool:
        capture = self._course.capture
        return capture is None or capture.thread == threading.get_ident()

    def _may_change(self) -> bool:
        return not self._course.is_capturing

    def _profiler_call(self, name: str) -> Callable[..., Observation]:
        def observe(*_: object, **__: object) -> Observation:
            """A process can run one profiler at a time, and the script's own comes first."""
            course, stops = self._course, name == "_disable_profiler"
            if self._busy and stops:
                course.unblocked.set()
            elif not self._busy:
                course.script_profiles = not stops
                self._plan.note("profiler")
                has_steps = course.capture is not None and course.has_steps
                self._safely(course.give_way if has_steps else course.restart_warmup)
            yield

        return observe

    def _safely(self, action: Callable[[], None]) -> None:
        if self._busy:
            return
        self._busy = True
        try:
            action()
        except Exception as error:
            self._note_failure(error)
            with suppress(Exception):
                self._course.finish()
        finally:
            self._busy = False

    def _fail(self, error: Exception) -> None:
        """Steps can no longer be trusted. The profiler stops now, or else as soon as it can."""
        self._note_failure(error)
        graphs = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        if self._in_own_thread() and torch._C._current_graph_task_id() == -1 and not graphs:
            self._safely(self._course.finish)
            self._ended.set()

    def _note_failure(self, error: Exception) -> None:
        self._failed = True
        with suppress(Exception):
            self._plan.note("failed", cause=cause_of(error))

    def _abort(self) -> None:
        self._exit_by = time.monotonic() + _STUCK_AT_EXIT_S
        self._safely(self._course.give_way)
        self._exit_by = float("inf")
        with suppress(Exception):
            self._history.write()

    def _at_exit(self) -> None:
        with suppress(Exception):
            self._abort()
        self.finish()

    def _detach(self) -> None:
        self._ended.set()
        with suppress(Exception), self._core, self._extras:
            if self._watch is not None:
                self._watch.join(1)
            self._history.write()
            if sys.exc_info()[0] is None and not hasattr(sys, "last_value"):
                self._stalls.resume()  # the job went on to a clean end

    def start_over_in_child(self) -> None:
        """A forked child has none of our threads, and steps of its own if any."""
        inherits_profiler = self._course.capture is not None
        self._course.leave_in_child()
        self._start_over()
        self._busy = False
        if inherits_profiler:
            self._course.leave_in_child()
            self._ended.set()


_sessions: list[Session] = []


def _after_fork() -> None:
    for session in _sessions:
        with suppress(Exception):
            session.start_over_in_child()


os.register_at_fork(after_in_child=_after_fork)
