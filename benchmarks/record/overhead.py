"""What recording adds to a training's steps and memory, by the training's own clock."""

import json
import os
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import stallmap
from benchmarks.harness import STALLMAP, Scoreboard

RANKS = {"ddp": 2, "fsdp2": 2, "deepspeed": 1}
STACKS = ("plain", "compiled", "accelerate", "lightning", "trainer", *RANKS)
WARMUP, CAPTURED, STEPS = 20, 20, 62
SHORTEST_STEP_S = 0.05
# A step of the job's clock begins a little after that of the recording. The profiler is prepared
# one step ahead, and the capture is followed by its saving and by the window for shapes.
_INSIDE = np.r_[WARMUP : WARMUP + CAPTURED - 1]
_OUTSIDE = np.r_[4 : WARMUP - 2, WARMUP + CAPTURED + 3 : STEPS - 1]
_SET_UP = np.r_[WARMUP - 2 : WARMUP, WARMUP + CAPTURED - 1 : WARMUP + CAPTURED + 3]
_QUIET = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}


@dataclass(frozen=True)
class Run:
    steps_s: np.ndarray
    pace: np.ndarray
    """How long a fixed piece of work took just before and after each step."""
    loss: float
    peak: int
    captured: list[list[int]]
    """The step numbers of each rank."""
    warnings: tuple[str, ...]

    def inside(self, by_pace: bool = False) -> float:
        """Against the steps around them, which a drift in the machine's speed affects least."""
        steps = self.steps_s / self.pace if by_pace else self.steps_s
        return float(np.median(steps[_INSIDE]) / np.median(steps[_OUTSIDE]))


def judge_stack(board: Scoreboard, python: Path, name: str, rounds: int) -> float:
    """The share by which captured steps are slower, in the median round."""
    alone = _run(python, name, STEPS, recorded=False)
    runs = [_run(python, name, STEPS, recorded=True) for _ in range(rounds)]
    expected = [list(range(WARMUP, WARMUP + CAPTURED))] * RANKS.get(name, 1)
    right = all(r.captured == expected and r.loss == alone.loss and not r.warnings for r in runs)
    figure = f"{np.median(alone.steps_s) * 1e3:.0f} ms a step {' '.join(runs[0].warnings)}"
    board.check(name, figure.strip(), "every step on every rank, and the same loss", right)
    slower = 100 * (float(np.median([run.inside() for run in runs])) - 1)
    board.at_most(f"{name}: captured steps are slower by", slower, 15, "%")
    paced = np.median([run.inside(by_pace=True) for run in runs]) - 1
    board.note(f"{name}: allowing for the machine's changing speed", f"{paced:.1%}")
    board.at_most(f"{name}: peak memory", max(run.peak for run in runs) / alone.peak, 1.3, "×")
    once = [(run.steps_s[_SET_UP] - np.median(run.steps_s[_OUTSIDE])).sum() for run in runs]
    board.note(f"{name}: starting and saving, once", f"{np.median(once):.2f} s")
    return slower


def judge_outside(board: Scoreboard, python: Path, rounds: int) -> None:
    """No two runs of a real job agree to 1%, so the fixed cost is taken from very short steps."""
    steps = [
        [np.median(_run(python, "tiny", 5000, recorded).steps_s) for recorded in (False, True)]
        for _ in range(rounds)
    ]
    added = float(np.median(np.diff(steps)))
    board.note("outside the capture, a step takes longer by", f"{added * 1e6:.0f} µs")
    board.at_most("of a step of 50 ms, that is", 100 * added / SHORTEST_STEP_S, 1, "%")


def _run(python: Path, name: str, steps: int, recorded: bool) -> Run:
    command = [str(python), *_launcher(name), str(Path(__file__).with_name("jobs.py")), name]
    with tempfile.TemporaryDirectory() as folder:
        plan = [f"--warmup={WARMUP}", f"--steps={CAPTURED}", "--no-report"]
        prefix = [*STALLMAP, "record", "-o", folder, *plan, "--"] if recorded else []
        done = subprocess.run(
            [*prefix, *command, str(steps)],
            capture_output=True,
            text=True,
            check=False,
            env=os.environ | _QUIET,
        )
        if done.returncode:
            raise RuntimeError(f"{name} failed: {done.stderr[-3000:]}")
        captured, warnings = [], ()
        if recorded:
            profile = stallmap.load(folder, cache=False)
            captured = profile.steps.sort("step").group_by("rank").agg("step")["step"].to_list()
            warnings = profile.warnings
    own = json.loads(done.stdout.splitlines()[-1])
    starts, ends = np.array(own["starts"]), np.array(own["ends"])
    pace = (starts - ends)[1:] + (starts - ends)[:-1]
    return Run(ends[1:] - starts[:-1], pace, own["loss"], own["peak"], captured, warnings)


def _launcher(name: str) -> list[str]:
    if name not in RANKS:
        return []
    with socket.create_server(("127.0.0.1", 0)) as probe:
        place = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    return ["-m", "torch.distributed.run", f"--nproc-per-node={RANKS[name]}", *place]
