"""The course of a recording: warm-up, the capture, a short window for costly things, and done."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, nullcontext

import torch

from . import kineto, memory
from .cadence import Cadence
from .capture import Capture
from .exits import at_sudden_exit, signals_deferred
from .history import History
from .labels import Labels
from .loaders import Loaders
from .patches import Patches
from .plan import PROBE_SUFFIX, TRACE_SUFFIX, Plan, append_lines
from .sampler import tell_workers
from .witness import Witness

_NOTED_STEPS = 8
_WINDOW_STEPS, _MEMORY_WINDOW_STEPS = 2, 4
"""Two show which shapes stay the same, and four whether memory rises."""
_FEWEST_AFTER, _LONGEST_AFTER_NS = 3, 30 * 10**9


class Course:
    """Everything but `check_limits` is called in the training thread, at a safe point."""

    def __init__(
        self,
        plan: Plan,
        history: History,
        cadence: Cadence,
        labels: Labels,
        on_exit: Callable[[], None],
    ) -> None:
        self._plan, self._history, self._cadence, self._labels = plan, history, cadence, labels
        self._on_exit = on_exit
        self.step = self._noted = 0
        self._begin_at = plan.warmup
        self._advance: Callable[[], None] | None = self._warm_up
        self.when: str | None = "before"
        """What the running step counts as, for `History`."""
        self.script_profiles = False
        self.unblocked = threading.Event()
        """Set once a profiler that is being stopped has had its wait for the device."""
        self.capture: Capture | None = None
        self.limit: str | None = None
        """The limit that the running capture has reached."""
        self.on_saved: Callable[[], None] = lambda: None
        self._allowance: memory.Allowance | None = None
        self._witness: Witness | None = None
        self._probe_file = ""
        self._shapes = plan.shapes
        self._figures: dict[str, object] = {}
        self._capturing = Patches.of_part("saving at a sudden exit", plan)
        self._watching = Patches.of_part("the settings of loaders", plan)
        self._loaders = Loaders(lambda: self.step)
        self._loaders.attach(self._watching)

    @property
    def is_capturing(self) -> bool:
        return self.capture is not None and self.capture.started

    @property
    def has_steps(self) -> bool:
        return bool(self._probe_file or (self.capture and self.capture.steps))

    def advance(self) -> None:
        if self._advance is None:
            self.when = "after"
        elif self.limit:
            self.finish()
        else:
            self._advance()

    def restart_warmup(self) -> None:
        """What ran so far does not stand for the steps to come."""
        if not self._probe_file and self._advance is not None:
            with self._capturing:
                self._halt(last=False)
            self._begin_at = self.step + max(1, self._plan.warmup)
            self._advance, self.when = self._warm_up, None
            for durations in self._history.durations.values():
                durations.clear()

    def check_limits(self) -> None:
        """From any thread."""
        if self.is_capturing and self._allowance and not self.limit:
            if self._allowance.is_used_up():
                self.limit = f"the process grew by {self._allowance.limit >> 20:,} MiB"
            elif self._history.idle_s() > (patience := self._history.patience_s()):
                self.limit = f"no step ended for {patience:,.0f} s"

    def give_way(self) -> None:
        """To the process's exit or to the script's profiler, which detaching CUPTI could hang."""
        self.finish(may_detach=False)

    def finish(self, may_detach: bool = True) -> None:
        """Keep what there is, and leave the job alone from here on."""
        if self._advance is None:
            return
        self._advance, self.when = None, None if self.capture else self.when
        with ExitStack() as stack:
            stack.callback(lambda: self._plan.note("done", figures=self._figures))
            stack.callback(self._note_figures)
            stack.callback(self._watching.close)
            stack.callback(tell_workers, self._plan, sampling=False)
            if self.limit and not self._probe_file:
                self._plan.note("limit", reason=self.limit)
            self._end_capture(last=may_detach)

    def leave_in_child(self) -> None:
        """A forked data loader would fill its copy of the profiler until its memory ran out."""
        if self.capture is not None:
            torch.autograd._enable_record_function(False)
        self._advance = self.capture = None
        for patches in (self._capturing, self._watching):
            patches.close()

    def _warm_up(self) -> None:
        # A note can cost milliseconds on a network disk, so a long warm-up gets few.
        if self.step <= _NOTED_STEPS or self.step >= self._noted * 1.25:
            self._noted = self.step
            self._plan.note("warmup", step=self.step)
        if self.script_profiles or self.step < self._begin_at - 1 or self._cadence.open_ranges:
            self.when = None if self.script_profiles else "before"
            return
        if self.capture is None:
            # Shapes that vary cannot be taken in other steps. They cost most on the CPU's heap.
            self._shapes |= torch.cuda.is_initialized() and self._loaders.batches_vary()
            self._prepare(shapes=self._shapes, stacks=self._plan.stacks)
            tell_workers(self._plan, sampling=True)
        if self.step >= self._begin_at:
            self._witness = Witness(self._plan, self._labels, self._loaders, self._cadence)
            self._capturing.callback(self._witness.stop)
            self._witness.start(min(self._history.recent, default=0) / 1e9)
            self._start()
            self._plan.note("capture")
            self._advance, self.when = self._capture_step, "during"

    def _capture_step(self) -> None:
        assert self.capture is not None
        assert self._witness is not None
        assert self._allowance is not None
        self._plan.note("step", **self.capture.close_step())
        self._witness.end_step()
        if self.capture.steps < self._plan.steps:
            self._allowance.tidy()
            self.capture.open_step(self.step)
            return
        has_window = self._plan.memory or not self._shapes
        self._advance = self._open_window if has_window else self._time_steps
        tell_workers(self._plan, sampling=False)
        self._end_capture(last=not has_window)
        if has_window and not kineto.detaches_always():
            self._open_window()

    def _open_window(self) -> None:
        # A range that began under one profiler writes to its freed memory if it ends under the
        # next.
        if self._cadence.open_ranges or self.script_profiles:
            self._time_steps()
            return
        memory.trim()
        self._prepare(shapes=True, memory_events=self._plan.memory)
        self._start()
        self._advance = self._window_step

    def _window_step(self) -> None:
        assert self.capture is not None
        self.capture.close_step()
        memory.trim()
        if self.capture.steps < (_MEMORY_WINDOW_STEPS if self._plan.memory else _WINDOW_STEPS):
            self.capture.open_step(self.step)
        else:
            self._advance = self._time_steps
            self._end_capture(last=True)

    def _time_steps(self) -> None:
        self.when = "after"
        after = self._history.durations["after"]
        enough = len(after) >= self._plan.steps or sum(after) > _LONGEST_AFTER_NS
        if enough and len(after) >= _FEWEST_AFTER:
            self.finish()

    def _prepare(self, *, shapes: bool, stacks: bool = False, memory_events: bool = False) -> None:
        self.when = None
        if self._allowance is None:
            self._allowance = memory.Allowance()
            memory.reserve_for_names()
        self.unblocked.clear()
        self.capture = Capture(self._plan, shapes=shapes, memory=memory_events, stacks=stacks)
        at_sudden_exit(self._on_exit, self.unblocked, self._capturing)

    def _start(self) -> None:
        assert self.capture is not None
        self.capture.start()
        self.capture.open_step(self.step)

    def _end_capture(self, last: bool) -> None:
        capture = self.capture
        if capture is None:
            return
        with self._capturing, signals_deferred():
            self._halt(last)
            if self._probe_file:
                self._save_window(capture)
            elif capture.started:
                self._save(capture)

    def _halt(self, last: bool) -> None:
        capture, self.capture, self.when = self.capture, None, None
        if capture is None:
            return
        detach = last and kineto.may_detach(self._cadence.uses_graphs)
        with ExitStack() as stack:
            stack.enter_context(kineto.detaching() if detach else nullcontext())
            stack.callback(capture.stop)
            if self.limit:
                torch.autograd._enable_record_function(True)
            if self._witness is not None:
                self._witness.stop()
            memory.trim()
        if torch.cuda.is_initialized():
            self._figures["cupti_detached"] = detach or kineto.detaches_always()

    def _save(self, capture: Capture) -> None:
        assert self._witness is not None
        witness, self._witness = self._witness, None
        packed = self._plan.scratch("trace")
        capture.save(packed)
        trace = self._plan.claim(f"rank{capture.rank}", TRACE_SUFFIX)
        os.replace(packed, trace)
        self._plan.note("saved", trace=trace)
        self._probe_file = trace[: -len(TRACE_SUFFIX)] + PROBE_SUFFIX
        self._watching.shielded(witness.save)(self._probe_file, capture.rank, capture.steps)
        self._note_figures()
        self.on_saved()

    def _save_window(self, capture: Capture) -> None:
        if capture.steps >= _WINDOW_STEPS:
            capture.save(window := self._plan.scratch("window"))
            self._plan.note("window", trace=window, batches=list(self._loaders.shapes().items()))
        if self._allowance is not None:
            self._figures["peak_memory_after_bytes"] = memory.peak_bytes()

    def _note_figures(self) -> None:
        if self._allowance is not None and os.path.exists(self._probe_file):
            self._figures.setdefault("peak_memory_after_bytes", memory.peak_bytes())
            self._figures["peak_memory_before_bytes"] = self._allowance.peak_before
            self._figures.update(self._history.settings())
            append_lines(self._probe_file, {"entry": "settings", "values": self._figures})
