"""Run a command for a few steps only, with the user's files out of its reach."""

import getpass
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
import psutil

from stallmap.io.scratch import temporary_folder
from stallmap.model import units
from stallmap.record.confinement import can_confine, confined
from stallmap.record.killing import kill_all
from stallmap.record.launch import probed_environment, start
from stallmap.record.probe.plan import TRIAL_VARIABLE
from stallmap.record.probe.trial.order import Order
from stallmap.record.probe.trial.shelter import MADE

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
_ERROR = re.compile(r"^(?:\[\w+\]: ?)?([\w.]*(?:Error|Exception)\b.*)", re.MULTILINE)
_LAUNCHERS_ERRORS = ("ChildFailedError", "CalledProcessError", "ProcessRaisedException")
_NO_MEMORY = re.compile(r"out of memory|MemoryError|can't allocate memory|SIGKILL|signal: Killed")
_LOG_TAIL = 1 << 18


class Times(msgspec.Struct):
    """What a rank hands in."""

    rank: int
    world_size: int
    ends_ns: list[int]
    losses: list[float]


@dataclass(frozen=True)
class Failure:
    kind: Literal["crashed", "out_of_memory", "timed_out"]
    cause: str


@dataclass(frozen=True)
class Run:
    ranks: list[Times]
    wall_s: float
    failure: Failure | None


@dataclass(frozen=True)
class Runner:
    command: Sequence[str]
    scratch: Path
    """Every host of the job must be able to reach it."""
    writable: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)

    def run(
        self,
        log: Path,
        *,
        warmup: int,
        steps: int,
        limit_s: float,
        fixes: Sequence[tuple[str, dict[str, Any]]] = (),
        twist: str | None = None,
        is_done: Callable[[], bool] = lambda: False,
    ) -> Run:
        """Until every rank has made its steps, `is_done` says so, or the command ends."""
        began = time.monotonic()
        with ExitStack() as stack:
            folder = stack.enter_context(temporary_folder(self.scratch)).resolve()
            temporary = str(stack.enter_context(temporary_folder()))
            environment = _with_defaults(probed_environment() | dict(self.environment))
            named = [*_SYSTEM, *_caches(environment), *self.writable, str(folder), temporary]
            writable = sorted({*named, *map(os.path.realpath, named)})
            order = Order(str(folder), writable, warmup, steps, list(fixes), twist)
            environment |= {"TMPDIR": temporary, TRIAL_VARIABLE: json.dumps(order)}
            stack.callback(_remove_new_folders, Path(order.shadows))
            reaping, roots = stack.enter_context(ExitStack()), list[psutil.Process]()
            stack.callback(kill_all, roots, TRIAL_VARIABLE, environment[TRIAL_VARIABLE])
            process = reaping.enter_context(self._start(environment, writable, log))
            roots.append(psutil.Process(process.pid))
            failure = None
            while process.poll() is None and not (_have_made(order) or is_done()):
                if failure := _overdue(order, time.monotonic() - began, limit_s):
                    break
                time.sleep(_POLL_S)
            if process.returncode:
                failure = _crash(process.returncode, log)
            ranks = _handed_in(order)
        return Run(ranks, time.monotonic() - began, failure)

    def _start(
        self, environment: dict[str, str], writable: list[str], log: Path
    ) -> "subprocess.Popen[bytes]":
        """In a session of its own, so that Ctrl-C reaches only us."""
        with log.open("wb") as output:

            def begin() -> "subprocess.Popen[bytes]":
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                return start(self.command, environment, start_new_session=True, **streams)

            return confined(begin, [*writable, str(log)]) if is_confined(writable) else begin()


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


def _handed_in(order: Order) -> list[Times]:
    # Python's JSON has NaN, which a loss can be.
    files = Path(order.folder).glob("*.json")
    every = (msgspec.convert(json.loads(file.read_bytes()), Times) for file in files)
    longest = {own.rank: own for own in sorted(every, key=lambda own: len(own.ends_ns))}
    return [longest[rank] for rank in sorted(longest)]


def _have_made(order: Order) -> bool:
    """A process that has fewer steps has ended by itself, and the command's code says how."""
    whole = [own for own in _handed_in(order) if len(own.ends_ns) == order.warmup + order.steps]
    return bool(whole) and len(whole) >= whole[0].world_size


def _overdue(order: Order, elapsed_s: float, limit_s: float) -> Failure | None:
    after = f"after {units.duration(elapsed_s * 1e9)}"
    if elapsed_s > _TORCH_WITHIN_S and not os.path.exists(order.began):
        return Failure("timed_out", f"no Python process had imported torch {after}")
    if elapsed_s > limit_s:
        return Failure("timed_out", f"it had not made its steps {after}")
    return None


def _crash(exit_code: int, log: Path) -> Failure:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_TAIL))
        text = file.read().decode(errors="replace")
    errors = [own for own in _ERROR.findall(text) if not any(n in own for n in _LAUNCHERS_ERRORS)]
    # The other ranks fail after the first, for lack of it.
    own = [error for error in errors if "Connection" not in error] or errors
    ended = f"it ended with {f'signal {-exit_code}' if exit_code < 0 else f'code {exit_code}'}"
    last = own[-1] if own else ": ".join([ended, *text.strip().splitlines()[-1:]])
    no_memory = exit_code == -9 or _NO_MEMORY.search(last if own else text)
    return Failure("out_of_memory" if no_memory else "crashed", units.shorten(last.strip(), 300))


def _remove_new_folders(shadows: Path) -> None:
    """Only empty ones: whatever is in one was put there by something else."""
    for mark in sorted(shadows.rglob(f"*{MADE}"), key=lambda mark: -len(mark.parts)):
        with suppress(OSError):
            os.rmdir(str(mark).removeprefix(str(shadows)).removesuffix(MADE))
