"""Run a command for a few steps only, with the user's files out of its reach."""

import getpass
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from stallmap.io.scratch import temporary_folder
from stallmap.model import units
from stallmap.record.confinement import can_confine, confined
from stallmap.record.endings import Failure, Run, crash, handed_in, have_made
from stallmap.record.killing import killed_afterwards
from stallmap.record.launch import probed_environment, start
from stallmap.record.probe.plan import TRIAL_VARIABLE
from stallmap.record.probe.trial.order import Order
from stallmap.record.probe.trial.shelter import MADE
from stallmap.record.turns import Gate, room_for_runs

_POLL_S = 0.1
_TORCH_WITHIN_S = 180
_SYSTEM = ("/dev", "/proc", "/sys")
_CACHES = {
    "HF_HOME": "{cache}/huggingface",
    "HF_HUB_CACHE": "",
    "HF_DATASETS_CACHE": "",
    "TORCH_HOME": "{cache}/torch",
    "TORCH_EXTENSIONS_DIR": "{cache}/torch_extensions",
    "TORCHINDUCTOR_CACHE_DIR": "",
    "TRITON_CACHE_DIR": "{home}/.triton",
    "CUDA_CACHE_PATH": "{home}/.nv",
}
"""Downloads and compiled code, which later runs should find. Native code and compilers use them."""


class Entry(NamedTuple):
    """One run to be made."""

    log: Path
    limit_s: float
    fixes: Sequence[tuple[str, dict[str, Any]]] = ()
    twist: str | None = None
    asks_room: bool = False
    """Find out at its end how many like it could take turns."""


@dataclass(frozen=True)
class Runner:
    command: Sequence[str]
    scratch: Path
    """Every host of the job must be able to reach it."""
    writable: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)

    def run(
        self,
        entries: Sequence[Entry],
        *,
        warmup: int,
        steps: int,
        turn: int = 0,
        is_done: Callable[[], bool] = lambda: False,
    ) -> list[Run]:
        """Each goes on until its ranks have made their steps, `is_done` says so, or it ends.

        With `turn`, each waits after its warm-up, and they then make that many steps at a time.
        """
        with ExitStack() as stack:
            every = []
            for entry in entries:
                own = stack.enter_context(ExitStack())
                every.append(self._start(own, entry, warmup, steps, turn))
                every[-1].advance(is_done)
            waiting = every
            while waiting := [own for own in reversed(waiting) if own.result is None]:
                for running in waiting:
                    running.advance(is_done)
        return [own.result for own in every if own.result]

    def _start(
        self, stack: ExitStack, entry: Entry, warmup: int, steps: int, turn: int
    ) -> "_Running":
        folder = stack.enter_context(temporary_folder(self.scratch)).resolve()
        temporary = str(stack.enter_context(temporary_folder()))
        environment = _with_defaults(probed_environment() | dict(self.environment))
        named = [*_SYSTEM, *_caches(environment), *self.writable, str(folder), temporary]
        writable = sorted({*named, *map(os.path.realpath, named)})
        fixes = list(entry.fixes)
        order = Order(str(folder), temporary, writable, warmup, steps, turn, fixes, entry.twist)
        environment |= {"TMPDIR": temporary, TRIAL_VARIABLE: json.dumps(order)}
        stack.callback(_remove_new_folders, Path(order.shadows))
        gate = Gate(order, stack)
        reaping, mark = stack.enter_context(ExitStack()), environment[TRIAL_VARIABLE]
        roots = stack.enter_context(killed_afterwards(TRIAL_VARIABLE, mark))
        process = reaping.enter_context(self._spawn(environment, writable, entry.log))
        roots.append(psutil.Process(process.pid))
        return _Running(entry, order, process, gate, stack.close)

    def _spawn(
        self, environment: dict[str, str], writable: list[str], log: Path
    ) -> "subprocess.Popen[bytes]":
        """In a session of its own, so that Ctrl-C reaches only us."""
        with log.open("wb") as output:

            def begin() -> "subprocess.Popen[bytes]":
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                return start(self.command, environment, start_new_session=True, **streams)

            return confined(begin, [*writable, str(log)]) if is_confined(writable) else begin()


@dataclass
class _Running:
    entry: Entry
    order: Order
    process: "subprocess.Popen[bytes]"
    gate: Gate
    end: Callable[[], None]
    spent_s: float = 0
    result: Run | None = None

    def advance(self, is_done: Callable[[], bool]) -> None:
        """To the end of its turn, or of the run."""
        began, failure, is_held = time.monotonic() - self.spent_s, None, False
        self.gate.release()
        while self.process.poll() is None and not (have_made(self.order) or is_done()):
            if is_held:
                self.spent_s = time.monotonic() - began
                return
            if failure := self._overdue(time.monotonic() - began):
                break
            is_held = self.gate.hold(within_s=_POLL_S)
        if self.process.returncode:
            failure = crash(self.process.returncode, self.entry.log)
        ranks = handed_in(self.order)
        asked = self.entry.asks_room and self.process.poll() is None
        room = room_for_runs(self.process.pid, ranks) if asked else 1
        self.end()
        self.result = Run(ranks, time.monotonic() - began, failure, room)

    def _overdue(self, elapsed_s: float) -> Failure | None:
        after = f"after {units.duration(elapsed_s * 1e9)}"
        if elapsed_s > _TORCH_WITHIN_S and not os.path.exists(self.order.began):
            return Failure("timed_out", f"no Python process had imported torch {after}")
        if elapsed_s > self.entry.limit_s:
            return Failure("timed_out", f"it had not made its steps {after}")
        return None


def is_confined(writable: Sequence[str]) -> bool:
    """Whether native code and other programs are kept from the user's files too."""
    return can_confine() and os.sep not in writable


def _with_defaults(environment: dict[str, str]) -> dict[str, str]:
    user = "user"
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    compiled = os.path.join(tempfile.gettempdir(), f"torchinductor_{user}")
    defaults = {"TORCHINDUCTOR_CACHE_DIR": compiled, "PYTHONHASHSEED": "0"}
    return defaults | environment | {"WANDB_MODE": "disabled"}


def _caches(environment: Mapping[str, str]) -> list[str]:
    home = os.path.expanduser("~")
    cache = environment.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    named = (
        environment.get(variable) or default.format(home=home, cache=cache)
        for variable, default in _CACHES.items()
    )
    paths = [os.path.abspath(path) for path in named if path]
    for path in paths:  # the kernel can only allow a folder that exists
        with suppress(OSError):
            os.makedirs(path, exist_ok=True)
    return paths


def _remove_new_folders(shadows: Path) -> None:
    """Only empty ones: whatever is in one was put there by something else."""
    for mark in sorted(shadows.rglob(f"*{MADE}"), key=lambda mark: -len(mark.parts)):
        with suppress(OSError):
            os.rmdir(str(mark).removeprefix(str(shadows)).removesuffix(MADE))
