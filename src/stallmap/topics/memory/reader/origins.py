"""What a stack says of an allocation: the line that made it, and in which part of a step."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import polars as pl

from stallmap.timeline.stacks import Code, Frame, code_in, own_frame
from stallmap.topics.memory.schema import PLACE

SCHEMA = pl.Schema({"phase": pl.String(), "site": pl.Categorical(), **PLACE})
_BACKWARD = {"backward", "_engine_run_backward", "recompute_fn", "unpack_hook"}
_FORWARD = {"forward", "_call_impl"}
_BUILDING = {"_apply", "__init__", "reset_parameters", "load_state_dict", "__deepcopy__"}
_LOADING = {"from_pretrained", "from_config"}


def origin(frames: Sequence[Frame]) -> dict[str, Any]:
    python = [frame for frame in frames if code_in(frame.filename) != Code.NATIVE]
    outside = (frame.location for frame in python if code_in(frame.filename) != Code.PYTORCH)
    site, own = next(outside, None), own_frame(python)
    return {
        "phase": _phase(frames, python),
        "site": site and f"{os.path.basename(site.file)}:{site.line}:{site.function}",
        **(asdict(own.location) if own else {}),
    }


def _phase(frames: Sequence[Frame], python: Sequence[Frame]) -> str | None:
    """`native` is for a stack without Python, which autograd's own thread has."""
    if not python:
        return "backward" if any("autograd::" in frame.name for frame in frames) else "native"
    for frame in python:
        inside = frame.filename.rpartition("torch/")[2] if "torch/" in frame.filename else ""
        if frame.name == "empty_cache":
            return "empty_cache"
        if inside.startswith("optim/"):
            return "optimizer"
        if frame.name in _BACKWARD:
            return "backward"
        if frame.name in _LOADING or (frame.name in _BUILDING and inside.startswith("nn/")):
            return "weights"
    names = (frame.name in _FORWARD or "torch/nn/functional" in frame.filename for frame in python)
    # Buffers for communication are made inside a forward pass, but are no activations.
    return "forward" if any(names) and "torch/distributed/" not in python[0].filename else None
