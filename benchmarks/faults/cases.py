"""Each fault, with the job that has it and the twin that has the advised fix."""

from typing import NamedTuple


class Case(NamedTuple):
    job: str
    twin: str
    cause: str
    function: str | None = None
    """Where the script's own code is at fault."""
    rank: int | None = None
    timed: int = 100
    """Steps in which the true gain is measured: whole periods of the rarest work."""


def _with(
    job: str, fix: str, cause: str, function: str | None = None, rank: int | None = None
) -> Case:
    return Case(job, f"{job}+{fix}", cause, function, rank)


CASES = [
    _with("plain+images", "workers", "loader", "decode_image"),
    _with("plain+documents", "workers", "loader", "hash_words"),
    _with("plain+short-epochs", "persist", "worker_restart"),
    Case("plain+made-in-loop", "plain", "host_code", "make_batch"),
    _with("plain+metrics", "rarely", "host_code", "log_metrics"),
    _with("plain+logging", "rarely", "host_code", "dump_weights"),
    _with("plain+scaled", "cached", "host_code", "layer_scale"),
    _with("plain+pairs", "at-once", "host_code", "pair_penalty"),
    Case("plain+deep+unfused", "plain+deep", "optimizer"),
    Case("plain+deep+anomaly", "plain+deep", "anomaly_mode"),
    _with("plain+checkpoint", "rarely", "checkpoint", "save_checkpoint"),
    _with("plain+evaluation", "rarely", "evaluation", "evaluate"),
    _with("plain+heap", "freeze", "garbage_collection"),
    _with("plain+compile+varying", "dynamic", "recompile")._replace(timed=25),
    _with("plain+compile+metrics", "rarely", "host_code", "log_metrics"),
    Case("text+max-length", "text+by-length", "padding"),
    _with("text+trainer+by-token", "workers", "loader", "pad_token_by_token"),
    _with("text+trainer+logging", "rarely", "host_code", "dump_weights"),
    _with("lit+images", "workers", "loader", "decode_image"),
    _with("lit+evaluation", "rarely", "evaluation"),
    _with("parallel+metrics", "rarely", "slow_rank", "log_metrics", 0),
    _with("parallel+pairs", "at-once", "slow_rank", "pair_penalty", 1),
    Case("parallel+big-batch", "parallel", "slow_rank", None, 1),
    Case("parallel+uneven", "parallel", "uneven_work"),
    Case("parallel+threads", "parallel", "threads"),
    _with("parallel+accumulate", "no-sync", "gradient_sync"),
    _with("parallel+fsdp+accumulate", "no-sync", "gradient_sync"),
    _with("parallel+fsdp+metrics", "rarely", "slow_rank", "log_metrics", 0),
]
HEALTHY = {
    "plain": 8,
    "plain+images+workers": 4,
    "text": 4,
    "text+trainer": 2,
    "lit": 2,
    "parallel": 7,
    "parallel+fsdp": 3,
}
"""How often each is recorded. Every third recording is on a loaded machine."""
