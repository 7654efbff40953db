"""Run a command with the probe in its Pythons, so that it behaves as it would on its own."""

import json
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from stallmap.model.errors import UsageError
from stallmap.record.probe.plan import PLAN_VARIABLE, Plan

_BOOT = Path(__file__).absolute().parent / "boot"
_POLL_S = 3
_RELAYED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


def run_probed(command: Sequence[str], plan: Plan, while_running: Callable[[], None]) -> int:
    """The exit code, or minus the signal that killed it. It shares our streams and terminal."""
    environment = probed_environment() | {PLAN_VARIABLE: json.dumps(plan)}
    with _signals_relayed() as recipients:
        process = start(command, environment, close_fds=False)
        recipients.append(process)
        while True:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(_POLL_S)
            while_running()


def words_of(command: Sequence[str | os.PathLike[str]]) -> list[str]:
    if isinstance(command, str) or not command:
        raise UsageError('give the command as a list of words, such as ["python", "train.py"]')
    return [os.fspath(word) for word in command]


def probed_environment() -> dict[str, str]:
    search_path = os.pathsep.join(filter(None, [str(_BOOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": search_path}


def start(
    command: Sequence[str], environment: dict[str, str], **options: Any
) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(command, env=environment, **options)
    except OSError as error:
        hint = f"; try `python {command[0]}`" if command[0].endswith(".py") else ""
        raise UsageError(f"cannot run {command[0]}: {error.strerror}{hint}") from error


@contextmanager
def _signals_relayed() -> Iterator[list["subprocess.Popen[bytes]"]]:
    """Outlive signals, and pass on those that the command has not had already."""
    recipients: list[subprocess.Popen[bytes]] = []
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            witness = _Witness()
            stack.callback(witness.dismiss)

            def relay(number: int, _: object) -> None:
                if not witness.was_signalled():
                    for process in recipients:
                        process.send_signal(number)

            for number in (getattr(signal, name) for name in _RELAYED):
                # What nohup or a shell has set to be ignored stays so, for the command to inherit.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    stack.callback(signal.signal, number, signal.signal(number, relay))
        yield recipients


class _Witness:
    """An idle process in our process group, whose death shows that a signal went to the group.

    Ctrl-C reaches the whole group, and a second copy from us would cut the script's own clean-up
    short. `kill PID` reaches only us, and must be passed on. A handler cannot tell them apart.
    """

    def __init__(self) -> None:
        self._process = self._start()

    def was_signalled(self) -> bool:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        with suppress(OSError, ValueError):
            self._process.stdin.write(b".")
            if self._process.stdout.read(1):
                return False
        self.dismiss()
        self._process = self._start()
        return True

    def dismiss(self) -> None:
        with self._process:
            self._process.kill()

    @staticmethod
    def _start() -> "subprocess.Popen[bytes]":
        echo = ["/bin/sh", "-c", "ulimit -c 0; exec cat"]
        pipe = subprocess.PIPE
        return subprocess.Popen(echo, bufsize=0, stdin=pipe, stdout=pipe, env={"PATH": os.defpath})
