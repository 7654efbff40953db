"""Run a last action however the process ends, short of SIGKILL or a fault in native code."""

from __future__ import annotations

import ctypes
import multiprocessing.util
import os
import signal
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from .patches import Patches

if TYPE_CHECKING:
    from .patches import Observation

_GRACE_S = 2.0
_SAVING_S = 25.0
_of_thread = threading.local()
_deferred: dict[signal.Signals, object] = {}
"""The handlers that `signals_deferred` has set aside."""


def at_exit(action: Callable[[], None], patches: Patches) -> None:
    # Unlike atexit, this also runs in the forked children of multiprocessing.
    patches.callback(multiprocessing.util.Finalize(None, action, exitpriority=100).cancel)


def at_sudden_exit(
    action: Callable[[], None], unblocked: threading.Event, patches: Patches
) -> None:
    """`unblocked` is set once the action no longer waits for a device."""

    def act_first(*_: object, **__: object) -> Observation:
        action()
        yield

    patches.observe("os:_exit", act_first)
    if not _in_main_thread():
        patches.callback(_at_thread_end(action).detach)
    elif signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        patches.callback(_Termination(action, unblocked).disarm)


def die_of_sigterm() -> None:
    """From any thread: only the main one may call `signal.signal`."""
    ctypes.CDLL(None).signal(signal.SIGTERM, None)
    os.kill(os.getpid(), signal.SIGTERM)


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Hold one SIGINT or SIGTERM until the block ends. The same signal again is not held.

    When a rank fails, its peers fail too, and the launcher signals them just as they are saving.
    """
    numbers = (signal.SIGINT, signal.SIGTERM) if _in_main_thread() else ()
    handlers = {number: signal.getsignal(number) for number in numbers}
    held: list[int] = []

    def hold(number: int, _: object) -> None:
        held.append(number)
        signal.signal(number, handlers[signal.Signals(number)])

    known = {number: own for number, own in handlers.items() if own is not None}
    for number in known:
        signal.signal(number, hold)
    _deferred.update(known)
    try:
        yield
    finally:
        _deferred.clear()
        for number, own in known.items():
            signal.signal(number, own)
        for arrived in held:
            signal.raise_signal(arrived)


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _at_thread_end(action: Callable[[], None]) -> weakref.finalize[Any, Any]:
    """Only its own thread can stop a profiler, and one left running crashes the process at exit."""
    thread = threading.get_ident()
    _of_thread.token = token = threading.Event()  # any object: it is freed when the thread ends

    def act_if_own() -> None:
        if threading.get_ident() == thread:  # a fork frees other threads' objects too
            action()

    return weakref.finalize(token, act_if_own)


class _Termination:
    """SIGTERM, which launchers send to the other ranks when one fails.

    A Python handler cannot run while the main thread is stuck in a collective, and such a process
    must still die. Stopping the profiler waits for the same collective. So a thread watches for the
    signal, and ends the process unless the action gets past that wait.
    """

    def __init__(self, action: Callable[[], None], unblocked: threading.Event) -> None:
        self._action, self._unblocked = action, unblocked
        arrivals, self._wakeup = os.pipe()
        os.set_blocking(self._wakeup, False)
        threading.Thread(target=self._watch, args=(arrivals,), daemon=True).start()
        previous = signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        if previous == -1:
            signal.signal(signal.SIGTERM, self._handle)
        else:  # an event loop owns the signals
            signal.set_wakeup_fd(previous)

    def disarm(self) -> None:
        if not _in_main_thread():
            return
        if signal.getsignal(signal.SIGTERM) == self._handle:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if (current := signal.set_wakeup_fd(-1)) != self._wakeup:
            signal.set_wakeup_fd(current)
        os.close(self._wakeup)

    def _handle(self, *_: object) -> None:
        try:
            self._action()
        finally:
            die_of_sigterm()

    def _watch(self, arrivals: int) -> None:
        with suppress(Exception), open(arrivals, "rb", buffering=0) as signals:
            while number := signals.read(1):
                handler = _deferred.get(signal.SIGTERM) or signal.getsignal(signal.SIGTERM)
                if number[0] == signal.SIGTERM and handler == self._handle:
                    if self._unblocked.wait(_GRACE_S):
                        time.sleep(_SAVING_S)
                    die_of_sigterm()
