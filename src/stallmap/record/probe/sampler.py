"""Sample a thread's Python stack from another thread, in the trainer and in its loader's
workers."""

from __future__ import annotations

import ctypes
import glob
import json
import multiprocessing
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from .plan import Plan, append_lines
from .stacks import Stack, Stacks

if TYPE_CHECKING:
    from .patches import Observation

WORKER_LOOP = "torch.utils.data._utils.worker:_worker_loop"
_SHORTEST_S, _LONGEST_S, _SAMPLES_A_STEP = 0.005, 0.02, 15
"""On a machine with no core to spare each sample holds the thread up, so long steps get fewer."""
_SWITCH_S = 0.00002
_SET_TIMER_SLACK = 29
"""For `prctl`. Linux otherwise adds 50 µs to each of a thread's waits."""
_BATCH = 20
"""Samples between two looks at anything else."""
_RIVAL_SHARE = 0.2
_ON, _OFF = "sampling", "sampled"


class Sampler:
    """Each sample is dated when it was due, and lasts until the next is.

    Python hands its lock over only when a thread lets go of it, or has kept it for the switch
    interval. At the usual 5 ms, short stretches of Python would be charged to the operator that
    follows them, so the interval is shortened. That would also hide what other busy Python threads
    cost the sampled one, so it is put back while there are any.
    """

    def __init__(self, on_sample: Callable[[str | None, int, int], None], above: str = "") -> None:
        self._on_sample = on_sample
        self._target = threading.current_thread()
        self._interval_s = _SHORTEST_S
        self._random = random.Random()
        self._usual_switch_s = sys.getswitchinterval()
        self.stacks = Stacks(threading.get_ident(), above)
        self._times: dict[Stack, list[tuple[int, int, int]]] = {}

    def run(self, goes_on: Callable[[], bool], after_batch: Callable[[], None]) -> None:
        """In a thread of its own, until `goes_on` says no."""
        with suppress(AttributeError):
            ctypes.CDLL(None).prctl(_SET_TIMER_SLACK, ctypes.c_ulong(1000))
        due = time.time_ns()
        try:
            sys.setswitchinterval(_SWITCH_S)
            while goes_on():
                began, rivals_before = time.monotonic(), self._rivals_cpu_s()
                for _ in range(_BATCH):
                    time.sleep(max(0, due - time.time_ns()) / 1e9)
                    if not goes_on():
                        return
                    due = self._sample(due)
                share = (self._rivals_cpu_s() - rivals_before) / (time.monotonic() - began)
                sys.setswitchinterval(_SWITCH_S if share < _RIVAL_SHARE else self._usual_switch_s)
                after_batch()
        finally:
            self.restore()

    def fit_to(self, step_s: float) -> None:
        self._interval_s = min(max(_SHORTEST_S, step_s / _SAMPLES_A_STEP), _LONGEST_S)

    def restore(self) -> None:
        sys.setswitchinterval(self._usual_switch_s)

    def take(self, **details: object) -> list[dict[str, object]]:
        """The samples so far, as entries of the probe file."""
        times, self._times = self._times, {}
        return [
            {"entry": "samples", **details, **stack._asdict()}
            | {"times": [look[:2] for look in own], "lags": [look[2] for look in own]}
            for stack, own in list(times.items())
        ]

    def _sample(self, due: int) -> int:
        stack, feeder = self.stacks.look()
        now = time.time_ns()
        following = now + int(self._interval_s * self._random.uniform(0.7e9, 1.3e9))
        self._times.setdefault(stack, []).append((due, following - due, max(now - due, 0)))
        self._on_sample(feeder, due, now)
        return following

    def _rivals_cpu_s(self) -> float:
        total = 0.0
        for thread in threading.enumerate():
            if thread not in (self._target, threading.current_thread()) and thread.native_id:
                with suppress(
                    OSError
                ):  # Linux's clock of one thread, which is safe if it has ended
                    total += time.clock_gettime(~thread.native_id << 3 | 6)
        return total


def tell_workers(plan: Plan, sampling: bool) -> None:
    """Workers start before the capture and may be spawned, so they learn of it from a file."""
    with open(plan.scratch(_ON if sampling else _OFF), "w"):
        pass


def worker_samples(plan: Plan, start: int, end: int) -> Iterator[dict[str, object]]:
    """Entries of the probe file."""
    times: dict[str, list[list[int]]] = {}
    for path in sorted(glob.glob(glob.escape(plan.scratch("worker")) + "*")):
        with open(path, encoding="utf-8") as file:
            for entry in (json.loads(line) for line in file if line.endswith("\n")):
                del entry["lags"]
                within = [own for own in entry.pop("times") if start <= own[0] < end]
                times.setdefault(json.dumps(entry), []).extend(within)
    return ({**json.loads(entry), "times": own} for entry, own in times.items() if own)


def sample_worker(plan: Plan) -> Observation:
    """Observes `WORKER_LOOP`."""
    trainer = getattr(multiprocessing.parent_process(), "pid", None)
    on, off = plan.scratch(_ON, trainer), plan.scratch(_OFF, trainer)
    if os.path.exists(off):
        return
    sampler, ended = Sampler(lambda *_: None, above="_worker_loop"), threading.Event()
    path = plan.scratch(f"worker.{os.getpid()}", trainer)

    def flush() -> None:
        worker = getattr(sys.modules[WORKER_LOOP.partition(":")[0]]._worker_info, "id", 0)
        with suppress(OSError):  # the recording is over, or the disk is full
            append_lines(path, *sampler.take(worker=worker))
        if os.path.exists(off) or not os.path.exists(on):
            ended.set()

    def sample() -> None:
        while not os.path.exists(on):
            if ended.wait(_BATCH * _SHORTEST_S) or not os.path.exists(plan.journals):
                return
        sampler.run(lambda: not ended.is_set(), flush)
        flush()

    thread = in_background("worker samples", sample, plan)
    try:
        yield
    finally:
        ended.set()
        thread.join(1)


def in_background(part: str, action: Callable[[], None], plan: Plan) -> threading.Thread:
    def run() -> None:
        try:
            action()
        except Exception as error:
            plan.note_fault(part, error)

    thread = threading.Thread(target=run, name=f"stallmap {part}", daemon=True)
    thread.start()
    return thread
