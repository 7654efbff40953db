"""Time two commands on a machine whose speed changes from second to second.

Both are started, and only one runs at a time, for a tenth of a second: the one that has made fewer
steps. So both meet the same disturbances, on the same cores.
"""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT

STEPS_VARIABLE = "STEP_ENDS"
"""Names the file to which a command appends its process id and `time.monotonic()` each step."""
_TURN_S = 0.1


class _Side:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], file: Path) -> None:
        file.touch()
        self._file, self._turns = file, []
        self.process = subprocess.Popen(
            command,
            cwd=ROOT,
            env={**environment, STEPS_VARIABLE: str(file)},
            stdout=subprocess.DEVNULL,
            process_group=0,
        )
        self.send(signal.SIGSTOP)

    def ends(self) -> list[list[str]]:
        return [line.split() for line in self._file.read_text().splitlines()]

    def take_turn(self) -> None:
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.process.args} ended early")
        cores, ends = os.sched_getaffinity(0), self.ends()
        trainer = int(ends[0][0]) if ends else self.process.pid
        os.sched_setaffinity(trainer, [sorted(cores)[len(ends) // 4 % len(cores)]])
        began = time.monotonic()
        self.send(signal.SIGCONT)
        os.sched_setaffinity(trainer, cores)
        time.sleep(_TURN_S)
        self.send(signal.SIGSTOP)
        self._turns.append((began, time.monotonic()))

    def running_time(self, first: int, last: int) -> float:
        """From the end of one step to that of another."""
        begin, end = (float(self.ends()[step][1]) for step in (first, last))
        return float(np.diff(np.clip(self._turns, begin, end)).sum())

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


def gain_in_turns(
    slow: Sequence[str],
    fixed: Sequence[str],
    environment: Mapping[str, str],
    warmup: int,
    steps: int,
) -> float:
    """The share of the time that `fixed` saves. Both must go on for longer than these steps."""
    with ExitStack() as stack:
        folder, sides = stack.enter_context(tempfile.TemporaryDirectory()), []
        for number, command in enumerate((slow, fixed)):
            sides.append(
                _Side(command, {**environment, "TMPDIR": folder}, Path(folder, str(number)))
            )
            stack.enter_context(sides[-1].process)
            stack.callback(sides[-1].send, signal.SIGKILL)
        while (
            len((behind := min(sides, key=lambda side: len(side.ends()))).ends()) < warmup + steps
        ):
            behind.take_turn()
        before, after = (side.running_time(warmup - 1, warmup + steps - 1) for side in sides)
    return 1 - after / before
