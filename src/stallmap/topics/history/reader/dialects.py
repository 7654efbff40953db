"""How each training program reports a step. A new one is a row of `DIALECTS`."""

import re
from dataclasses import dataclass

from stallmap.model.errors import UsageError
from stallmap.model.units import listed

TIME_GROUPS = {
    "ms": ("own_ns", "ms"),
    "s": ("own_ns", "s"),
    "elapsed": ("elapsed_ns", "s"),
    "elapsed_ms": ("elapsed_ns", "ms"),
    "unix": ("end_ns", "s"),
    "unix_ms": ("end_ns", "ms"),
}
"""A step's time; the time since training began; the wall clock. Without any, the line's stamp."""
_GROUPS = ("step", *TIME_GROUPS, "total", "epoch")


@dataclass(frozen=True)
class Dialect:
    name: str
    keyword: str
    """Text that each of its lines has."""
    patterns: tuple[str, ...]
    """All must match. Several short ones are far quicker than one that spans the line."""
    optional: tuple[str, ...] = ()
    averaged: bool = True
    """A step's time is the mean since the previous line, not that of the one step."""
    omits: str | None = None
    samples_per_step: str | None = None
    """Finds the batch size, where `step` counts samples."""
    weak: bool = False
    """Other things than training print such lines, or a better dialect may stand beside it."""


NUMBER = r"[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?"
_STEP, _MS, _S = "(?P<step>[0-9]+)", f"(?P<ms>{NUMBER})", f"(?P<s>{NUMBER})"
_OF = f"{_STEP}/ *(?P<total>[0-9]+)"
_EPOCH = r"[Ee]poch[ :=\[]*(?P<epoch>[0-9]+)"
_MLLOG = ('"time_ms": *(?P<unix_ms>[0-9]+)', f'"samples_count": *{_STEP}')
_BATCH = '"key": *"global_batch_size", *"value": *([0-9]+)'

DIALECTS = (
    Dialect(
        "Megatron",
        "elapsed time per iteration",
        (f"iteration +{_OF}", rf"ion \(ms\): *{_MS} "),
    ),
    Dialect("torchtitan", "tps:", (f"step: *{_STEP} ",)),
    Dialect("NeMo", "DLL ", (f"DLL [-0-9]+ [0-9:.]+ - {_STEP} ",)),
    Dialect(
        "NeMo",
        "train_step_timing in s",
        (f"global_step[=:] ?(?P<step>{NUMBER})", f"train_step_timing in s[=:] ?{_S}"),
        averaged=False,
        omits="evaluation and checkpoints",
    ),
    Dialect("nanoGPT", "iter ", (f"iter {_STEP}[:|, ]", f"time:? {_MS} ?ms"), averaged=False),
    Dialect(
        "nanochat",
        "dt: ",
        (f"[Ss]tep:? +{_STEP}", f"dt: +{_MS} ?ms"),
        averaged=False,
        omits="evaluation and checkpoints",
    ),
    Dialect(
        "modded-nanogpt",
        "train_time:",
        (f"step:{_OF} (?:train_loss:[^ ]+ )?train_time:", "train_time:(?P<elapsed_ms>[0-9]+)ms"),
        omits="evaluation",
    ),
    Dialect(
        "llm.c",
        " ms | ",
        (f"step +{_OF} ", rf"[|(] ?{_MS} ms \|"),
        averaged=False,
        omits="evaluation and checkpoints",
    ),
    Dialect(
        "MaxText", "completed step:", (f"completed step: {_STEP}, seconds: {_S},",), averaged=False
    ),
    Dialect("MLPerf", '"train_loss"', _MLLOG, samples_per_step=_BATCH),
    Dialect("MLPerf", '"block_st', _MLLOG, samples_per_step=_BATCH),
    Dialect("DeepSpeed", "skipped=", (f"step={_STEP}, skipped=",), weak=True),
    Dialect(
        "tqdm",
        "%|",
        (rf"\| *{_OF} \[(?P<elapsed>[0-9:]+)<",),
        optional=(_EPOCH,),
        weak=True,
    ),
    Dialect(
        "time-stamped lines",
        "oss",
        (rf"(?i)(?-u:\b)(?:global_)?(?:step|iter|iteration)[ :=\[]+{_STEP}(?-u:\b)", "[Ll]oss"),
        optional=(_EPOCH,),
        weak=True,
    ),
)
"""The first that fits is used. Of the weak ones, that which covers the run best."""

_WORD = r"(?-u:\b)"
NOT_TRAINING = (
    r"(?i)(?:(?:load|fetch|resolv|generat|creat|tokeniz|extract|process|convert|sav|writ)ing"
    rf"|{_WORD}(?:map|filter){_WORD})[^|]*%\|"
    r"|(?:examples|[0-9?] ?(?:[kMG]i?)?B|ba|files?)/s[\],]"
)
"""Progress bars for other work."""
EVALUATION_BAR = r"(?i)(?:val|test|sanity|predict)[^|]*%\|"

MENTIONS = {
    "evaluation": rf"[Vv]alidat|{_WORD}(?:[Vv]al(?:id)?[ _/]?(?:loss|bpb|acc)"
    "|[Ee]val(?:uat|[_ :/]))",
    "checkpoint": rf"{_WORD}[Ss]av(?:ing|ed?) .*(?:heckpoint|ckpt|model|\.pt)|heckpoint.* saved",
    "garbage_collection": r"\[GC[] ]|[Gg]arbage collect",
    "resumed": r"[Ll]oad(?:ing|ed) (?:the )?checkpoint (?:from|at)|[Rr]esum(?:ing|ed) .*from",
}
TIMER_LINE = "time (ms)"
WORTH_A_LOOK = r"[Vv]al|[Ss]av|heckpoint|\[GC|arbage|esum|time \(ms\)"
"""Quick to find, and part of every mention and line of timers."""
TIMERS = {
    "input_ns": "batch[- _](?:generator|input)",
    "forward_ns": "(?:forward(?:-compute)?|fwd)",
    "backward_ns": "(?:backward(?:-compute)?|bwd)",
    "comm_ns": "(?:backward|bwd)[-_](?:params-)?all-?reduce",
    "optimizer_ns": "(?:optimizer|step)",
}
RATES = {
    "mfu": (rf"(?i)mfu[:= ]+({NUMBER})|({NUMBER})% [a-z0-9]+ MFU", 0.01),
    "flops_per_s": (
        rf"(?:TFLOP/s/GPU\)|flops per GPU|tflops|TFLOPs|TFLOP/s/device): *([0-9,]*{NUMBER})",
        1e12,
    ),
    "tokens_per_s": (rf"(?:tps|tok/sec|Tokens/s/device): *([0-9,]*{NUMBER})|([0-9]+) tok/s", 1.0),
    "batch_size": ("global[ _]batch[ _]size: *([0-9]+)", 1.0),
}


def of_user(pattern: str) -> Dialect:
    groups = re.compile(pattern).groupindex
    if "step" not in groups or not set(groups) <= set(_GROUPS):
        raise UsageError(
            "--log-pattern needs a group named step, and may have groups named "
            f"{listed(_GROUPS[1:], 10)}, as in 'it (?P<step>\\d+) took (?P<ms>[\\d.]+)'"
        )
    return Dialect("--log-pattern", "", (pattern,))
