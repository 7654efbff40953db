"""Step times with known faults, and the logs that real programs would print for them."""

import json
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import numpy as np

START = datetime(2026, 3, 2, 9, 0, 0)


def noise(random, count, spread=0.01, correlation=0.0):
    """Factors around 1, from a first-order autoregression with that deviation."""
    values = random.normal(0, spread, count)
    for index in range(1, count):
        values[index] = (
            correlation * values[index - 1] + (1 - correlation**2) ** 0.5 * values[index]
        )
    return 1 + values


def steps(count, seconds=2.0, seed=0, **noisy):
    return seconds * noise(np.random.default_rng(seed), count, **noisy)


@dataclass
class Step:
    number: int
    seconds: float
    elapsed: float
    at: datetime
    total: int

    @property
    def stamp(self):
        return f"{self.at:%Y-%m-%d %H:%M:%S,%f}"[:-3]

    @property
    def clock(self):
        return str(timedelta(seconds=int(self.elapsed)))


LINES = {
    "Megatron": lambda s: (
        f" [{s.stamp[:-4]}] iteration {s.number:8}/{s.total:8} | consumed samples: "
        f"{s.number * 64:12} | elapsed time per iteration (ms): {s.seconds * 1e3:.1f} | throughput "
        f"per GPU (TFLOP/s/GPU): {800 / s.seconds:.1f} | learning rate: 3.000000E-04 | global "
        "batch size:    64 | lm loss: 2.913402E+00 | loss scale: 1.0 | grad norm: 0.412 | number "
        "of skipped iterations:   0 | number of nan iterations:   0 |"
    ),
    "torchtitan": lambda s: (
        f"[titan] {s.stamp} - root - INFO - \x1b[31mstep: {s.number:2}  \x1b[32mloss:  2.9134  "
        f"\x1b[34mtps: {16384 / s.seconds:,.0f}  \x1b[36mtflops: 301.22  \x1b[35mmfu: "
        f"{80 / s.seconds:.2f}%\x1b[39m"
    ),
    "NeMo": lambda s: (
        f"Training epoch 0, iteration {s.number - 1}/{s.total - 1} | lr: 3e-04 | "
        f"global_batch_size: 64 | global_step: {s.number} | reduced_train_loss: 2.913 | "
        f"train_step_timing in s: {s.seconds:.4g}"
    ),
    "nanoGPT": lambda s: f"iter {s.number}: loss 2.9134, time {s.seconds * 1e3:.2f}ms, mfu 31.20%",
    "nanochat": lambda s: (
        f"step {s.number:05}/{s.total:05} (1.00%) | loss: 2.913402 | dt: {s.seconds * 1e3:.2f}ms | "
        "tok/sec: 262,144 | mfu: 48.10"
    ),
    "modded-nanogpt": lambda s: (
        f"step:{s.number}/{s.total} train_time:{s.elapsed * 1e3:.0f}ms step_avg:2000.00ms"
    ),
    "llm.c": lambda s: (
        f"step {s.number:4}/{s.total} | loss 2.913402 (+0.10z)| norm 0.4120 (+0.20z)| lr 3.00e-04 "
        f"| {s.seconds * 1e3:.2f} ms | 40.1% bf16 MFU | 262144 tok/s"
    ),
    "MaxText": lambda s: (
        f"completed step: {s.number}, seconds: {s.seconds:.3f}, TFLOP/s/device: 301.220, loss: "
        "2.913"
    ),
    "DeepSpeed": lambda s: (
        f"[{s.stamp}] [INFO] [logging.py:96:log_dist] [Rank 0] step={s.number}, skipped=0, "
        "lr=[0.0003]"
    ),
    "tqdm": lambda s: (
        f"\r{100 * s.number // s.total:3}%|███▌      | {s.number}/{s.total} [{s.clock}<1:00:00,  "
        "2.00s/it]"
    ),
    "time-stamped lines": lambda s: f"{s.stamp} INFO train: Step {s.number} | loss=2.9134",
    "JSON lines": lambda s: (
        f'{{"step": {s.number}, "loss": NaN, "timestamp": {s.at.timestamp():.3f}}}'
    ),
}


@dataclass
class Log:
    dialect: str = "Megatron"
    total: int = 100_000
    now: datetime = START
    lines: list[str] = field(default_factory=list)

    def say(self, text):
        self.lines.append(f"[{self.now:%Y-%m-%d %H:%M:%S}] {text}")
        return self

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self

    def run(self, times, first=1, before=None, every=1):
        """`before` has, for a step, the line that is printed ahead of it."""
        elapsed = 0
        for index, seconds in enumerate(times):
            number, elapsed = first + index, elapsed + seconds
            self.wait(seconds)
            if before and number in before:
                self.lines.append(before[number])
            if number % every == 0:
                mean = (
                    seconds if every == 1 else np.mean(times[max(index + 1 - every, 0) : index + 1])
                )
                step = Step(number, mean, elapsed, self.now, self.total)
                self.lines.append(LINES[self.dialect](step))
        return self

    def save(self, path):
        path.write_text("\n".join(self.lines) + "\n", newline="")
        return path


def recorded_steps(path, times, profiled=(), rank=0):
    """What `record` writes for one rank."""
    ends = int(START.timestamp() * 1e9) + np.cumsum(np.multiply(times, 1e9)).astype(int)
    rows = [
        {
            "step": step,
            "end_ns": int(end),
            "duration_ns": int(seconds * 1e9),
            "profiled": step in profiled,
        }
        for step, (end, seconds) in enumerate(zip(ends, times, strict=True))
    ]
    header = {"stallmap_steps": 1, "rank": rank, "world_size": 2}
    path.write_text("".join(json.dumps(row) + "\n" for row in (header, *rows)))
    return path
