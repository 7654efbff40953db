"""End all the processes of a command at once, and leave no shared memory."""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_JANITORS = ("resource_tracker", "torch_shm_manager")
"""They free their clients' shared memory once those have died, and then exit."""
_PATIENCE_S = 3


@contextmanager
def killed_afterwards(variable: str, value: str) -> Iterator[list[psutil.Process]]:
    """Those put in the list, their descendants, and orphans that have this in their environment.

    A guard does it if we are killed ourselves, as a suspended process would otherwise never end.
    """
    roots: list[psutil.Process] = []
    guarding = [sys.executable, "-P", __file__, variable, value]
    with subprocess.Popen(guarding, stdin=subprocess.PIPE, start_new_session=True) as guard:
        try:
            yield roots
        finally:
            _kill(roots, variable, value)
            guard.kill()


def _kill(roots: Sequence[psutil.Process], variable: str, value: str) -> None:
    """All are stopped first, and get no SIGTERM: scripts answer that, or a death, by saving."""
    janitors: dict[psutil.Process, bool] = {}
    while new := _members(roots, variable, value) - janitors.keys():
        for process in new:
            janitors[process] = False
            with suppress(psutil.Error):
                janitors[process] = any(own in " ".join(process.cmdline()) for own in _JANITORS)
                if not janitors[process]:
                    process.suspend()
    for wave in ([own for own, is_janitor in janitors.items() if not is_janitor], list(janitors)):
        for process in wave:
            with suppress(psutil.Error):
                process.kill()
        _await_death(list(janitors))
    for process in janitors:  # a tensor has a name for the moment before it is sent
        for left in Path("/dev/shm").glob(f"torch_{process.pid}_*"):
            left.unlink(missing_ok=True)


def _members(roots: Sequence[psutil.Process], variable: str, value: str) -> set[psutil.Process]:
    found, since = set(roots), psutil.Process().create_time()
    for root in roots:
        with suppress(psutil.Error):
            found.update(root.children(recursive=True))
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.create_time() >= since and process.environ().get(variable) == value:
                found.add(process)
    return found


def _await_death(processes: list[psutil.Process]) -> None:
    """An orphan stays a zombie where nothing reaps it, as in many containers."""
    for _ in range(_PATIENCE_S * 50):
        if not (processes := list(filter(_is_alive, processes))):
            return
        time.sleep(1 / 50)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


if __name__ == "__main__":
    sys.stdin.read()
    _kill([], *sys.argv[1:])
